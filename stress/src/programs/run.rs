//! Playing a program on the simulator, or on one real loop that stands for all its hosts.

use std::cell::Cell;
use std::time::{Duration, Instant};

use twinloop::sim::{Faults, Sim};
use twinloop::{BoxError, Builder, EngineKind, Error, Loop, Stats};
use twinloop_testkit::PATIENCE;

use super::actor::{Actor, later};
use super::program::{HOSTS, Mishap, Program};
use super::proxy::Proxy;
use super::stage::{Report, Shared, Stage};

/// Gives a loop one host's handlers and listeners, and starts its dials.
fn install(lp: &mut Loop, stage: &Shared, host: usize) -> Result<(), BoxError> {
    let actors = [0, 1].map(|index| lp.add(Actor { stage: stage.clone(), host, index }));
    let state = &mut *stage.borrow_mut();
    let any_port = (state.names[host], 0);
    state.actors[host] = actors.into();
    for id in state.sides_on(host) {
        if id % 2 == 1 {
            state.servers.insert(id / 2, lp.listen(actors[0], any_port)?);
        } else {
            // Spread out, so that later sessions reuse the slots of earlier ones.
            let start = Duration::from_millis((id * id) as u64 * (state.program.seed % 3));
            lp.with(actors[0], |_, cx| later(cx, start, move |stage, cx| stage.dial(cx, id)));
        }
    }
    for (session, relay) in state.program.relays.iter().enumerate() {
        if let Some(relay) = relay.filter(|relay| relay.host == host) {
            let proxy = lp.add(Proxy { stage: stage.clone(), session, delay: relay.delay });
            state.proxies.insert(session, lp.listen(proxy, any_port)?);
        }
    }
    Ok(())
}

fn check_at_rest(stats: Stats) {
    assert_eq!((stats.connections, stats.buffered), (0, 0), "broken promise: nothing is left over");
}

/// Returns the hash of the run's events too.
pub fn simulated(program: &Program) -> (u64, Report) {
    const NAMES: [&str; HOSTS] = ["alpha", "beta", "gamma"];

    let (sim, stage) = (Sim::new(program.seed), Stage::new(program, NAMES));
    if program.hostile {
        sim.set_faults(Faults::hostile(program.seed));
    }
    let hosts = [0, 1, 2].map(|host| {
        let (program, stage) = (program.clone(), Cell::new(Some(stage.clone())));
        // A host that restarts comes back empty.
        let setup = move |lp: &mut Loop| stage.take().map_or(Ok(()), |s| install(lp, &s, host));
        sim.host_with(NAMES[host], move |builder| program.settings(builder), setup)
    });
    match program.mishap {
        None => {}
        Some(Mishap::Crash(at)) => {
            sim.run_for(at);
            hosts[0].crash();
            sim.run_for(at * 1000);
            hosts[0].restart();
        }
        Some(Mishap::Stop(at)) => {
            sim.run_for(at);
            hosts[0].shutdown().unwrap();
        }
        Some(Mishap::HookFails(at)) => {
            sim.run_for(at);
            hosts[0].with_loop(|_, _| stage.borrow_mut().hook_fails = true);
            assert!(matches!(hosts[0].join(), Err(Error::Barrier(_))));
        }
    }
    sim.run();

    let report = stage.borrow().verdict();
    let mut listeners = 0;
    for host in &hosts {
        let stats = host.stats();
        check_at_rest(stats);
        let most_turns = 2000 + 20 * (stats.reads + stats.sends);
        let spun = stats.turns > most_turns && !program.has_idle_timeout;
        assert!(!spun, "broken promise: the loop does not spin\n{stats:?}");
        listeners += host.with_loop(|lp, _| lp.addresses().len());
    }
    assert_eq!(sim.descriptors(), listeners, "broken promise: every socket is closed");
    (sim.trace(), report)
}

/// A hostile program keeps its tight limits here, but meets no faults and no mishap.
pub fn real(program: &Program, engine: EngineKind) -> Report {
    // A connection may rightly last until it stalls, which has to be within our patience.
    let stall_timeout = program.stall_timeout.min(PATIENCE / 6);
    let program = Program { mishap: None, stall_timeout, ..program.clone() };
    let stage = Stage::new(&program, ["127.0.0.1"; HOSTS]);
    let mut lp = program.settings(Builder::new().engine(engine)).build().unwrap();
    (0..HOSTS).for_each(|host| install(&mut lp, &stage, host).unwrap());
    let start = Instant::now();
    let is_busy = |lp: &Loop| lp.stats().connections > 0 || stage.borrow().unsettled().is_some();
    while is_busy(&lp) && start.elapsed() < PATIENCE {
        // The last step may come before the wait, and no event after it.
        lp.turn(Some(Duration::from_millis(10))).unwrap();
    }
    let report = stage.borrow().verdict();
    check_at_rest(lp.stats());
    report
}
