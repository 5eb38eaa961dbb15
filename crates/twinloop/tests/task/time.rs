//! Sleeping, timeouts and intervals.

use std::cell::RefCell;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use twinloop::task::{self, MissedTickBehavior, Tasks};
use twinloop::{Builder, EngineKind};
use twinloop_testkit::on_each_engine;

use crate::{run, waits};

on_each_engine!(
    sleepers_wake_in_order_and_never_early,
    a_timeout_prefers_a_result_and_takes_any_duration,
    a_reset_moves_a_sleep_either_way,
    an_interval_keeps_its_phase_and_skips_missed_ticks,
    a_cancelled_sleep_does_not_keep_the_loop_running,
    a_timer_that_is_due_is_ready_at_its_first_poll,
    a_timeout_ends_a_loop_of_timers_that_are_due,
    an_interval_can_burst_or_delay_and_be_moved,
);

const MS: Duration = Duration::from_millis(1);

fn sleepers_wake_in_order_and_never_early(engine: EngineKind) {
    run(engine, async {
        let (start, order) = (task::now(), Rc::new(RefCell::new(Vec::new())));
        let sleepers = [30, 10, 40, 0, 20].map(|delay| {
            let order = order.clone();
            task::spawn(async move {
                task::sleep_until(start + delay * MS).await;
                assert!(start.elapsed() >= delay * MS);
                order.borrow_mut().push(delay);
            })
        });
        for sleeper in sleepers {
            sleeper.await?;
        }
        assert_eq!(*order.borrow(), [0, 10, 20, 30, 40]);
        Ok(())
    });
}

fn a_timeout_prefers_a_result_and_takes_any_duration(engine: EngineKind) {
    run(engine, async {
        assert_eq!(task::timeout(Duration::ZERO, async { 1 }).await, Ok(1));
        assert_eq!(task::timeout(Duration::MAX, task::sleep(MS)).await, Ok(()));
        let elapsed = task::timeout(MS, pending::<()>()).await.unwrap_err();
        assert_eq!(std::io::Error::from(elapsed).kind(), std::io::ErrorKind::TimedOut);
        Ok(())
    });
}

fn a_reset_moves_a_sleep_either_way(engine: EngineKind) {
    run(engine, async {
        let mut sleep = task::sleep(Duration::MAX);
        assert!(waits(&mut sleep));
        sleep.reset(task::now() + MS);
        (&mut sleep).await;

        sleep.reset(task::now() + MS);
        assert!(waits(&mut sleep));
        let later = task::now() + 20 * MS;
        sleep.reset(later);
        sleep.await;
        assert!(task::now() >= later);
        Ok(())
    });
}

fn an_interval_keeps_its_phase_and_skips_missed_ticks(engine: EngineKind) {
    run(engine, async {
        let mut interval = task::interval(2 * MS);
        let first = interval.tick().await;
        std::thread::sleep(20 * MS);
        let stall_ended = task::now();
        let (late, next) = (interval.tick().await, interval.tick().await);
        assert!(first < late && stall_ended < next && next <= task::now());
        assert_eq!((next - first).as_nanos() % (2 * MS).as_nanos(), 0);
        Ok(())
    });
}

fn a_cancelled_sleep_does_not_keep_the_loop_running(engine: EngineKind) {
    let mut lp = Builder::new().engine(engine).build().unwrap();
    let tasks = lp.add_with(Tasks::new);
    let body = async { task::timeout(Duration::MAX, task::yield_now()).await };
    let handle = lp.with(tasks, |tasks, cx| tasks.spawn(cx, body));
    assert!((0..10).any(|_| !lp.turn(Some(Duration::ZERO)).unwrap()));
    assert!(handle.is_finished());
}

fn a_timer_that_is_due_is_ready_at_its_first_poll(engine: EngineKind) {
    run(engine, async {
        let mut overdue = task::sleep(MS);
        std::thread::sleep(2 * MS);
        assert!(overdue.is_elapsed() && !waits(&mut overdue));
        assert!(!waits(task::interval(MS).tick()));
        assert!(!waits(task::timeout(Duration::ZERO, pending::<()>())));
        assert!(!waits(task::timeout_at(task::now(), pending::<()>())));

        let mut sleep = task::sleep(Duration::MAX);
        assert!(waits(&mut sleep));
        sleep.reset(task::now());
        sleep.reset(task::now());
        assert!(!waits(&mut sleep), "it was brought forward");
        sleep.reset(task::now() + 5 * MS);
        (&mut sleep).await;
        sleep.reset(task::now());
        assert!(!waits(&mut sleep), "it had ended before the reset");
        Ok(())
    });
}

fn a_timeout_ends_a_loop_of_timers_that_are_due(engine: EngineKind) {
    run(engine, async {
        let spin = async { while task::timeout(Duration::ZERO, pending::<()>()).await.is_err() {} };
        assert!(task::timeout(5 * MS, spin).await.is_err());
        Ok(())
    });
}

fn an_interval_can_burst_or_delay_and_be_moved(engine: EngineKind) {
    const HOUR: Duration = Duration::from_secs(3600);

    run(engine, async {
        let start = task::now();
        std::thread::sleep(20 * MS);
        let mut burst = task::interval_at(start, MS);
        burst.set_missed_tick_behavior(MissedTickBehavior::Burst);
        for missed in 0..10 {
            assert_eq!(burst.tick().await, start + missed * MS);
        }

        let (mut delay, now) = (task::interval_at(start, 15 * MS), task::now());
        delay.set_missed_tick_behavior(MissedTickBehavior::Delay);
        assert_eq!(delay.tick().await, start);
        assert!(delay.tick().await >= now + 15 * MS);

        delay.reset_after(HOUR);
        assert!(waits(delay.tick()));
        delay.reset_immediately();
        assert!(!waits(delay.tick()));
        delay.reset_at(start);
        assert_eq!(delay.tick().await, start);
        Ok(())
    });
}
