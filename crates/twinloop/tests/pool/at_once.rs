//! Connections that are lent with no turn in between.

use std::sync::mpsc;

use twinloop::pool::Exchange;
use twinloop::{ConnId, Cx, EngineKind};
use twinloop_testkit::{PATIENCE, eventually, on_each_engine};

use crate::rig::{BRIEF, Borrower, Rig, confirm, patient, same_socket};

on_each_engine!(
    an_idle_connection_is_lent_at_once_and_none_is_dialled,
    only_a_connection_that_needs_no_reset_is_lent_again_in_its_turn,
    a_try_does_not_overtake_a_checkout,
    a_connection_whose_input_is_being_read_is_not_lent,
    a_connection_in_disorder_is_not_lent_at_once,
    a_connection_that_is_always_taken_again_still_expires,
    a_loop_that_always_takes_its_connection_again_does_not_starve_another,
);

fn an_idle_connection_is_lent_at_once_and_none_is_dialled(engine: EngineKind) {
    let rig = Rig::new(engine, patient(2));
    assert_eq!(rig.on(0, Borrower::try_ask), None);
    let (old, server) = rig.fresh();
    rig.release(old);
    rig.settles_at([1, 1, 0, 0]);
    let [conn, second] = rig.on(0, |borrower, cx| [(); 2].map(|()| borrower.try_ask(cx)));
    assert_eq!(second, None);
    rig.settles_at([1, 0, 1, 0]);
    rig.on(0, move |_, cx| (cx.write(old, "stale"), cx.write(conn.unwrap(), "fresh")));
    server.expect("fresh");
    server.send("answer");
    eventually("the borrower has the input", || rig.on(0, |it, _| it.unconsumed) == 6);
}

fn only_a_connection_that_needs_no_reset_is_lent_again_in_its_turn(engine: EngineKind) {
    let rig = Rig::start(engine, patient(1), 1, &[Exchange::Reset]);
    let (first, _server) = rig.fresh();
    let second = rig.on(0, move |it, cx| (it.release_clean(cx, first), it.try_ask(cx)).1).unwrap();
    assert!(same_socket(first, second) && first != second);
    rig.on(0, move |it, cx| it.release_clean(cx, second));
    rig.ask().lease_of(first);

    let rig = Rig::start(engine, patient(1), 1, &[Exchange::Reset]);
    let (conn, server) = rig.fresh();
    assert_eq!(rig.on(0, move |it, cx| (it.release(cx, conn), it.try_ask(cx)).1), None);
    confirm(&server, Exchange::Reset);
    rig.settles_at([1, 1, 0, 0]);
}

fn a_try_does_not_overtake_a_checkout(engine: EngineKind) {
    let rig = Rig::new(engine, patient(1));
    let ((conn, _server), waiting) = (rig.fresh(), rig.ask());
    assert_eq!(rig.on(0, move |it, cx| (it.release_clean(cx, conn), it.try_ask(cx)).1), None);
    waiting.lease_of(conn);
}

fn a_connection_whose_input_is_being_read_is_not_lent(engine: EngineKind) {
    let rig = Rig::new(engine, patient(1));
    let ((_, server), (sender, taken)) = (rig.fresh(), mpsc::channel());
    rig.on(0, |borrower, _| {
        borrower.on_input = Some(Box::new(move |it, cx, conn, input| {
            input.take_until(b'\n');
            it.release_clean(cx, conn);
            sender.send(it.try_ask(cx)).unwrap();
        }));
    });
    server.send("reply\nand more");
    assert_eq!(taken.recv_timeout(PATIENCE), Ok(None));
    rig.settles_at([0, 0, 0, 0]);
}

fn a_connection_in_disorder_is_not_lent_at_once(engine: EngineKind) {
    let disorders: [fn(&mut Borrower, &mut Cx, ConnId); 3] = [
        |it, cx, conn| it.guards.push(cx.pause(conn)),
        |_, cx, conn| cx.shutdown_write(conn),
        |_, cx, conn| cx.unread(conn, b"left over"),
    ];
    for disorder in disorders {
        let rig = Rig::new(engine, patient(1));
        let (conn, _server) = rig.fresh();
        let taken = rig.on(0, move |it, cx| {
            disorder(it, cx, conn);
            it.release_clean(cx, conn);
            it.try_ask(cx)
        });
        assert_eq!(taken, None);
    }
}

/// Releases a connection and takes it again, until the pool keeps it.
fn churn(rig: &Rig, mut conn: ConnId) {
    eventually("the pool keeps the connection", || {
        let again = rig.on(0, move |it, cx| (it.release_clean(cx, conn), it.try_ask(cx)).1);
        conn = again.unwrap_or(conn);
        again.is_none()
    });
}

fn a_connection_that_is_always_taken_again_still_expires(engine: EngineKind) {
    let rig = Rig::new(engine, patient(1).lifetime(10 * BRIEF));
    let (conn, server) = rig.fresh();
    churn(&rig, conn);
    server.expect("bye\n");
}

fn a_loop_that_always_takes_its_connection_again_does_not_starve_another(engine: EngineKind) {
    let rig = Rig::start(engine, patient(1), 2, &[]);
    let ((conn, server), answer) = (rig.fresh(), rig.on(1, Borrower::ask));
    churn(&rig, conn);
    server.expect("bye\n");
    drop(server);
    answer.lease();
}
