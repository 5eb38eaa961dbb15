//! The order and the gathering of writes.

use std::cell::Cell;
use std::rc::Rc;

use crate::support::*;

on_each_engine!(
    writes_of_every_kind_leave_in_order,
    a_turns_writes_leave_in_one_send,
    pipelined_requests_are_answered_in_one_send,
    more_parts_than_one_send_can_gather_arrive,
    empty_writes_do_no_harm,
    a_producer_is_told_when_to_go_on,
);

fn write_somehow(cx: &mut Cx, conn: ConnId, kind: usize, bytes: Vec<u8>) {
    assert!(match kind % 4 {
        0 => cx.write(conn, bytes),
        1 => cx.write_owned(conn, bytes),
        2 => cx.write_shared(conn, &bytes.into()),
        _ => cx.write_with(conn, |out| _ = out.put(bytes)),
    });
}

fn writes_of_every_kind_leave_in_order(engine: EngineKind) {
    for seed in 0..4 {
        let mut rig = Rig::new(narrow(engine));
        let (client, conn) = rig.accept();
        let (mut rng, mut pattern) = (fastrand::Rng::with_seed(seed), Pattern::new(seed));
        let reader = std::thread::spawn(move || Pattern::new(seed).check_to_end(&client));
        for _ in 0..400 {
            let most = [20, 5 * KIB, 300 * KIB][rng.usize(..20) / 9];
            let bytes = pattern.next_bytes(rng.usize(..most));
            rig.cx(|cx| write_somehow(cx, conn, rng.usize(..4), bytes));
            match rng.u8(..8) {
                0 => rig.cx(|cx| cx.flush(conn)),
                1..4 => rig.step(),
                _ => {}
            }
        }
        rig.cx(|cx| cx.close(conn));
        assert_eq!(rig.expect_ending(conn, CloseReason::Closed), 0);
        assert_eq!(reader.join().unwrap(), pattern.position(), "seed {seed}");
        rig.expect_empty();
    }
}

fn a_turns_writes_leave_in_one_send(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let ((client, conn), mut pattern) = (rig.accept(), Pattern::new(0));
    for (kind, len) in [10, 3000].into_iter().flat_map(|len| (0..4).map(move |kind| (kind, len))) {
        rig.cx(|cx| write_somehow(cx, conn, kind, pattern.next_bytes(len)));
    }
    rig.await_call(conn, Heard::Flushed);
    client.expect(noise(4 * 3010));
    assert_eq!(rig.lp.stats().sends, 1);
}

fn pipelined_requests_are_answered_in_one_send(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    rig.on_data(echo_lines);
    let ((client, _), requests) = (rig.accept(), "request\n".repeat(500));
    client.send(&requests);
    rig.serve(|| client.expect(&requests));
    assert_eq!(rig.lp.stats().sends, 1);
}

fn more_parts_than_one_send_can_gather_arrive(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let ((client, conn), whole) = (rig.accept(), Bytes::from(noise(3000 * 2 * KIB)));
    for part in whole.chunks(2 * KIB) {
        rig.cx(|cx| cx.write_shared(conn, &whole.slice_ref(part)));
    }
    rig.serve(|| client.expect(&whole));
}

fn empty_writes_do_no_harm(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    (0..4).for_each(|kind| rig.cx(|cx| write_somehow(cx, conn, kind, Vec::new())));
    rig.step();
    assert_eq!((rig.lp.stats().sends, rig.lp.stats().buffered), (0, 0));
    rig.on_data(echo);
    rig.serve(|| ping(&client));
}

fn a_producer_is_told_when_to_go_on(engine: EngineKind) {
    const TOTAL: u64 = 8 << 20;

    let mut rig = Rig::new(narrow(engine));
    let (mut pattern, peak) = (Pattern::new(0), Rc::new(Cell::new(0)));
    let most_queued = peak.clone();
    rig.on_call(move |cx, conn, call| {
        if call == Heard::Writable {
            assert!(cx.conn(conn).unwrap().queued() <= 64 * KIB);
        }
        while matches!(call, Heard::Open | Heard::Writable) && cx.writable(conn) {
            cx.write(conn, pattern.next_bytes(4 * KIB));
            peak.set(peak.get().max(cx.conn(conn).unwrap().queued()));
            if pattern.position() == TOTAL {
                cx.close(conn);
            }
        }
    });
    let (client, _) = rig.accept();
    assert_eq!(rig.serve(|| Pattern::new(0).check_to_end(&client)), TOTAL);
    assert!((256 * KIB + 1..=260 * KIB).contains(&most_queued.get()));
}
