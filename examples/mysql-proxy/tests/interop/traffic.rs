//! What passes through.

use std::io::{self, Read};
use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use mysql::prelude::Queryable;
use twinloop_testkit::{EngineKind, Pattern, eventually, on_each_engine};

use crate::common::{PASSWORD, USER, expect_error};
use crate::mariadb::{client, output, program};
use crate::start;

on_each_engine!(
    the_mariadb_client_works_on_both_ports,
    sysbench_reads_and_writes,
    long_packets_and_prepared_statements_pass,
    a_gigabyte_reaches_a_slow_reader_in_little_memory,
);

fn the_mariadb_client_works_on_both_ports(engine: EngineKind) {
    let (server, proxy) = start(engine, &["--threads", "2"]);
    let file = server.folder.path().join("rows");
    fs::write(&file, "2\n".repeat(100_000)).unwrap();
    let sql = format!(
        "CREATE PROCEDURE p() SELECT 'called'; CALL p(); INSERT INTO t VALUES (1);
         LOAD DATA LOCAL INFILE '{}' INTO TABLE t; SELECT SUM(n), DATABASE() FROM t",
        file.display()
    );
    let rows = output(client(proxy.address, &sql).args(["--local-infile", "shop"]));
    assert_eq!(rows, "called\n200001\tshop\n");
    let other_method = "--default-auth=caching_sha2_password";
    assert_eq!(output(client(proxy.address, "SELECT 1").arg(other_method)), "1\n");

    for (command, error) in [
        (client(proxy.address, "SELECT 1").env("MYSQL_PWD", "guess"), "ERROR 1045"),
        (client(proxy.admin, "SHOW POOL").env("MYSQL_PWD", "guess"), "ERROR 1045"),
        (client(proxy.address, "SELECT 1").arg("nowhere"), "Unknown database 'nowhere'"),
    ] {
        let refusal = command.output().unwrap();
        assert!(String::from_utf8_lossy(&refusal.stderr).contains(error), "{refusal:?}");
    }

    let mut victim = proxy.connect().unwrap();
    assert_eq!(output(&mut client(proxy.admin, "SHOW LOOPS; SHOW POOL")).lines().count(), 4);
    let list = output(&mut client(proxy.admin, "SHOW CONNECTIONS"));
    for line in list.lines().filter(|line| line.contains(&format!("\t{}\t", proxy.address))) {
        let kill = format!("KILL {}", line.split('\t').next().unwrap());
        client(proxy.admin, &kill).output().unwrap();
    }
    assert!(victim.ping().is_err());
    proxy.await_pool("leased", 0);
}

fn sysbench_reads_and_writes(engine: EngineKind) {
    let (_server, proxy) = start(engine, &["--threads", "2", "--pool-size", "4"]);
    let sysbench = |action| {
        let mut command = program("sysbench");
        command.args(["oltp_read_write", "--mysql-host=127.0.0.1", "--mysql-db=shop"]);
        command.arg(format!("--mysql-port={}", proxy.address.port()));
        command.args([format!("--mysql-user={USER}"), format!("--mysql-password={PASSWORD}")]);
        output(command.args([
            "--table-size=10000",
            "--threads=4",
            "--events=1000",
            "--time=0",
            action,
        ]))
    };
    sysbench("prepare");
    let report = sysbench("run").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        report.contains("transactions: 1000 ") && report.contains("reconnects: 0 "),
        "{report}"
    );
    // Every back end was left in order, so the proxy followed every reply.
    proxy.await_pool("idle", 4);
}

fn long_packets_and_prepared_statements_pass(engine: EngineKind) {
    const FULL: usize = 0xff_ffff;
    let (_server, proxy) = start(engine, &[]);
    let mut conn = proxy.connect().unwrap();
    // The query, and then the row, fills a packet exactly.
    for len in [FULL - 15, FULL - 4, 16 << 20, 40 << 20] {
        let text = "x".repeat(len);
        let echo: String = conn.query_first(format!("SELECT '{text}' AS a")).unwrap().unwrap();
        assert!(echo == text, "{len}");
    }
    let statement = conn.prep("SELECT ?, ? + 1").unwrap();
    for blob in [0, 100, 20 << 20].map(|len| Pattern::new(1).next_bytes(len)) {
        let echo: Option<(Vec<u8>, i64)> = conn.exec_first(&statement, (&blob, 41)).unwrap();
        assert!(echo == Some((blob, 42)));
    }
    conn.close(statement).unwrap();
    expect_error(conn.prep("SELECT FROM"), 1064, "syntax");
    drop(conn);
    proxy.await_pool("idle", 1);
}

fn a_gigabyte_reaches_a_slow_reader_in_little_memory(engine: EngineKind) {
    let (_server, proxy) = start(engine, &[]);
    let mut command = client(proxy.address, "SELECT REPEAT('x', 99999) FROM seq_1_to_10000");
    let mut reader =
        command.args(["--quick", "--raw", "shop"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut rows = reader.stdout.take().unwrap();
    eventually("the proxy stops reading the server", || {
        output(&mut client(proxy.admin, "SHOW CONNECTIONS")).contains("Link")
    });
    let mut total = 0;
    while let len @ 1.. = io::copy(&mut (&mut rows).take(50_000_000), &mut io::sink()).unwrap() {
        total += len;
        thread::sleep(Duration::from_millis(100));
    }
    assert!(reader.wait().unwrap().success());
    assert_eq!(total, 1_000_000_000);
    let peak = proxy.program.usage().peak_memory();
    println!("peak memory on {engine}: {peak} bytes");
    assert!(peak < 50_000_000);
}
