use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use twinloop::sim::{self, Faults, Sim};
use twinloop::{ConnId, Cx, Handler, Input};

use crate::{Echo, SECOND, echo};

#[test]
fn a_seed_replays_and_seeds_differ() {
    let trace = |seed| {
        let sim = Sim::new(seed);
        sim.set_faults(Faults::hostile(seed));
        sim.server("echo:7", echo).crash_at_random(0.01);
        let clients = Vec::from_iter((0..5).filter_map(|_| sim.try_connect("echo:7").ok()));
        clients.iter().for_each(|client| _ = client.send([0; 3000]));
        sim.run();
        sim.trace()
    };
    let traces = Vec::from_iter((0..20).map(trace));
    assert_eq!(traces, Vec::from_iter((0..20).map(trace)));
    assert_eq!(BTreeSet::from_iter(traces).len(), 20);
}

#[test]
fn a_failure_prints_the_seed_and_the_variable_replays_it() {
    const NAME: &str = "harness::a_failure_prints_the_seed_and_the_variable_replays_it";
    if env::var_os("FAIL_ON_PURPOSE").is_some() {
        return sim::check(10, |sim| assert!(![7, 99].contains(&sim.seed())));
    }
    let run = |seed| {
        let mut test = Command::new(env::current_exe().unwrap());
        test.args([NAME, "--nocapture"]).env("FAIL_ON_PURPOSE", "1").env("TWINLOOP_SEED", seed);
        String::from_utf8(test.output().unwrap().stderr).unwrap()
    };
    assert!(run("").contains("TWINLOOP_SEED=7\n"));
    assert!(run("99").contains("TWINLOOP_SEED=99\n"));
    assert!(!run("6").contains("TWINLOOP_SEED"));
    assert!(run("six").contains("set it to the number"));
}

struct Asserts;

impl Handler for Asserts {
    fn on_data(&mut self, _: &mut Cx, _: ConnId, _: &mut Input) {
        panic!("the handler's own words");
    }
}

#[test]
#[should_panic(expected = "host db failed: a callback panicked: the handler's own words")]
fn a_panic_in_a_handler_fails_the_test() {
    let sim = Sim::new(1);
    sim.server("db:1", |_| Asserts);
    sim.connect("db:1").send("x");
    sim.run();
}

#[test]
#[should_panic(expected = "nothing more can happen, and the test still waits for \"pong\"")]
fn a_deadlock_fails_the_test() {
    let sim = Sim::new(1);
    sim.server("echo:7", echo);
    sim.connect("echo:7").expect("pong");
}

#[test]
#[should_panic(expected = "expected \"pong\", got \"pi")]
fn a_wrong_reply_fails_the_test() {
    let sim = Sim::new(1);
    sim.server("echo:7", echo);
    let client = sim.connect("echo:7");
    client.send("a\nping");
    assert_eq!(client.receive_until(b'\n'), b"a\n");
    client.expect("pong");
}

#[test]
#[should_panic(expected = "waited 60s in vain")]
fn a_wait_beside_a_repeating_timer_runs_out_of_patience() {
    let sim = Sim::new(1);
    sim.host("clock", echo).with(|_, cx| cx.every(SECOND, |_: &mut Echo, _| {}).detach());
    sim.set_patience(60 * SECOND);
    sim.run_until(|| false);
}
