//! One-shot and periodic timers.

use std::cell::RefCell;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use crate::support::*;

on_each_engine!(
    timers_fire_in_order_never_early_and_keep_the_loop_running,
    a_dropped_timer_never_fires,
    a_timer_can_cancel_itself_and_one_that_is_due,
    a_timer_started_by_the_hook_shortens_the_wait,
    the_longest_delay_is_no_error,
    many_timers_each_fire_once,
    a_periodic_timer_neither_drifts_nor_bursts,
);

/// A loop that only its timers keep running.
fn run_timers(engine: EngineKind, start: impl FnOnce(&mut Cx)) -> Vec<usize> {
    let mut lp = on(engine).build().unwrap();
    let key = lp.add(Probe::default());
    lp.with(key, |_, cx| start(cx));
    lp.run().unwrap();
    lp.handler(key).notes.clone()
}

fn note(number: usize) -> impl FnMut(&mut Probe, &mut Cx) {
    move |probe, _| probe.notes.push(number)
}

fn timers_fire_in_order_never_early_and_keep_the_loop_running(engine: EngineKind) {
    let fired = run_timers(engine, |cx| {
        for number in 0..50 {
            let (start, delay) = (Instant::now(), Duration::from_micros(333) * (number as u32 / 2));
            let fire = move |probe: &mut Probe, _: &mut Cx| {
                assert!(start.elapsed() >= delay);
                probe.notes.push(number);
            };
            cx.after(delay, fire).detach();
        }
    });
    assert!(fired.into_iter().eq(0..50));
}

fn a_dropped_timer_never_fires(engine: EngineKind) {
    let fired = run_timers(engine, |cx| {
        drop([cx.after(ms(1), note(1)), cx.every(ms(1), note(2)), cx.after(PATIENCE, note(3))]);
        cx.after(ms(10), note(4)).detach();
    });
    assert_eq!(fired, [4]);
}

fn a_timer_can_cancel_itself_and_one_that_is_due(engine: EngineKind) {
    let fired = run_timers(engine, |cx| {
        let guards = Rc::new(RefCell::new(Vec::new()));
        let own = guards.clone();
        let first = cx.every(ms(1), move |probe: &mut Probe, _| {
            probe.notes.push(1);
            own.borrow_mut().clear();
        });
        guards.borrow_mut().extend([first, cx.after(ms(1), note(2))]);
        thread::sleep(ms(5));
    });
    assert_eq!(fired, [1]);
}

fn a_timer_started_by_the_hook_shortens_the_wait(engine: EngineKind) {
    let (mut rig, mut timer) = (Rig::new(on(engine)), None);
    rig.before_sleep(move |cx| Ok(_ = timer.get_or_insert_with(|| cx.after(ms(1), note(1)))));
    rig.until(|rig| rig.probe().notes == [1]);
}

fn the_longest_delay_is_no_error(engine: EngineKind) {
    let never = Duration::MAX;
    let limits = Limits::new().idle_timeout(never).stall_timeout(never).linger(never);
    let mut rig = Rig::new(on(engine).limits(limits).drain_timeout(never));
    let _timers = rig.cx(|cx| [cx.after(never, note(1)), cx.every(never / 2, note(2))]);
    rig.on_data(echo);
    let (client, _) = rig.accept();
    rig.serve(|| ping(&client));
    rig.assert_sleeps();
    rig.lp.control().stop();
    assert_eq!(rig.serve(move || client.receive_to_end()), b"");
    rig.lp.run().unwrap();
    assert_eq!(rig.probe().notes, []);
}

fn many_timers_each_fire_once(engine: EngineKind) {
    let mut fired = run_timers(engine, |cx| {
        let mut rng = fastrand::Rng::with_seed(1);
        for number in 0..100_000 {
            let timer = cx.after(ms(rng.u64(..20)), note(number));
            if number % 10 == 0 {
                timer.detach();
            }
        }
    });
    fired.sort();
    assert!(fired.into_iter().eq((0..100_000).step_by(10)));
}

fn a_periodic_timer_neither_drifts_nor_bursts(engine: EngineKind) {
    const PERIOD: Duration = ms(40);

    let (mut rig, ticks) = (Rig::new(on(engine)), Rc::new(RefCell::new(Vec::new())));
    let (log, start) = (ticks.clone(), Instant::now());
    let tick = move |_: &mut Probe, _: &mut Cx| {
        let began = start.elapsed();
        thread::sleep(if log.borrow().is_empty() { PERIOD * 7 / 2 } else { PERIOD / 4 });
        log.borrow_mut().push((began, start.elapsed()));
    };
    let _timer = rig.cx(|cx| cx.every(PERIOD, tick));
    let slack = start.elapsed();
    // Load can make any tick late, but only a timer that keeps its grid is on it time after time.
    let on_grid = |(began, _): &(Duration, _)| began.as_millis() % 40 < 8 + slack.as_millis();
    rig.until(|_| ticks.borrow().windows(4).any(|run| run.iter().all(on_grid)));
    for pair in ticks.borrow().windows(2) {
        let period = |time: Duration| time.as_nanos() / PERIOD.as_nanos();
        assert!(period(pair[1].0) > period(pair[0].1 - slack), "a missed tick was made up");
    }
}

#[cfg(feature = "signal")]
on_each_engine!(signals_neither_hurry_nor_restart_a_timer);

#[cfg(feature = "signal")]
fn signals_neither_hurry_nor_restart_a_timer(engine: EngineKind) {
    use std::cell::Cell;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use rustix::process::{Pid, Signal, kill_process};

    isolated(|| {
        signal_hook::flag::register(libc::SIGUSR1, Arc::new(AtomicBool::new(false))).unwrap();
        let (mut rig, waited) = (Rig::new(on(engine)), Rc::new(Cell::new(None)));
        // Linux offers a signal first to the thread whose id it was sent to.
        let (loop_thread, done): (Pid, _) = (rustix::thread::gettid(), AtomicBool::new(false));
        thread::scope(|scope| {
            // A wait that each signal restarted would never end, as they go on until it has.
            scope.spawn(|| {
                let start = Instant::now();
                while !done.load(SeqCst) && start.elapsed() < PATIENCE {
                    kill_process(loop_thread, Signal::USR1).unwrap();
                    thread::sleep(ms(1));
                }
            });
            let (start, log) = (Instant::now(), waited.clone());
            let fire = move |_: &mut Probe, _: &mut Cx| log.set(Some(start.elapsed()));
            let _timer = rig.cx(|cx| cx.after(ms(100), fire));
            rig.until(|_| waited.get().is_some());
            done.store(true, SeqCst);
        });
        assert!(waited.get().unwrap() >= ms(100));
    });
}
