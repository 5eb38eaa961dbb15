//! One maximum for several loops.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use twinloop::pool::Backend;
use twinloop::{Builder, Cx, EngineKind, Handler};
use twinloop_testkit::{eventually, on_each_engine};

use crate::rig::{Borrower, Rig, patient};

on_each_engine!(
    the_minimum_is_divided_among_the_loops,
    an_idle_connection_makes_way_for_another_loop,
    a_busy_loop_does_not_starve_another,
    the_maximum_holds_while_loops_compete,
    another_loops_pool_is_refused,
);

fn the_minimum_is_divided_among_the_loops(engine: EngineKind) {
    let rig = Rig::start(engine, patient(9).min(5), 3, &[]);
    eventually("each loop has its part", || {
        let mut idle: Vec<_> = rig.backend.stats().iter().map(|stats| stats.idle).collect();
        idle.sort();
        idle == [1, 2, 2]
    });
}

fn an_idle_connection_makes_way_for_another_loop(engine: EngineKind) {
    let rig = Rig::start(engine, patient(1), 2, &[]);
    let (conn, server) = rig.fresh();
    rig.release(conn);
    rig.settles_at([1, 1, 0, 0]);
    let answer = rig.on(1, Borrower::ask);
    server.expect("bye\n");
    drop(server);
    answer.lease();
    rig.settles_at([0, 0, 0, 0]);
}

fn a_busy_loop_does_not_starve_another(engine: EngineKind) {
    let rig = Rig::start(engine, patient(1), 2, &[]);
    rig.on(0, |borrower, cx| (0..3).for_each(|_| borrower.churn(cx)));
    for _ in 0..2 {
        let before = rig.backend.stats()[0].lent;
        eventually("the first loop is busy", || rig.backend.stats()[0].lent > before + 10);
        let conn = rig.on(1, Borrower::ask).lease();
        rig.on(1, move |borrower, cx| borrower.release(cx, conn));
    }
}

fn the_maximum_holds_while_loops_compete(engine: EngineKind) {
    const MAX: usize = 3;
    let rig = Rig::start(engine, patient(MAX).min(2), 4, &[]);
    let (_server, held) = (rig.serve_quietly(), AtomicUsize::new(0));
    let compete = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..40 {
            let index = rng.usize(..4);
            if rng.u8(..4) == 0 {
                rig.on(index, |borrower, cx| (borrower.ask(cx), borrower.cancel_last()));
            }
            let (conn, fate) = (rig.on(index, Borrower::ask).lease(), rng.u8(..4));
            let stats = rig.backend.stats();
            assert!(stats.iter().map(|stats| stats.open).sum::<usize>() <= MAX, "{stats:?}");
            assert!(held.fetch_add(1, SeqCst) < MAX, "too many leases");
            rig.on(index, move |_, cx| assert!(cx.writable(conn)));
            held.fetch_sub(1, SeqCst);
            rig.on(index, move |borrower, cx| match fate {
                0 => borrower.abandon(conn),
                1 => cx.abort(conn),
                _ => borrower.release(cx, conn),
            });
        }
    };
    thread::scope(|scope| (0..6).for_each(|seed| _ = scope.spawn(move || compete(seed))));
    eventually("no lease or checkout is left", || {
        rig.backend.stats().iter().all(|it| it.open == it.idle && it.waiting == 0)
    });
}

fn another_loops_pool_is_refused(engine: EngineKind) {
    struct Asker;
    impl Handler for Asker {}

    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let backend = Backend::new(server.local_addr().unwrap(), patient(2)).unwrap();
    // The loops are set up alike, so each one's keys fit the other.
    let [(mut lp, asker, own), (_other, _, foreign)] = [(); 2].map(|()| {
        let mut lp = Builder::new().engine(engine).build().unwrap();
        let (pool, asker) = (backend.pool(&mut lp, ()), lp.add(Asker));
        (lp, asker, pool)
    });
    lp.with(asker, |_, cx| {
        assert!(own.try_checkout::<Asker>(cx).is_none());
        let calls: [&dyn Fn(&mut Cx); 2] = [&|cx| drop(foreign.try_checkout::<Asker>(cx)), &|cx| {
            drop(foreign.checkout(cx, |_: &mut Asker, _, _| {}));
        }];
        for call in calls {
            let panic = catch_unwind(AssertUnwindSafe(|| call(cx))).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&"the pool belongs to another loop"));
        }
    });
}
