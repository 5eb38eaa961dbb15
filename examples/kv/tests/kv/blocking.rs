use std::time::{Duration, Instant};

use twinloop_testkit::{EngineKind, Stream, connect, on_each_engine};

use crate::support::start;
use crate::{await_info, resp};

on_each_engine!(
    waiters_are_served_in_order_and_then_resume,
    a_wait_times_out,
    a_waiter_that_has_gone_takes_nothing,
);

fn waiters_are_served_in_order_and_then_resume(engine: EngineKind) {
    let server = start(engine, &[]);
    let waiters = [1, 2].map(|count| {
        let waiter = connect(&server.address);
        waiter.send(resp("BLPOP other q q 0\nLLEN q"));
        await_info(&server, "blocked_clients", count);
        waiter
    });
    let pusher = connect(&server.address);
    // Waiters see only what a transaction leaves.
    pusher.send("MULTI\nRPUSH q x\nDEL q\nEXEC\nRPUSH q a b c\nLLEN q\n");
    pusher.expect("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:1\r\n:1\r\n:3\r\n:1\r\n");
    for (waiter, item) in waiters.iter().zip(["a", "b"]) {
        waiter.expect(format!("*2\r\n$1\r\nq\r\n$1\r\n{item}\r\n:1\r\n"));
    }
}

fn a_wait_times_out(engine: EngineKind) {
    let server = start(engine, &[]);
    let (client, begun) = (connect(&server.address), Instant::now());
    client.send("BLPOP q 0.05\nRPUSH q a\nLLEN q\n");
    client.expect("*-1\r\n:1\r\n:1\r\n");
    assert!(begun.elapsed() >= Duration::from_millis(50));
}

fn a_waiter_that_has_gone_takes_nothing(engine: EngineKind) {
    let server = start(engine, &[]);
    for leave in [drop, Stream::reset] {
        let waiter = connect(&server.address);
        waiter.send("BLPOP q 0\nPING\n");
        await_info(&server, "blocked_clients", 1);
        leave(waiter);
        await_info(&server, "blocked_clients", 0);
    }
    let pusher = connect(&server.address);
    pusher.send("RPUSH q a\nLLEN q\n");
    pusher.expect(":1\r\n:1\r\n");
}
