//! How a loop ends, and what it leaves behind.

use std::time::Instant;

use crate::support::*;

on_each_engine!(
    run_returns_when_nothing_is_left,
    a_stop_closes_the_listener_and_drains_the_replies,
    a_handler_can_serve_on_during_the_drain,
    the_drain_ends_at_its_deadline,
    stop_now_cuts_a_drain_short,
    a_client_that_always_redials_cannot_keep_a_stopped_loop_alive,
    a_dropped_loop_gives_every_connection_its_ending,
    a_server_restarts_a_thousand_times_on_one_port,
    a_dropped_loop_leaves_the_kernel_no_memory_to_write_to,
);

fn run_returns_when_nothing_is_left(engine: EngineKind) {
    let (_server, address) = echo_server(on(engine));
    in_time(move || {
        let mut lp = on(engine).build().unwrap();
        let key = lp.add(Probe::default());
        lp.run().unwrap();
        let conn = lp.with(key, |_, cx| {
            let conn = cx.dial(address);
            cx.write(conn, "hello");
            cx.shutdown_write(conn);
            conn
        });
        lp.run().unwrap();
        assert_eq!(lp.handler(key).records[&conn].input, b"hello");
    });
}

fn a_stop_closes_the_listener_and_drains_the_replies(engine: EngineKind) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let mut rig = Rig::at(on(engine), Address::Unix(path.clone()));
    let (client, conn) = rig.accept();
    rig.cx(|cx| {
        cx.write(conn, noise(4 * MIB));
        cx.every(ms(10), |_: &mut Probe, _| {}).detach();
        cx.stop();
    });
    rig.until(|rig| rig.cx(|cx| cx.is_stopping()));
    assert!(!path.exists());
    assert!(matches!(rig.cx(|cx| cx.listen(ANY_PORT)), Err(Error::Stopped)));
    assert!(rig.serve(move || client.receive_to_end()) == noise(4 * MIB));
    rig.lp.run().unwrap();
    assert_eq!(rig.expect_ending(conn, CloseReason::Shutdown), 0);
}

/// A draining loop with an echo client that it does not close by itself.
fn draining(builder: Builder) -> (Rig, Stream, ConnId) {
    let mut rig = Rig::new(builder);
    rig.keep_open();
    rig.on_data(echo);
    let (client, conn) = rig.accept();
    rig.lp.control().stop();
    rig.until(|rig| rig.cx(|cx| cx.is_stopping()));
    (rig, client, conn)
}

fn a_handler_can_serve_on_during_the_drain(engine: EngineKind) {
    let (mut rig, client, conn) = draining(on(engine));
    rig.on(Heard::End, Cx::close);
    rig.serve(move || ping(&client));
    rig.lp.run().unwrap();
    rig.expect_ending(conn, CloseReason::PeerClosed);
}

fn the_drain_ends_at_its_deadline(engine: EngineKind) {
    let start = Instant::now();
    let (mut rig, client, conn) = draining(on(engine).drain_timeout(A_WHILE));
    rig.lp.run().unwrap();
    assert!(start.elapsed() >= A_WHILE);
    rig.expect_ending(conn, CloseReason::LoopStopped);
    client.expect_reset();
}

fn stop_now_cuts_a_drain_short(engine: EngineKind) {
    let (mut rig, client, conn) = draining(on(engine).drain_timeout(2 * PATIENCE));
    rig.lp.control().stop_now();
    rig.expect_ending(conn, CloseReason::LoopStopped);
    client.expect_reset();
}

fn a_client_that_always_redials_cannot_keep_a_stopped_loop_alive(engine: EngineKind) {
    // In a process of its own, so that a loop that does spin ends with the test.
    isolated(|| {
        let (_server, address) = echo_server(on(engine));
        for stop_first in [false, true] {
            let address = address.clone();
            in_time(move || {
                let mut rig = Rig::new(on(engine).drain_timeout(ms(10)));
                let conn = rig.cx(|cx| cx.dial(&address));
                rig.await_call(conn, Heard::Open);
                rig.on_call(move |cx, _, call| {
                    if matches!(call, Heard::Close | Heard::DialFailed) {
                        cx.dial(&address);
                    }
                });
                if stop_first {
                    rig.lp.control().stop();
                    rig.lp.run().unwrap();
                }
            });
        }
    });
}

fn a_dropped_loop_gives_every_connection_its_ending(engine: EngineKind) {
    let (mut rig, (log, heard)) = (Rig::new(on(engine)), std::sync::mpsc::channel());
    let ((client, open), address) = (rig.accept(), rig.address.clone());
    let dialling = rig.cx(|cx| cx.dial(address));
    rig.on_call(move |_, conn, call| log.send((conn, call)).unwrap());
    drop(rig);
    let mut heard: Vec<_> = heard.iter().collect();
    heard.sort_by_key(|(conn, _)| *conn);
    assert_eq!(heard, [(open, Heard::Close), (dialling, Heard::DialFailed)]);
    client.expect_reset();
}

fn a_server_restarts_a_thousand_times_on_one_port(engine: EngineKind) {
    // Bound but not listening, it keeps other tests off the port between the restarts.
    let keeper = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    keeper.set_reuse_address(true).unwrap();
    keeper.bind(&ANY_PORT.parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let address = Address::from(keeper.local_addr().unwrap());
    isolated(|| {
        let descriptors = Usage::own().descriptors();
        for round in 0..1000 {
            let group = on(engine).listen(&address).spawn(|_| Echo).unwrap();
            let client = served(&address);
            if round % 2 == 0 {
                // The server closes first, which leaves its port in TIME_WAIT.
                group.control().stop();
                assert_eq!(client.receive_to_end(), b"");
                drop(client);
                group.join().unwrap();
            }
        }
        assert_eq!(Usage::own().descriptors(), descriptors);
    });
}

fn a_dropped_loop_leaves_the_kernel_no_memory_to_write_to(engine: EngineKind) {
    const CANARY: u8 = 0xC5;
    const READ_SIZE: usize = 8 * KIB;

    for _ in 0..10 {
        let options = EngineOptions::new().read_buffers(16, READ_SIZE);
        let mut rig = Rig::new(narrow(engine).engine_options(options));
        let (readers, writers) = ([(); 4].map(|()| rig.accept()), [(); 8].map(|()| rig.accept()));
        rig.cx(|cx| readers.each_ref().map(|(_, conn)| cx.write(*conn, vec![0; MIB])));
        rig.spend(ms(2));
        // This leaves sends queued in the engine, besides those that wait for room.
        rig.cx(|cx| writers.each_ref().map(|(_, conn)| (cx.write(*conn, [0]), cx.flush(*conn))));
        drop(rig);

        // The allocator hands out again what was just freed, at each size that the loop uses.
        let sizes = [64, 256, READ_SIZE, 128 * KIB].into_iter().flat_map(|size| [size; 32]);
        let canaries: Vec<_> = sizes.map(|size| vec![CANARY; size]).collect();
        for (client, _) in writers.iter().chain(&readers) {
            let _ = client.0.send(&[1; READ_SIZE]);
            let mut sent = Vec::new();
            let _ = std::io::Read::read_to_end(&mut &*client, &mut sent);
            assert!(sent == vec![0; sent.len()], "freed memory was sent");
        }
        assert!(canaries.iter().all(|canary| *canary == vec![CANARY; canary.len()]));
    }
}
