//! One direction ends, and the other goes on.

use crate::support::*;

on_each_engine!(
    the_default_answer_to_the_end_is_to_close_after_the_reply,
    a_half_closed_peer_is_reported_once_and_can_be_written_to,
    a_half_closed_peer_gets_a_large_reply_whole,
    a_blocked_send_to_a_half_closed_peer_costs_nothing,
    shutdown_write_follows_the_output_and_keeps_reading,
    a_reset_is_not_an_end_of_input,
    input_is_delivered_after_a_write_error,
);

fn the_default_answer_to_the_end_is_to_close_after_the_reply(engine: EngineKind) {
    let (_server, address) = echo_server(on(engine));
    let client = connect(&address);
    client.send("last words");
    client.half_close();
    assert_eq!(client.receive_to_end(), b"last words");
}

fn a_half_closed_peer_is_reported_once_and_can_be_written_to(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    rig.keep_open();
    let (client, conn) = rig.accept();
    client.half_close();
    rig.await_call(conn, Heard::End);
    drop(rig.cx(|cx| [cx.pause(conn), cx.hold(conn)]));
    rig.assert_sleeps();
    assert_eq!(rig.record(conn).calls, [Heard::Open, Heard::End]);
    rig.cx(|cx| cx.write(conn, "late"));
    rig.cx(|cx| cx.shutdown_write(conn));
    rig.expect_ending(conn, CloseReason::PeerClosed);
    assert_eq!(client.receive_to_end(), b"late");
}

fn a_half_closed_peer_gets_a_large_reply_whole(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).limits(Limits::new().linger(ms(1))));
    rig.on(Heard::Data, |cx, conn| _ = cx.write_owned(conn, noise(16 * MIB)));
    let ((client, conn), mut pattern) = (rig.accept(), Pattern::new(0));
    client.send("?");
    client.half_close();
    rig.serve(|| {
        for _ in 0..128 {
            pattern.check(&client.receive(128 * KIB));
            std::thread::sleep(ms(1));
        }
        assert_eq!(client.receive_to_end(), b"");
    });
    assert_eq!(rig.expect_ending(conn, CloseReason::PeerClosed), 0);
}

fn a_blocked_send_to_a_half_closed_peer_costs_nothing(engine: EngineKind) {
    isolated(|| {
        let (mut rig, threads) = (Rig::new(narrow(engine)), Usage::own().threads());
        rig.on(Heard::End, |cx, conn| _ = cx.write(conn, noise(2 * MIB)));
        let clients = [(); 8].map(|()| rig.accept());
        for (client, conn) in &clients {
            client.half_close();
            rig.await_call(*conn, Heard::End);
        }
        rig.assert_sleeps();
        let before = Usage::own().cpu_time();
        rig.spend(3 * A_WHILE);
        assert!(Usage::own().cpu_time() - before <= ms(30));
        assert_eq!(Usage::own().threads(), threads);
        for (client, _) in &clients {
            assert!(rig.serve(|| client.receive_to_end()) == noise(2 * MIB));
        }
    });
}

fn shutdown_write_follows_the_output_and_keeps_reading(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).limits(Limits::new().linger(ms(1))));
    let (client, conn) = rig.accept();
    rig.cx(|cx| cx.write(conn, noise(2 * MIB)));
    rig.cx(|cx| cx.shutdown_write(conn));
    assert!(rig.serve(|| client.receive_to_end()) == noise(2 * MIB));
    rig.spend(A_WHILE);
    client.send("answer");
    drop(client);
    rig.expect_ending(conn, CloseReason::Closed);
    assert_eq!((&rig.record(conn).input[..], rig.count(conn, Heard::End)), (&b"answer"[..], 1));
}

fn a_reset_is_not_an_end_of_input(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    client.reset();
    rig.expect_ending(conn, broken());
    assert_eq!(rig.record(conn).calls, [Heard::Open, Heard::Close]);
}

fn input_is_delivered_after_a_write_error(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    let pause = rig.cx(|cx| cx.pause(conn));
    rig.step();
    client.send("-ERR going away");
    client.reset();
    rig.until(|rig| !rig.cx(|cx| cx.write(conn, "request")));
    drop(pause);
    assert!(rig.expect_ending(conn, broken()) > 0);
    assert_eq!(rig.record(conn).input, b"-ERR going away");
    assert_eq!(rig.count(conn, Heard::End), 0);
}
