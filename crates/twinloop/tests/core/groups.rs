//! Several loops on several threads.

use std::collections::BTreeSet;
use std::sync::mpsc;

use rustix::thread::sched_getaffinity;

use crate::support::*;

on_each_engine!(
    clients_are_dealt_out_in_turn,
    reuse_port_spreads_clients_over_one_address,
    a_unix_listener_is_dealt_out_even_with_reuse_port,
    pinned_loops_take_one_core_each_and_workers_take_all,
    a_group_runs_in_the_foreground_until_any_loop_stops_it,
    a_group_runs_beside_a_tokio_program,
    a_loop_that_fails_to_start_stops_the_group,
    a_loop_that_dies_stops_the_group,
    a_listener_serves_only_the_loops_that_have_it,
    loops_share_a_listener_that_the_first_loop_lacks,
    every_loops_listeners_are_reported,
    an_impossible_number_of_threads_is_refused,
);

/// Answers `?` with its loop's index, and obeys `s` (stop) and `d` (die).
struct Member;

impl Handler for Member {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        match input.consume_all() {
            b"s" => cx.stop(),
            b"d" => cx.defer(cx.key(), |_: &mut Self, _| panic!("on purpose")),
            _ => _ = cx.write(conn, [cx.loop_index() as u8]),
        }
    }
}

fn join(address: &Address) -> (Stream, u8) {
    let client = connect(address);
    client.send("?");
    let index = client.receive(1)[0];
    (client, index)
}

/// The loops that serve the next clients.
fn hosts(address: &Address, clients: usize) -> Vec<u8> {
    (0..clients).map(|_| join(address).1).collect()
}

fn clients_are_dealt_out_in_turn(engine: EngineKind) {
    let group = on(engine).threads(3).listen(ANY_PORT).spawn(|_| Member).unwrap();
    assert_eq!(hosts(&group.addresses()[0], 7), [0, 1, 2, 0, 1, 2, 0]);
    group.shutdown().unwrap();
}

fn reuse_port_spreads_clients_over_one_address(engine: EngineKind) {
    let builder = on(engine).threads(3).spread(Spread::ReusePort);
    let group = builder.listen(ANY_PORT).spawn(|_| Member).unwrap();
    assert_eq!(BTreeSet::from_iter(hosts(&group.addresses()[0], 100)), [0, 1, 2].into());
    group.shutdown().unwrap();
}

fn a_unix_listener_is_dealt_out_even_with_reuse_port(engine: EngineKind) {
    let directory = tempfile::tempdir().unwrap();
    let address = Address::Unix(directory.path().join("socket"));
    let builder = on(engine).threads(2).spread(Spread::ReusePort).listen(&address);
    let group = builder.spawn(|_| Member).unwrap();
    assert_eq!(hosts(&address, 4), [0, 1, 0, 1]);
    group.shutdown().unwrap();
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

fn pinned_loops_take_one_core_each_and_workers_take_all(engine: EngineKind) {
    fn cores() -> Vec<usize> {
        let set = sched_getaffinity(None).unwrap();
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|core| set.is_set(*core)).collect()
    }

    let (allowed, (report, reports)) = (cores(), mpsc::channel());
    let run = on(engine).threads(3).pin_cores(true).run(move |cx| {
        let report = report.clone();
        let done = move |_: &mut Echo, cx: &mut Cx, workers: Result<_>| {
            report.send((cx.loop_index(), cores(), workers.unwrap())).unwrap();
        };
        cx.spawn_blocking(cores, done).unwrap();
        Echo
    });
    run.unwrap();
    let expected = (0..3).map(|index| (index, vec![allowed[index % allowed.len()]], cores()));
    assert_eq!(BTreeSet::from_iter(reports), expected.collect());
    assert_eq!(cores(), allowed, "the caller's thread stayed pinned");
}

fn a_group_runs_in_the_foreground_until_any_loop_stops_it(engine: EngineKind) {
    let (report, ready) = mpsc::channel();
    let builder = on(engine).threads(2).listen(ANY_PORT);
    let builder = builder.on_listening(move |address, _| report.send(address.clone()).unwrap());
    let server = std::thread::spawn(move || builder.run(|_| Member));
    let address = ready.recv_timeout(PATIENCE).unwrap();
    let clients = [join(&address).0, join(&address).0];
    clients[1].send("s");
    clients.into_iter().for_each(|client| assert_eq!(client.receive_to_end(), b""));
    in_time(|| server.join().unwrap()).unwrap();
}

