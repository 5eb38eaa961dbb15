//! Dialling by address and by name. Names go to a resolver of the test's own.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Mutex, mpsc};
use std::time::Instant;

use crate::support::*;

on_each_engine!(
    a_closed_port_is_one_refusal,
    a_refused_address_gives_way_to_the_next_at_once,
    a_silent_address_loses_the_race_after_its_head_start,
    the_first_address_wins_alone_if_it_answers,
    a_dial_that_gets_no_answer_times_out,
    a_slow_look_up_blocks_nothing_and_counts_towards_the_timeout,
    a_name_that_does_not_resolve_is_a_clear_error,
    a_dial_leaves_from_its_source_address,
    a_dial_can_be_cancelled_at_any_stage,
    a_close_with_output_queued_lets_the_dial_finish,
    a_full_unix_backlog_is_waited_out,
);

const NAME: &str = "db.test:1";

fn resolving_to(engine: EngineKind, found: &[SocketAddr]) -> Rig {
    let found = found.to_vec();
    Rig::new(on(engine).resolver(move |host: &str, port| {
        assert_eq!((host, port), ("db.test", 1));
        Ok(found.clone())
    }))
}

fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A port that answers nothing, because its backlog is full.
fn silent_port() -> (impl Sized, SocketAddr) {
    let (socket, address) = closed_port();
    socket.listen(0).unwrap();
    ((socket, connect(&address.into())), address)
}

fn peer_once_open(rig: &mut Rig, conn: ConnId) -> SocketAddr {
    rig.await_call(conn, Heard::Open);
    rig.info(conn).peer.unwrap().as_tcp().unwrap()
}

fn a_closed_port_is_one_refusal(engine: EngineKind) {
    let (mut rig, (_port, closed)) = (Rig::new(on(engine)), closed_port());
    let conn = rig.cx(|cx| cx.dial(closed));
    assert!(rig.cx(|cx| cx.write(conn, "early")));
    let error = rig.dial_error(conn);
    assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
    assert!(error.to_string().contains(&closed.to_string()), "{error}");
    rig.assert_sleeps();
    rig.expect_empty();
    assert_eq!(rig.lp.stats().dials_failed, 1);
}

fn a_refused_address_gives_way_to_the_next_at_once(engine: EngineKind) {
    let ((_port, closed), (server, open)) = (closed_port(), listener());
    let mut rig = resolving_to(engine, &[closed, closed, open]);
    let conn = rig.cx(|cx| cx.dial_with(NAME, DialOptions::new().attempt_delay(2 * PATIENCE)));
    rig.cx(|cx| cx.write(conn, "early"));
    assert_eq!(peer_once_open(&mut rig, conn), open);
    rig.serve(|| Stream::new(server.accept().unwrap().0).expect("early"));
}

fn a_silent_address_loses_the_race_after_its_head_start(engine: EngineKind) {
    isolated(|| {
        let ((_port, silent), (_server, open)) = (silent_port(), listener());
        let mut rig = resolving_to(engine, &[silent, open]);
        let (descriptors, start) = (Usage::own().descriptors(), Instant::now());
        let conn = rig.cx(|cx| cx.dial(NAME));
        assert_eq!(peer_once_open(&mut rig, conn), open);
        assert!(start.elapsed() >= ms(250));
        rig.assert_sleeps();
        assert_eq!(Usage::own().descriptors(), descriptors + 1, "the loser is still open");
    });
}

