use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread;

use twinloop::sim::{self, Faults, Sim};
use twinloop::{Builder, ConnId, Cx, Handler, Input};

use crate::{Echo, SECOND, echo};

#[test]
fn timers_run_in_virtual_time_and_an_idle_host_takes_no_turns() {
    let (sim, ticks) = (Sim::new(1), Rc::new(RefCell::new(Vec::new())));
    let seen = ticks.clone();
    let host = sim.host("clock", move |cx| {
        let (start, seen) = (cx.now(), seen.clone());
        let tick = move |_: &mut Echo, cx: &mut Cx| seen.borrow_mut().push(cx.now() - start);
        cx.every(86_400 * SECOND, tick).detach();
        Echo::default()
    });
    sim.run_for(3 * 86_400 * SECOND);
    assert_eq!(*ticks.borrow(), [1, 2, 3].map(|day| day * 86_400 * SECOND));
    assert!(host.stats().turns < 10);
}

/// Answers each byte from a worker, and notes the order in which the jobs ran.
struct Offloader(Arc<Mutex<Vec<u8>>>);

impl Handler for Offloader {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        for &byte in input.consume_all() {
            let order = self.0.clone();
            let reply = move |_: &mut Self, cx: &mut Cx, ()| _ = cx.write(conn, [byte]);
            cx.offload(conn, move || order.lock().unwrap().push(byte), reply).unwrap();
        }
    }
}

#[test]
fn jobs_end_out_of_order_and_are_answered_in_order() {
    let mut shuffled = false;
    sim::check(20, |sim| {
        let order = Arc::<Mutex<Vec<u8>>>::default();
        let shared = order.clone();
        sim.server("db:1", move |_| Offloader(shared.clone()));
        let client = sim.connect("db:1");
        client.send("abcdefgh");
        client.half_close();
        assert_eq!(client.receive_to_end(), b"abcdefgh");
        shuffled |= !order.lock().unwrap().is_sorted();
    });
    assert!(shuffled);
}

#[test]
fn a_post_wakes_only_its_own_host() {
    let sim = Sim::new(1);
    let (a, b) = (sim.server("a:1", echo), sim.server("b:1", echo));
    let handle = b.with_loop(|lp, key| lp.handle(*key));
    sim.run();
    let turns = a.stats().turns;
    thread::spawn(move || handle.post(|echo, _| echo.reads.push(7)).unwrap()).join().unwrap();
    sim.run();
    b.peek(|echo| assert_eq!(echo.reads, [7]));
    assert_eq!(a.stats().turns, turns);
}

#[test]
fn a_loop_that_never_sleeps_does_not_stop_the_clock() {
    let sim = Sim::new(1);
    let settings = |builder: Builder| builder.busy_poll(10 * SECOND).listen("0.0.0.0:7");
    let server = sim.host_with("echo", settings, |lp| Ok(lp.add_with(echo)));
    let client = sim.connect("echo:7");
    client.send("x");
    sim.run_until(|| server.with(|echo, _| !echo.reads.is_empty()));
    sim.run();
    assert!(sim.elapsed() >= 10 * SECOND);
}

#[test]
fn a_loop_runs_by_itself_on_a_standalone_engine() {
    let engine = twinloop::engine::sim::standalone(1, Faults::lossless(1));
    let mut lp = Builder::new().build_on(engine).unwrap();
    let key = lp.add_with(echo);
    let address = lp.listen(key, "127.0.0.1:0").unwrap();
    lp.with(key, |_, cx| {
        let conn = cx.dial(address);
        cx.write(conn, "hello");
        cx.close(conn);
        cx.after(1000 * SECOND, |_: &mut Echo, cx| cx.stop()).detach();
    });
    lp.run().unwrap();
    assert_eq!(lp.handler(key).reads.iter().sum::<usize>(), 5);
    assert_eq!(lp.handler(key).endings, ["closed by the peer", "closed"]);
}