fn a_group_runs_beside_a_tokio_program(engine: EngineKind) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let (group, address) = echo_server(on(engine).threads(2));
        let client = tokio::task::spawn_blocking(move || served(&address)).await.unwrap();
        let control = group.control().clone();
        let finished = tokio::spawn(group.finished());
        assert_eq!(control.connections().await.unwrap().len(), 1);
        drop(client);
        control.stop();
        finished.await.unwrap().unwrap();
    });
}

fn a_loop_that_fails_to_start_stops_the_group(engine: EngineKind) {
    let directory = tempfile::tempdir().unwrap();
    let address = Address::Unix(directory.path().join("socket"));
    for (failing, panics) in [(0, false), (2, false), (0, true), (1, true)] {
        let started = on(engine).threads(3).listen(&address).spawn_with(move |lp| {
            lp.add(Member);
            match lp.index() == failing {
                true if panics => panic!("no config"),
                true => Err("no config".into()),
                false => Ok(()),
            }
        });
        assert!(started.unwrap_err().to_string().contains("no config"));
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }
}

fn a_loop_that_dies_stops_the_group(engine: EngineKind) {
    for dying in [0, 2] {
        let group = on(engine).threads(3).listen(ANY_PORT).spawn(|_| Member).unwrap();
        let clients = [(); 3].map(|()| join(&group.addresses()[0]));
        clients[dying].0.send("d");
        for (client, index) in clients {
            match usize::from(index) == dying {
                true => client.expect_reset(),
                false => assert_eq!(client.receive_to_end(), b""),
            }
        }
        assert!(matches!(in_time(|| group.join()), Err(Error::Panicked(_))));
    }
}

/// Three loops, of which only `listeners` listen.
fn partly_listening(builder: Builder, address: &Address, listeners: [usize; 2]) -> Group {
    let address = address.clone();
    let group = builder.threads(3).spawn_with(move |lp| {
        let key = lp.add(Member);
        if listeners.contains(&lp.index()) {
            lp.listen(key, &address)?;
        }
        Ok(())
    });
    group.unwrap()
}

fn a_listener_serves_only_the_loops_that_have_it(engine: EngineKind) {
    let directory = tempfile::tempdir().unwrap();
    let address = Address::Unix(directory.path().join("socket"));
    let group = partly_listening(on(engine), &address, [0, 2]);
    assert_eq!(hosts(&address, 4), [0, 2, 0, 2]);
    in_time(|| group.shutdown()).unwrap();
}

fn loops_share_a_listener_that_the_first_loop_lacks(engine: EngineKind) {
    let directory = tempfile::tempdir().unwrap();
    let address = Address::Unix(directory.path().join("socket"));
    let group = partly_listening(on(engine), &address, [1, 2]);
    assert_eq!(BTreeSet::from_iter(hosts(&address, 4)), [1, 2].into());
    in_time(|| group.shutdown()).unwrap();
}

fn every_loops_listeners_are_reported(engine: EngineKind) {
    let (report, reported) = mpsc::channel();
    let builder = on(engine).threads(2).listen(ANY_PORT);
    let builder = builder.on_listening(move |address, _| report.send(address.clone()).unwrap());
    let _group = builder
        .spawn_with(|lp| {
            let key = lp.add(Member);
            Ok(_ = (lp.index() == 1).then(|| lp.listen(key, ANY_PORT)).transpose()?)
        })
        .unwrap();
    let found: Vec<_> = reported.try_iter().map(|address| hosts(&address, 2)).collect();
    assert_eq!(found, [[0, 1], [1, 1]]);
}

fn an_impossible_number_of_threads_is_refused(engine: EngineKind) {
    for threads in [0, usize::MAX] {
        let error = on(engine).threads(threads).run(|_| Member).unwrap_err().to_string();
        assert!(error.contains(&format!("{threads} threads")), "{error}");
    }
}