fn the_first_address_wins_alone_if_it_answers(engine: EngineKind) {
    let ((_first, preferred), (second, spare)) = (listener(), listener());
    let mut rig = resolving_to(engine, &[preferred, spare]);
    let conn = rig.cx(|cx| cx.dial_with(NAME, DialOptions::new().attempt_delay(ms(200))));
    assert_eq!(peer_once_open(&mut rig, conn), preferred);
    rig.spend(ms(250));
    second.set_nonblocking(true).unwrap();
    assert_eq!(second.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

fn a_dial_that_gets_no_answer_times_out(engine: EngineKind) {
    let (_port, silent) = silent_port();
    let (mut rig, start) = (resolving_to(engine, &[silent, silent]), Instant::now());
    let options = DialOptions::new().timeout(A_WHILE).attempt_delay(ms(10));
    let conn = rig.cx(|cx| cx.dial_with(NAME, options));
    assert_eq!(rig.dial_error(conn).kind(), ErrorKind::TimedOut);
    assert!(start.elapsed() >= A_WHILE);
    rig.expect_empty();
}

/// A loop whose look-ups block until the test sends an answer.
fn slow_resolver(engine: EngineKind) -> (Rig, mpsc::Sender<SocketAddr>) {
    let (answer, answers) = mpsc::channel();
    let answers = Mutex::new(answers);
    let resolver = move |_: &str, _| Ok(Vec::from_iter(answers.lock().unwrap().recv()));
    (Rig::new(on(engine).resolver(resolver)), answer)
}

fn a_slow_look_up_blocks_nothing_and_counts_towards_the_timeout(engine: EngineKind) {
    let (mut rig, answer) = slow_resolver(engine);
    rig.on_data(echo);
    let conn = rig.cx(|cx| cx.dial_with(NAME, DialOptions::new().timeout(A_WHILE)));
    let address = rig.address.clone();
    let _client = rig.serve(|| served(&address));
    let error = rig.dial_error(conn);
    assert!(error.kind() == ErrorKind::TimedOut && error.to_string().contains("resolve"));
    answer.send(address.as_tcp().unwrap()).unwrap();
    rig.spend(A_WHILE);
    assert_eq!(rig.lp.stats().accepted, 1, "the late answer was dialled");
}

fn a_name_that_does_not_resolve_is_a_clear_error(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).resolver(|host: &str, _| match host {
        "unknown.test" => Err(io::Error::other("no such host")),
        "empty.test" => Ok(Vec::new()),
        _ => panic!("on purpose"),
    }));
    for (name, cause) in [
        ("unknown.test:1", "no such host"),
        ("empty.test:1", "no usable address"),
        ("panic.test:1", "on purpose"),
    ] {
        let conn = rig.cx(|cx| cx.dial(name));
        rig.cx(|cx| cx.write(conn, "early"));
        let error = rig.dial_error(conn).to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
    rig.expect_empty();
}

fn a_dial_leaves_from_its_source_address(engine: EngineKind) {
    let (server, open) = listener();
    let mut rig = resolving_to(engine, &[open]);
    let source = SocketAddr::from(([127, 0, 0, 2], 0));
    rig.cx(|cx| cx.dial_with(NAME, DialOptions::new().source(source)));
    assert_eq!(rig.serve(|| server.accept().unwrap().1.ip()), source.ip());

    let taken = rig.cx(|cx| cx.dial_with(NAME, DialOptions::new().source(open)));
    assert_eq!(rig.dial_error(taken).kind(), ErrorKind::AddrInUse);
}

fn a_dial_can_be_cancelled_at_any_stage(engine: EngineKind) {
    isolated(|| {
        let ((_port, silent), (_server, open)) = (silent_port(), listener());
        let (mut rig, _answer) = slow_resolver(engine);
        let descriptors = Usage::own().descriptors();
        for cancel in [Cx::abort, Cx::close] {
            let (silent, open) = (silent.to_string(), open.to_string());
            for (target, turns) in [(NAME, 1), (&silent, 0), (&silent, 2), (&open, 0)] {
                let conn = rig.cx(|cx| cx.dial(target));
                (0..turns).for_each(|_| rig.step());
                rig.cx(|cx| cancel(cx, conn));
                assert_eq!(rig.dial_error(conn).kind(), ErrorKind::Interrupted);
            }
        }
        rig.assert_sleeps();
        rig.expect_empty();
        assert_eq!(Usage::own().descriptors(), descriptors);
    });
}

fn a_close_with_output_queued_lets_the_dial_finish(engine: EngineKind) {
    let (server, open) = listener();
    let mut rig = resolving_to(engine, &[open]);
    let conn = rig.cx(|cx| cx.dial(NAME));
    rig.cx(|cx| cx.write(conn, "fire and forget"));
    rig.cx(|cx| cx.close(conn));
    let received = rig.serve(|| Stream::new(server.accept().unwrap().0).receive_to_end());
    assert_eq!(received, b"fire and forget");
    assert_eq!(rig.expect_ending(conn, CloseReason::Closed), 0);
}

fn a_full_unix_backlog_is_waited_out(engine: EngineKind) {
    let (mut rig, directory) = (Rig::new(on(engine)), tempfile::tempdir().unwrap());
    let address = Address::Unix(directory.path().join("socket"));
    rig.cx(|cx| cx.listen_with(&address, ListenOptions::new().backlog(1))).unwrap();
    for conn in rig.cx(|cx| [(); 10].map(|()| cx.dial(&address))) {
        rig.await_call(conn, Heard::Open);
    }
}
