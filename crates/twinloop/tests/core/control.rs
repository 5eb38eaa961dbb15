//! Operating a running group.

use std::sync::mpsc;

use crate::support::*;

on_each_engine!(
    connections_are_listed_and_closed_by_id_across_loops,
    each_loop_has_its_counters,
    the_limit_covers_the_group_and_can_change,
    an_exempt_listener_neither_counts_nor_is_refused,
    an_ended_group_answers_that_it_has_stopped,
);

fn connections_are_listed_and_closed_by_id_across_loops(engine: EngineKind) {
    let (group, address) = echo_server(on(engine).threads(3));
    let (control, clients) = (group.control(), [(); 3].map(|()| served(&address)));
    let listed = control.connections().wait().unwrap();
    assert_eq!(listed.len(), 3);
    for (index, (info, client)) in listed.iter().zip(&clients).enumerate() {
        assert_eq!((info.loop_index, info.bytes_read), (index, 5));
        assert_eq!(info.peer, Some(client.0.local_addr().unwrap().into()));
    }

    let typed = listed[1].id.to_string().parse().unwrap();
    assert!(control.close(typed).wait().unwrap() && control.abort(listed[2].id).wait().unwrap());
    assert_eq!(clients[1].receive_to_end(), b"");
    clients[2].expect_reset();
    assert!(!control.close(listed[2].id).wait().unwrap());
    ping(&clients[0]);
}

fn each_loop_has_its_counters(engine: EngineKind) {
    let (group, address) = echo_server(on(engine).threads(2));
    let [leaver, _second, _third] = [(); 3].map(|()| served(&address));
    drop(leaver);
    let counts = |s: &Stats| (s.accepted, s.closed, s.connections, s.bytes_read, s.bytes_written);
    eventually("the counters agree", || {
        let stats = group.control().stats().wait().unwrap();
        stats.iter().map(counts).eq([(2, 1, 1, 10, 10), (1, 0, 1, 5, 5)])
    });
}

fn assert_refused(address: &Address) {
    assert_eq!(connect(address).receive_to_end(), b"full");
}

fn the_limit_covers_the_group_and_can_change(engine: EngineKind) {
    for spread in [Spread::RoundRobin, Spread::ReusePort] {
        let builder = on(engine).threads(3).spread(spread).refusal_message("full");
        let (group, address) = echo_server(builder.max_connections(2));
        let mut clients = vec![served(&address), served(&address)];
        assert_refused(&address);
        group.control().set_max_connections(3);
        clients.push(served(&address));
        assert_refused(&address);

        group.control().set_max_connections(1);
        clients.iter().for_each(ping);
        for left in [1, 0] {
            assert_refused(&address);
            clients.truncate(left);
            let open = || group.control().connections().wait().unwrap().len();
            eventually("they have closed", || open() == left);
        }
        served(&address);
    }
}

fn an_exempt_listener_neither_counts_nor_is_refused(engine: EngineKind) {
    let builder = on(engine).threads(2).max_connections(1).refusal_message("full");
    let builder = builder.listen_with(ANY_PORT, ListenOptions::new().exempt_from_limit(true));
    let (report, bound) = mpsc::channel();
    let builder = builder.on_listening(move |address, _| report.send(address.clone()).unwrap());
    let (_group, admin) = echo_server(builder);
    let data = bound.try_iter().nth(1).unwrap();
    let _clients = [served(&admin), served(&data), served(&admin)];
    assert_refused(&data);
}

fn an_ended_group_answers_that_it_has_stopped(engine: EngineKind) {
    let (group, _) = echo_server(on(engine).threads(2));
    let control = group.control().clone();
    group.shutdown().unwrap();
    control.stop_now();
    assert!(matches!(in_time(move || control.stats().wait()), Err(Error::Stopped)));
}
