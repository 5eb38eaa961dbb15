//! A loop with nothing to do, and connections with nothing to say.

use std::time::Instant;

use crate::support::*;

on_each_engine!(
    an_idle_loop_never_wakes,
    a_sleeping_loop_is_not_in_iowait,
    busy_polling_spins_after_an_event_and_then_sleeps,
    busy_polling_rests_while_events_are_far_apart,
    a_silent_connection_is_closed_at_the_idle_timeout,
    traffic_either_way_puts_off_the_idle_timeout,
    a_connection_that_waits_for_the_loop_is_not_idle,
);

fn an_idle_loop_never_wakes(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    rig.on_data(echo);
    let [(talker, _), (leaver, gone)] = [rig.accept(), rig.accept()];
    rig.serve(|| (ping(&talker), echo_in_bulk(&leaver, 0, 4 * MIB)));
    rig.await_call(gone, Heard::Close);
    drop(rig.cx(|cx| cx.every(ms(1), |_: &mut Probe, _| {})));
    let _handle = rig.lp.handle(rig.key);
    rig.assert_sleeps();
    assert_eq!(rig.spend(ms(1100)), 1);
}

fn a_sleeping_loop_is_not_in_iowait(engine: EngineKind) {
    let read = |path| std::fs::read_to_string(path).unwrap();
    let release = read("/proc/sys/kernel/osrelease");
    let version: Vec<u32> = release.split('.').map_while(|part| part.parse().ok()).collect();
    if engine == EngineKind::Aio && version[..2] < [6, 15][..] {
        return eprintln!("this kernel cannot wait on a ring without iowait");
    }
    // The kernel counts such threads only for the whole machine, so use more than a disk explains.
    const LOOPS: usize = 32;
    let (_group, address) = echo_server(on(engine).threads(LOOPS));
    let _clients = [(); LOOPS].map(|()| served(&address));
    let blocked = || {
        std::thread::sleep(ms(10));
        let stat = read("/proc/stat");
        let count = stat.lines().find_map(|line| line.strip_prefix("procs_blocked "));
        count.unwrap().parse::<usize>().unwrap()
    };
    eventually("few threads are in iowait", || (0..5).all(|_| blocked() < LOOPS / 2));
}

fn busy_polling_spins_after_an_event_and_then_sleeps(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).busy_poll(2 * PATIENCE));
    rig.on_data(echo);
    let (client, _) = rig.accept();
    let start = Instant::now();
    (0..100).for_each(|_| assert!(rig.lp.turn(Some(PATIENCE / 50)).unwrap()));
    assert!(start.elapsed() < PATIENCE, "it slept");
    rig.serve(|| echo_in_bulk(&client, 0, MIB));

    let mut rig = Rig::new(on(engine).busy_poll(ms(20)));
    let _client = rig.accept();
    rig.assert_sleeps();
}

fn busy_polling_rests_while_events_are_far_apart(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).busy_poll(ms(20)));
    let (client, conn) = rig.accept();
    let turns_after_an_event = |total| {
        client.send("x");
        rig.await_read(conn, total);
        rig.spend(A_WHILE)
    };
    assert!((1..=8).map(turns_after_an_event).last() <= Some(2));
}

fn a_silent_connection_is_closed_at_the_idle_timeout(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).limits(Limits::new().idle_timeout(A_WHILE)));
    let (start, (client, conn)) = (Instant::now(), rig.accept());
    assert_eq!(rig.serve(move || client.receive_to_end()), b"");
    assert!(start.elapsed() >= A_WHILE);
    rig.expect_ending(conn, CloseReason::IdleTimeout);
}

fn traffic_either_way_puts_off_the_idle_timeout(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).limits(Limits::new().idle_timeout(ms(500))));
    let [(talker, heard), (_listener, told)] = [rig.accept(), rig.accept()];
    for _ in 0..40 {
        talker.send("x");
        rig.cx(|cx| cx.write(told, "x"));
        rig.spend(ms(20));
    }
    assert_eq!(rig.cx(|cx| cx.connections()), [heard, told]);
    assert_eq!(rig.serve(|| talker.receive_to_end()), b"");
}

fn a_connection_that_waits_for_the_loop_is_not_idle(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    let [(client, paused), (_second, held), (_third, backed_up)] = [(); 3].map(|()| rig.accept());
    let guards = rig.cx(|cx| {
        cx.write(backed_up, noise(4 * MIB));
        let guards = [cx.pause(paused), cx.hold(held)];
        for conn in cx.connections() {
            let limits = Limits::new().idle_timeout(ms(20)).backpressure(false);
            cx.conn(conn).unwrap().set_limits(limits);
        }
        guards
    });
    rig.spend(A_WHILE);
    assert_eq!(rig.cx(|cx| cx.connections()).len(), 3);
    drop(guards);
    assert_eq!(rig.serve(|| client.receive_to_end()), b"");
}
