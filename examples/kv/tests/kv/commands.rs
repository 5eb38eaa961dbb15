use redis::Commands;
use twinloop_testkit::{EngineKind, Pattern, connect, eventually, on_each_engine};

use crate::support::{ask, client, start};

on_each_engine!(
    the_redis_crate_stores_and_fetches,
    keys_expire_without_being_touched,
    a_transaction_runs_whole_or_not_at_all,
    errors_leave_the_connection_usable,
);

fn the_redis_crate_stores_and_fetches(engine: EngineKind) {
    let server = start(engine, &[]);
    let db = &mut client(&server.address);
    for len in [3 << 20, 0, 24, 25, 100, 60, 1] {
        let value = Pattern::new(len as u64).next_bytes(len);
        () = db.set(b"\0\r\n", &value).unwrap();
        assert!(db.get::<_, Vec<u8>>(b"\0\r\n").unwrap() == value, "{len} bytes");
    }
    () = db.mset(&[("a", 1), ("b", 2)]).unwrap();
    assert_eq!(db.incr("a", 41), Ok(42));
    assert_eq!(db.mget(&["a", "none", "b"]), Ok((42, None::<i64>, 2)));
    assert_eq!(ask::<i64>(db, "SET b 3 NX GET"), 2);
    assert_eq!(db.del(&["b", "none"]), Ok(1));
    assert_eq!(db.rpush("list", &[1, 2, 3]), Ok(3));
    assert_eq!(db.lpush("list", 0), Ok(4));
    assert_eq!(db.rpop("list", None), Ok(3));
    assert_eq!(db.lrange("list", -2, 99), Ok(vec![1, 2]));
    assert_eq!(ask::<Vec<i64>>(db, "LPOP list 9"), [0, 1, 2]);
    assert_eq!(db.exists("list"), Ok(false));
    assert_eq!(ask::<i64>(db, "DBSIZE"), 2);
}

fn keys_expire_without_being_touched(engine: EngineKind) {
    let server = start(engine, &[]);
    let db = &mut client(&server.address);
    let mut pipe = redis::pipe();
    (0..5000).for_each(|key| _ = pipe.cmd("SET").arg(key).arg("v").arg("PX").arg(20));
    pipe.atomic().set(0, "kept").persist(1).expire(2, 1000).exec(db).unwrap();

    // INFO, unlike DBSIZE, removes nothing itself.
    eventually("the sweep is done", || ask::<String>(db, "INFO").contains("keys=3,expires=1"));
    assert_eq!([0, 1, 3].map(|key| db.ttl::<_, i64>(key).unwrap()), [-1, -1, -2]);
    assert!((900..=1000).contains(&db.ttl::<_, i64>(2).unwrap()));
}

fn a_transaction_runs_whole_or_not_at_all(engine: EngineKind) {
    let server = start(engine, &[]);
    let (one, other) = (connect(&server.address), connect(&server.address));
    one.send("MULTI\nINCR n\nLPOP n\nBLPOP none 0\nINCR n\n");
    one.expect(format!("+OK\r\n{}", "+QUEUED\r\n".repeat(4)));
    other.send("GET n\n");
    other.expect("$-1\r\n");
    one.send("EXEC\n");
    one.expect(
        "*4\r\n:1\r\n-WRONGTYPE Operation against a key holding the wrong kind of value\r\n",
    );
    one.expect("*-1\r\n:2\r\n");

    one.send("MULTI\nINCR n\nGET\nEXEC\nMULTI\nINCR n\nDISCARD\nGET n\n");
    one.expect("+OK\r\n+QUEUED\r\n-ERR wrong number of arguments for 'get' command\r\n");
    one.expect("-EXECABORT Transaction discarded because of previous errors.\r\n");
    one.expect("+OK\r\n+QUEUED\r\n+OK\r\n$1\r\n2\r\n");
}

fn errors_leave_the_connection_usable(engine: EngineKind) {
    let server = start(engine, &[]);
    let client = connect(&server.address);
    client.send("\"no\\r\\n+OK\" a\nSELECT 1\nSET k v EX 0\nECHO 'a b'\n");
    client.expect("-ERR unknown command 'no  +OK', with args beginning with: 'a' \r\n");
    client.expect("-ERR DB index is out of range\r\n-ERR invalid expire time in 'set' command\r\n");
    client.expect("$3\r\na b\r\n");
}
