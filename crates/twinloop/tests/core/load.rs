//! Thousands of connections, on queues and buffers that are far too small.

use crate::support::*;

on_each_engine!(
    thousands_of_clients_are_served_on_a_tiny_completion_queue,
    thousands_time_out_at_once_on_a_tiny_submission_queue,
    two_hundred_senders_share_four_read_buffers,
    connect_and_reset_cycles_leak_nothing,
    aborts_that_race_with_data_leak_nothing,
);

fn tiny_queues(engine: EngineKind) -> Builder {
    limit_descriptors(None);
    on(engine).engine_options(EngineOptions::new().queue_entries(2, 4))
}

fn thousands_of_clients_are_served_on_a_tiny_completion_queue(engine: EngineKind) {
    isolated(|| {
        let (group, address) = echo_server(tiny_queues(engine));
        let clients: Vec<_> = (0..5000).map(|_| connect(&address)).collect();
        for round in 0..2 {
            let active = || clients.iter().skip(2000).zip(3000 * round..);
            active().for_each(|(client, number)| client.send(u32::to_be_bytes(number)));
            active().for_each(|(client, number)| client.expect(u32::to_be_bytes(number)));
        }
        clients[..2000].iter().for_each(ping);
        assert_eq!(group.control().stats().wait().unwrap()[0].connections, 5000);
    });
}

fn thousands_time_out_at_once_on_a_tiny_submission_queue(engine: EngineKind) {
    isolated(|| {
        let mut rig = Rig::new(tiny_queues(engine));
        let descriptors = Usage::own().descriptors();
        let clients: Vec<_> = (0..3000).map(|_| rig.accept()).collect();
        let limits = std::rc::Rc::new(Limits::new().idle_timeout(ms(1)).linger(ms(1)));
        for (_, conn) in &clients {
            rig.cx(|cx| cx.conn(*conn).unwrap().set_limits(limits.clone()));
        }
        rig.expect_empty();
        for (client, conn) in clients {
            rig.expect_ending(conn, CloseReason::IdleTimeout);
            assert_eq!(client.receive_to_end(), b"");
        }
        assert_eq!(Usage::own().descriptors(), descriptors);
    });
}

fn two_hundred_senders_share_four_read_buffers(engine: EngineKind) {
    let options = EngineOptions::new().read_buffers(4, 16 * KIB);
    let mut rig = Rig::new(on(engine).engine_options(options));
    let mut senders: Vec<_> = (0..200).map(|seed| (rig.accept(), Pattern::new(seed))).collect();
    let mut expected = ConnMap::default();
    senders.iter().for_each(|((_, conn), pattern)| _ = expected.insert(*conn, pattern.clone()));
    rig.on_data(move |_, conn, input| expected.get_mut(conn).unwrap().check(input.consume_all()));
    let before = rig.lp.stats().turns;
    rig.serve(|| {
        for _ in 0..8 {
            for ((client, _), pattern) in &mut senders {
                client.send(pattern.next_bytes(64 * KIB));
            }
        }
    });
    rig.until(|rig| rig.lp.stats().bytes_read == 100 << 20);
    let stats = rig.lp.stats();
    assert!(stats.turns - before <= 2 * stats.reads, "it spun: {stats:?}");
    rig.assert_sleeps();
}

fn connect_and_reset_cycles_leak_nothing(engine: EngineKind) {
    struct Greeter;

    impl Handler for Greeter {
        fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
            cx.write(conn, "hello\n");
        }

        fn on_data(&mut self, _: &mut Cx, _: ConnId, _: &mut Input) {}
    }

    isolated(|| {
        let mut lp = on(engine).build().unwrap();
        let key = lp.add(Greeter);
        let (address, descriptors) =
            (lp.listen(key, ANY_PORT).unwrap(), Usage::own().descriptors());
        let mut cycle = |clients: u64| {
            let total = lp.stats().closed + clients;
            for number in 0..clients {
                let client = connect(&address);
                client.send("half a request");
                // The reset lands before the accept, before the greeting or after it.
                (0..number % 3).for_each(|_| _ = lp.turn(Some(ms(0))).unwrap());
                client.reset();
            }
            eventually("all have closed", || {
                (0..10).for_each(|_| _ = lp.turn(Some(ms(0))).unwrap());
                lp.stats().closed == total
            });
            assert_eq!((lp.stats().buffered, Usage::own().descriptors()), (0, descriptors));
            Usage::own().memory()
        };
        let (warm, after) = (cycle(5000), cycle(45_000));
        assert!(after < warm + 512 * KIB, "memory grew from {warm} to {after}");
    });
}

fn aborts_that_race_with_data_leak_nothing(engine: EngineKind) {
    isolated(|| {
        let options = EngineOptions::new().read_buffers(2, KIB);
        let mut rig = Rig::new(on(engine).engine_options(options));
        let (descriptors, address) = (Usage::own().descriptors(), rig.address.clone());
        let mut rng = fastrand::Rng::with_seed(5);
        rig.on_data(echo);
        rig.before_sleep(move |cx| {
            cx.connections().into_iter().filter(|_| rng.bool()).for_each(|conn| cx.abort(conn));
            Ok(())
        });
        rig.serve(|| {
            for _ in 0..2000 {
                // The abort may come before the connect returns.
                if let Ok(client) = std::net::TcpStream::connect(address.as_tcp().unwrap()) {
                    let _ = std::io::Write::write(&mut &client, &[0; 3 * KIB]);
                }
            }
        });
        rig.until(|rig| rig.lp.stats().closed == 2000);
        rig.expect_empty();
        assert_eq!(Usage::own().descriptors(), descriptors);
        rig.before_sleep(|_| Ok(()));
        rig.serve(|| echo_in_bulk(&connect(&address), 0, 100 * KIB));
    });
}
