//! Sleeping and waking.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::rig::{PATIENCE, Rig};

pub fn an_idle_wait_lasts_and_ends(rig: &mut Rig) {
    let (a, _) = rig.pair();
    rig.read(a, true);
    rig.engine.waker().wake();
    assert!(rig.idle() < 100, "the engine spins while idle");
}

pub fn a_wake_before_the_wait_is_kept(rig: &mut Rig) {
    let waker = rig.engine.waker();
    for _ in 0..10 {
        let start = rig.engine.now();
        waker.wake_by_ref();
        rig.turn(PATIENCE);
        assert!(rig.engine.now() - start < PATIENCE, "the wake-up was lost");
    }
}

/// A lost wake-up hangs this check: with a timeout, a simulated engine would not really sleep.
pub fn another_thread_can_end_the_wait(rig: &mut Rig) {
    for _ in 0..20 {
        let (waker, woken) = (rig.engine.waker(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                woken.store(true, SeqCst);
                waker.wake();
            });
            while !woken.load(SeqCst) {
                rig.engine.wait(None).unwrap();
                assert!(rig.engine.next_event().is_none());
            }
        });
    }
}
