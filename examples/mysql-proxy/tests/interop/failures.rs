//! A server that goes away, and a pool that runs out.

use std::thread;

use mysql::prelude::Queryable;
use twinloop_testkit::{EngineKind, eventually, on_each_engine};

use crate::common::expect_error;
use crate::mariadb::value;
use crate::start;

on_each_engine!(
    a_dead_server_gives_errors_until_it_returns,
    an_exhausted_pool_gives_an_error_and_recovers,
    idle_back_ends_are_pinged,
);

fn a_dead_server_gives_errors_until_it_returns(engine: EngineKind) {
    let (mut server, proxy) = start(engine, &["--threads", "2"]);
    let [mut busy, mut quiet, pooled] = [(); 3].map(|()| proxy.connect().unwrap());
    drop(pooled);
    proxy.await_pool("idle", 1);
    let query = thread::spawn(move || busy.query_drop("DO SLEEP(60)"));
    let sleepers = "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'DO %'";
    eventually("the query runs", || value::<u64>(&mut server.direct(), sleepers) == 1);

    server.kill();
    expect_error(query.join().unwrap(), 1158, "lost the server");
    proxy.await_pool("open", 0);
    expect_error(quiet.query_drop("DO 1"), 1158, "lost the server");
    expect_error(proxy.connect(), 1429, "Connection refused");

    server.restart();
    (0..2).for_each(|_| proxy.connect().unwrap().ping().unwrap());
}

fn an_exhausted_pool_gives_an_error_and_recovers(engine: EngineKind) {
    let (_server, proxy) =
        start(engine, &["--threads", "2", "--pool-size", "1", "--pool-wait", "2"]);
    let holder = proxy.connect().unwrap();
    expect_error(proxy.connect(), 1040, "the pool is exhausted");
    drop(holder);
    // These land on both loops.
    (0..4).for_each(|_| proxy.connect().unwrap().ping().unwrap());
    proxy.await_pool("open", 1);
}

fn idle_back_ends_are_pinged(engine: EngineKind) {
    let (server, proxy) = start(engine, &["--heartbeat", "0.05"]);
    let thread: u64 = value(&mut proxy.connect().unwrap(), "SELECT CONNECTION_ID()");
    proxy.await_pool("leased", 0);
    let mut direct = server.direct();
    let mut pings =
        || value::<(String, u64)>(&mut direct, "SHOW GLOBAL STATUS LIKE 'Com_admin%'").1;
    let before = pings();
    eventually("five pings come", || pings() >= before + 5);
    assert_eq!(value::<u64>(&mut proxy.connect().unwrap(), "SELECT CONNECTION_ID()"), thread);
}
