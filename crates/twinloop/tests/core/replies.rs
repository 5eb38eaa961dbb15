//! Reserved replies and held output, on one loop.

use std::io::Write;
use std::thread;

use crate::support::*;

on_each_engine!(
    replies_leave_in_the_order_of_their_places,
    every_kind_of_write_waits_behind_a_reply,
    a_close_and_a_drain_wait_for_a_reply,
    too_many_replies_due_stop_the_input_until_half_are_in,
    a_dropped_reply_resets_after_the_output_before_it,
    a_reply_for_an_ended_connection_is_dropped,
    output_behind_a_reply_counts_towards_the_limits,
    the_peer_is_not_blamed_while_output_waits_for_us,
    held_output_leaves_when_each_hold_before_it_has_ended,
    a_hold_can_cover_a_reply_that_was_reserved_before_it,
);

fn replies_leave_in_the_order_of_their_places(engine: EngineKind) {
    let (mut rig, mut rng) = (Rig::new(on(engine)), fastrand::Rng::with_seed(3));
    let ((client, conn), mut stream) = (rig.accept(), Pattern::new(0));
    let mut piece =
        |rng: &mut fastrand::Rng| stream.next_bytes([0, 9, 3000, 150 * KIB][rng.usize(..31) / 10]);
    let (mut due, mut total) = (Vec::new(), 0);
    for _ in 0..500 {
        let bytes = piece(&mut rng);
        total += bytes.len();
        match rng.u8(..4) {
            0 => assert!(rig.cx(|cx| cx.write_owned(conn, bytes))),
            _ => due.push((rig.cx(|cx| cx.reserve(conn)), bytes)),
        }
    }
    rng.shuffle(&mut due);
    for (reply, bytes) in due {
        match rng.u8(..3) {
            0 => rig.cx(|cx| reply.complete(cx, bytes)),
            1 => rig.cx(|cx| reply.complete_with(cx, |out| _ = out.put(bytes))),
            _ => thread::spawn(move || reply.send(bytes)).join().unwrap(),
        }
    }
    rig.serve(|| client.expect(noise(total)));
    rig.until(|rig| rig.lp.stats().buffered == 0);
}

fn every_kind_of_write_waits_behind_a_reply(engine: EngineKind) {
    let (mut rig, mut file) = (Rig::new(on(engine)), tempfile::tempfile().unwrap());
    file.write_all(&noise(MIB)).unwrap();
    let (client, conn) = rig.accept();
    let (reply, hold) = rig.cx(|cx| {
        let (direct, reply) =
            (cx.remote_writer(conn, WriteMode::Direct).unwrap(), cx.reserve(conn));
        direct.write("direct ").unwrap();
        cx.write_file(conn, file, 0..MIB as u64);
        let hold = cx.hold_output(conn);
        cx.write(conn, "held");
        cx.flush(conn);
        (reply, hold)
    });
    rig.spend(A_WHILE);
    assert_nothing_arrived(&client);
    rig.cx(|cx| reply.complete(cx, "reply "));
    rig.serve(|| client.expect([b"reply direct ".into(), noise(MIB)].concat()));
    rig.spend(ms(10));
    assert_nothing_arrived(&client);
    drop(hold);
    rig.serve(|| client.expect("held"));
}

fn a_close_and_a_drain_wait_for_a_reply(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    let reply = rig.cx(|cx| cx.reserve(conn));
    client.half_close();
    rig.await_call(conn, Heard::End);
    rig.cx(Cx::stop);
    rig.assert_sleeps();
    rig.cx(|cx| reply.complete(cx, "late"));
    rig.lp.run().unwrap();
    assert_eq!(client.receive_to_end(), b"late");
    assert_eq!(rig.expect_ending(conn, CloseReason::PeerClosed), 0);
}

fn too_many_replies_due_stop_the_input_until_half_are_in(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).adjust_limits(|limits| limits.max_reserved(8)));
    let (_client, conn) = rig.accept();
    let ready_after = rig.cx(|cx| {
        let mut due = Vec::new();
        while cx.ready(conn) {
            due.push(cx.reserve(conn));
        }
        Vec::from_iter(due.into_iter().map(|reply| (reply.complete(cx, "x"), cx.ready(conn)).1))
    });
    assert_eq!(ready_after, [false, false, false, true, true, true, true, true]);
}

