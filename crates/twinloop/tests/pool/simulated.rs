//! Two loops that share a back end, through crashes and partitions in virtual time.

use std::time::Duration;

use twinloop::pool::{Backend, Lease, Pool, PoolOptions};
use twinloop::sim::{self, Faults, Sim};
use twinloop::{ConnId, ConnMap, Cx, Ending, Handler, Input, Limits};

const MAX: usize = 3;

struct Echo;

impl Handler for Echo {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        cx.write(conn, input.consume_all());
    }
}

/// Sends a number on each lease, and checks that it gets its own back.
struct Asker {
    pool: Pool,
    leases: ConnMap<(Lease, String)>,
    asked: usize,
    served: usize,
    failed: usize,
}

impl Asker {
    fn ask(&mut self, cx: &mut Cx) {
        self.asked += 1;
        let checkout = self.pool.checkout(cx, |this: &mut Self, cx, lease| {
            let Ok(lease) = lease else { return this.failed += 1 };
            let line = format!("{}\n", cx.random());
            cx.write(lease.conn(), &line);
            if cx.random().is_multiple_of(8) {
                this.failed += 1;
            } else {
                this.leases.insert(lease.conn(), (lease, line));
            }
        });
        checkout.detach();
    }
}

impl Handler for Asker {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        if let Some(reply) = input.take_until(b'\n')
            && let Some((lease, line)) = self.leases.remove(conn)
        {
            assert_eq!(reply, line.as_bytes());
            self.served += 1;
            lease.release(cx);
        }
    }

    fn on_close(&mut self, _: &mut Cx, conn: ConnId, _: &Ending) {
        self.failed += usize::from(self.leases.remove(conn).is_some());
    }
}

fn weather_a_storm(sim: &Sim) -> u64 {
    let second = Duration::from_secs(1);
    let db = sim.server("db:1", |_| Echo);
    let options = PoolOptions::new().min(1).max(MAX).idle_timeout(second).lifetime(20 * second);
    let backend = Backend::new("db:1", options.heartbeat(3 * second)).unwrap();
    let hosts = ["a", "b"].map(|name| {
        let (backend, limits) = (backend.clone(), Limits::new().idle_timeout(30 * second));
        let settings = move |builder: twinloop::Builder| builder.limits(limits.clone());
        sim.host_with(name, settings, move |lp| {
            let pool = backend.pool(lp, ());
            Ok(lp.add(Asker { pool, leases: ConnMap::new(), asked: 0, served: 0, failed: 0 }))
        })
    });
    let all_answered = || {
        let sockets: usize = hosts.iter().map(|host| host.stats().connections).sum();
        assert!(sockets <= MAX, "{sockets} connections");
        hosts.iter().all(|host| host.peek(|it| it.served + it.failed == it.asked))
    };

    sim.set_faults(Faults::hostile(sim.seed()));
    for _ in 0..100 {
        match sim.random(0..20) {
            0 if db.is_up() => db.crash(),
            1..4 if !db.is_up() => db.restart(),
            4 => sim.partition("a", "db"),
            5..8 => sim.heal("a", "db"),
            pick => (0..=pick % 3).for_each(|_| hosts[pick as usize % 2].with(Asker::ask)),
        }
        sim.run_for(Duration::from_millis(sim.random(0..10).pow(3)));
        all_answered();
    }
    sim.set_faults(Faults::lossless(sim.seed()));
    sim.heal("a", "db");
    db.restart();
    sim.run_until(all_answered);
    sim.run_for(120 * second);

    let served = || hosts.each_ref().map(|host| host.peek(|it| it.served));
    let before = served();
    hosts.iter().for_each(|host| (0..10).for_each(|_| host.with(Asker::ask)));
    sim.run_until(all_answered);
    assert!(served()[0] > before[0] && served()[1] > before[1], "{before:?} to {:?}", served());
    sim.run_for(120 * second);
    let stats = backend.stats();
    assert!(stats.iter().all(|it| it.leased + it.waiting == 0), "{stats:?}");
    hosts.iter().for_each(|host| host.shutdown().unwrap());
    sim.trace()
}

#[test]
fn every_checkout_is_answered_under_the_maximum_and_a_run_replays() {
    sim::check(30, |sim| assert_eq!(weather_a_storm(sim), weather_a_storm(&Sim::new(sim.seed()))));
}
