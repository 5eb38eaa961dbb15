#![cfg(feature = "pool")]

use twinloop::pool::{Backend, Lease, Pool, PoolOptions};
use twinloop::sim::{self, Faults, Host, Sim};
use twinloop::{ConnId, ConnMap, Cx, Ending, Handler, Input, Key, Timer};

use crate::{SECOND, echo};

const MAX: usize = 3;

/// Sends each number through the pool, and tries again until it has come back.
struct Asker {
    pool: Pool,
    asked: ConnMap<(Lease, u32, Timer)>,
    answered: Vec<u32>,
}

impl Asker {
    fn ask(&mut self, cx: &mut Cx, number: u32) {
        let checkout = self.pool.checkout(cx, move |this: &mut Self, cx, lease| match lease {
            Ok(lease) => {
                let conn = lease.conn();
                cx.write(conn, number.to_be_bytes());
                let timeout = cx.after(5 * SECOND, move |_: &mut Self, cx| cx.abort(conn));
                this.asked.insert(conn, (lease, number, timeout));
            }
            Err(_) => cx.after(SECOND, move |this: &mut Self, cx| this.ask(cx, number)).detach(),
        });
        checkout.detach();
    }
}

impl Handler for Asker {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        if let Some(reply) = input.take(4) {
            let (lease, number, _) = self.asked.remove(conn).unwrap();
            assert_eq!(reply, number.to_be_bytes(), "the reply is another borrower's");
            self.answered.push(number);
            lease.release(cx);
        }
    }

    fn on_close(&mut self, cx: &mut Cx, conn: ConnId, _: &Ending) {
        if let Some((_, number, _)) = self.asked.remove(conn) {
            self.ask(cx, number);
        }
    }
}

fn ask_all(sim: &Sim, count: u32) -> Host<Key<Asker>> {
    let setup = |lp: &mut twinloop::Loop| {
        let pool = Backend::new("echo:7", PoolOptions::new().max(MAX))?.pool(lp, ());
        Ok(lp.add(Asker { pool, asked: ConnMap::new(), answered: Vec::new() }))
    };
    let app = sim.host_with("app", |builder| builder, setup);
    app.with(|asker, cx| (0..count).for_each(|number| asker.ask(cx, number)));
    sim.run_until(|| {
        assert!(app.stats().connections <= MAX);
        app.peek(|asker| asker.answered.len() == count as usize)
    });
    app
}

#[test]
fn a_pool_reuses_its_connections() {
    sim::check(20, |sim| {
        sim.server("echo:7", echo);
        assert!(ask_all(sim, 30).stats().dialled <= MAX as u64);
    });
}

#[test]
fn a_pool_keeps_its_cap_and_recovers_through_every_fault() {
    let mut dialled = 0;
    sim::check(50, |sim| {
        sim.set_faults(Faults::hostile(sim.seed()));
        sim.server("echo:7", echo).crash_at_random(0.01);
        dialled += ask_all(sim, 30).stats().dialled;
    });
    assert!(dialled > 50 * MAX as u64, "the faults broke too few connections");
}