fn a_dropped_reply_resets_after_the_output_before_it(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    let [first, second, third] = rig.cx(|cx| [(); 3].map(|()| cx.reserve(conn)));
    thread::spawn(move || drop(second)).join().unwrap();
    rig.cx(|cx| third.complete(cx, "third"));
    rig.spend(ms(10));
    rig.cx(|cx| first.complete(cx, "first"));
    rig.serve(|| (client.expect("first"), expect_only_a_reset(&client)));
    assert_eq!(rig.expect_ending(conn, CloseReason::ReplyDropped), "third".len());
    rig.expect_empty();
}

fn a_reply_for_an_ended_connection_is_dropped(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (leaver, gone) = rig.accept();
    let [stale, dropped] = rig.cx(|cx| [(); 2].map(|()| cx.reserve(gone)));
    leaver.reset();
    rig.await_call(gone, Heard::Close);
    let (successor, conn) = rig.accept();
    let [first, second] = rig.cx(|cx| [(); 2].map(|()| cx.reserve(conn)));
    rig.cx(|cx| stale.complete(cx, "stale"));
    drop((dropped, rig.cx(|cx| cx.reserve(gone))));
    rig.spend(ms(10));
    rig.cx(|cx| (first.complete(cx, "its "), second.complete(cx, "own")));
    rig.serve(|| successor.expect("its own"));
}

fn output_behind_a_reply_counts_towards_the_limits(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).adjust_limits(|limits| limits.max_output(MIB)));
    let (client, conn) = rig.accept();
    let [_awaited, large] = rig.cx(|cx| [(); 2].map(|()| cx.reserve(conn)));
    rig.cx(|cx| large.complete(cx, noise(2 * MIB)));
    assert!(!rig.cx(|cx| cx.writable(conn) || cx.ready(conn) || cx.write(conn, "more")));
    assert_eq!(rig.expect_ending(conn, CloseReason::OutputLimit), 2 * MIB);
    expect_only_a_reset(&client);
    rig.expect_empty();
}

fn the_peer_is_not_blamed_while_output_waits_for_us(engine: EngineKind) {
    let (mut rig, brief) = (Rig::new(on(engine)), ms(20));
    let strict = Limits::new().idle_timeout(brief).stall_timeout(brief).soft_output(1, brief);
    let [(first, reserved), (second, held)] = [rig.accept(), rig.accept()];
    let (reply, hold) = rig.cx(|cx| {
        let waits = (cx.reserve(reserved), cx.hold_output(held));
        for conn in [reserved, held] {
            cx.write(conn, "waits");
            cx.conn(conn).unwrap().set_limits(strict.clone());
        }
        waits
    });
    rig.spend(A_WHILE);
    rig.cx(|cx| {
        for conn in [reserved, held] {
            cx.conn(conn).unwrap().set_limits(Limits::new());
        }
        reply.complete(cx, "");
        cx.release(hold);
    });
    rig.serve(|| (first.expect("waits"), second.expect("waits")));
}

fn held_output_leaves_when_each_hold_before_it_has_ended(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    let [first, second] =
        rig.cx(|cx| ["free ", "one "].map(|text| (cx.write(conn, text), cx.hold_output(conn)).1));
    rig.cx(|cx| (cx.write(conn, "two"), cx.close(conn)));
    rig.serve(|| client.expect("free "));
    drop(second);
    rig.assert_sleeps();
    assert_nothing_arrived(&client);
    drop(first);
    assert_eq!(rig.serve(|| client.receive_to_end()), b"one two");
}

fn a_hold_can_cover_a_reply_that_was_reserved_before_it(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    let hold = rig.cx(|cx| {
        cx.write(conn, "free ");
        let (reply, hold) = (cx.reserve(conn), cx.hold_output_and_replies(conn));
        reply.complete(cx, "reply");
        hold
    });
    rig.serve(|| client.expect("free "));
    rig.assert_sleeps();
    assert_nothing_arrived(&client);
    drop(hold);
    rig.serve(|| client.expect("reply"));
}
