//! Closing without losing output, and the deadlines that cut a close short.

use std::thread;
use std::time::Instant;

use crate::support::*;

on_each_engine!(
    closing_an_idle_connection_is_seen_at_once,
    close_sends_the_queue_and_waits_for_the_peer,
    close_discards_input,
    an_error_reply_survives_the_bytes_behind_the_bad_command,
    a_peer_that_never_closes_meets_the_linger_timeout,
    the_linger_clock_waits_for_the_acknowledgement,
    a_slow_reader_is_not_a_stalled_one,
    a_peer_that_never_reads_stalls_the_close,
    abort_resets_at_once,
);

fn closing_an_idle_connection_is_seen_at_once(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).limits(Limits::new().linger(2 * PATIENCE)));
    let (client, conn) = rig.accept();
    rig.spend(ms(10));
    rig.cx(|cx| cx.close(conn));
    rig.step();
    assert_eq!(client.receive_to_end(), b"");
}

fn close_sends_the_queue_and_waits_for_the_peer(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).limits(Limits::new().linger(PATIENCE)));
    let (client, conn) = rig.accept();
    rig.cx(|cx| cx.write(conn, noise(4 * MIB)));
    rig.cx(|cx| cx.close(conn));
    assert!(rig.serve(|| client.receive_to_end()) == noise(4 * MIB));
    rig.spend(A_WHILE);
    assert_eq!(rig.info(conn).paused, Some(Paused::Closing));
    drop(client);
    assert_eq!(rig.expect_ending(conn, CloseReason::Closed), 0);
}

fn close_discards_input(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    rig.on_data(|cx, conn, _| {
        cx.pause(conn).detach();
        cx.close(conn);
    });
    let (client, conn) = rig.accept();
    rig.serve(move || client.send(noise(16 * MIB)));
    rig.expect_ending(conn, CloseReason::Closed);
    assert_eq!(rig.record(conn).calls, [Heard::Open, Heard::Data, Heard::Close]);
    rig.expect_empty();
}

fn an_error_reply_survives_the_bytes_behind_the_bad_command(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    rig.on_data(|cx, conn, _| {
        cx.write(conn, "-ERR bad command\r\n");
        cx.close(conn);
    });
    let (client, _) = rig.accept();
    rig.serve(|| {
        client.send([b"BAD\r\n".into(), noise(MIB)].concat());
        assert_eq!(client.receive_to_end(), b"-ERR bad command\r\n");
    });
}

fn a_peer_that_never_closes_meets_the_linger_timeout(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).limits(Limits::new().linger(A_WHILE)));
    let ((client, conn), start) = (rig.accept(), Instant::now());
    rig.cx(|cx| cx.write(conn, "bye"));
    rig.cx(|cx| cx.close(conn));
    assert_eq!(rig.expect_ending(conn, CloseReason::LingerTimeout), 0);
    assert!(start.elapsed() >= A_WHILE);
    assert_eq!(client.receive_to_end(), b"bye");
}

/// A closing connection whose whole reply is with the kernel, and more than the peer can hold.
fn closing_with_the_reply_in_the_kernel(engine: EngineKind, limits: Limits) -> (Rig, Stream) {
    let options = SocketOptions::new().send_buffer(200 * KIB);
    let mut rig = Rig::new(on(engine).socket_options(options).limits(limits));
    let (client, conn) = rig.accept();
    rig.cx(|cx| cx.write(conn, noise(256 * KIB)));
    rig.cx(|cx| cx.close(conn));
    rig.await_call(conn, Heard::Flushed);
    (rig, client)
}

fn the_linger_clock_waits_for_the_acknowledgement(engine: EngineKind) {
    let limits = Limits::new().linger(ms(10));
    let (mut rig, client) = closing_with_the_reply_in_the_kernel(engine, limits);
    rig.spend(3 * A_WHILE);
    assert_eq!(rig.lp.stats().connections, 1);
    // Had the socket been closed, this would draw a reset and destroy the reply.
    client.send("more");
    assert!(rig.serve(|| client.receive_to_end()) == noise(256 * KIB));
}

fn a_peer_that_never_reads_stalls_the_close(engine: EngineKind) {
    let limits = Limits::new().stall_timeout(A_WHILE);
    let (mut rig, client) = closing_with_the_reply_in_the_kernel(engine, limits);
    rig.expect_ending(rig.probe().opened[0], CloseReason::Stalled);
    client.expect_reset();
}

fn a_slow_reader_is_not_a_stalled_one(engine: EngineKind) {
    // The kernel tunes its buffer up to megabytes, and asks for more only when a third is free.
    let mut rig = Rig::new(on(engine).limits(Limits::new().stall_timeout(ms(1000))));
    let ((client, conn), mut pattern) = (rig.accept(), Pattern::new(0));
    rig.cx(|cx| cx.write(conn, noise(16 * MIB)));
    rig.cx(|cx| cx.close(conn));
    rig.serve(move || {
        for _ in 0..50 {
            pattern.check(&client.receive(16 * KIB));
            thread::sleep(ms(30));
        }
        assert_eq!(pattern.check_to_end(&client), 16 << 20);
    });
    rig.expect_ending(conn, CloseReason::Closed);
}

fn abort_resets_at_once(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    rig.cx(|cx| cx.write(conn, "never sent"));
    rig.cx(|cx| cx.abort(conn));
    assert_eq!(rig.expect_ending(conn, CloseReason::Aborted), 10);
    expect_only_a_reset(&client);
}
