//! The program's timers.

mod queue;
mod task;

use std::cell::RefCell;
use std::ops::{Add, Sub};
use std::rc::{Rc, Weak};
use std::time::Duration;
use std::{fmt, mem};

pub(crate) use self::queue::{TimerKey, TimerQueue};
use self::task::{Husk, Task};
use crate::{Cx, Handler, Loop};

/// Stands for any longer time, which could overflow an `Instant`.
#[cfg(any(feature = "pool", feature = "task"))]
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Nanoseconds since the loop was made. Sums saturate at `NEVER`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(later.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Shared with the `Timer` guards.
#[derive(Default)]
pub(crate) struct Timers {
    /// A task is out while it runs, and is always dropped outside the borrow, as it may own a guard.
    queue: RefCell<TimerQueue<Option<Box<dyn Task>>>>,
    /// Each new one-shot timer takes one, so there are never more than there have been timers at once.
    husks: RefCell<Vec<Husk>>,
}

impl Timers {
    pub fn is_empty(&self) -> bool {
        self.queue.borrow().is_empty()
    }
}

/// Reading the clock costs more than the rest of setting a timer. So once a turn has set this many,
/// each further group of this size shares one reading, taken after them: none fires early.
const TIMERS_PER_READING: usize = 64;

#[derive(Default)]
pub(crate) struct Unscheduled {
    delays: Vec<(TimerKey, Duration)>,
    set_this_turn: usize,
}

/// A pending timer. Dropping it cancels the timer.
#[must_use = "dropping a timer cancels it; call `detach` to let it run"]
pub struct Timer {
    timers: Weak<Timers>,
    key: TimerKey,
}

impl Timer {
    /// Lets the timer run without a guard.
    pub fn detach(mut self) {
        self.timers = Weak::new();
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        let Some(timers) = self.timers.upgrade() else { return };
        let task = timers.queue.borrow_mut().remove(self.key);
        if let Some(husk) = task.flatten().and_then(Task::cancel) {
            timers.husks.borrow_mut().push(husk);
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}

/// Timers. They use a monotonic clock, never fire early, and keep the loop running.
impl Cx {
    /// Calls `run` with the current handler once `delay` has passed.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use twinloop::*;
    /// # struct Greeter;
    /// impl Handler for Greeter {
    ///     fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
    ///         let greet = move |_: &mut Self, cx: &mut Cx| _ = cx.write(conn, b"hello\n");
    ///         cx.after(Duration::from_secs(1), greet).detach();
    ///     }
    /// }
    /// ```
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn after<H: Handler>(
        &mut self,
        delay: Duration,
        run: impl FnOnce(&mut H, &mut Cx) + 'static,
    ) -> Timer {
        let husk = self.timers.husks.borrow_mut().pop();
        self.start_timer(delay, task::once(self.key(), run, husk))
    }

    /// Calls `run` with the current handler every `period`, without drift. Ticks that a slow turn
    /// has missed are skipped.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn every<H: Handler>(
        &mut self,
        period: Duration,
        run: impl FnMut(&mut H, &mut Cx) + 'static,
    ) -> Timer {
        self.start_timer(period, task::every(self.key(), (Time(0) + period).0.max(1), run))
    }

    #[inline]
    fn start_timer(&mut self, delay: Duration, task: Box<dyn Task>) -> Timer {
        let key = self.timers.queue.borrow_mut().add(Some(task));
        let Unscheduled { delays, set_this_turn } = &mut self.unscheduled;
        delays.push((key, delay));
        *set_this_turn += 1;
        if *set_this_turn <= TIMERS_PER_READING || delays.len() == TIMERS_PER_READING {
            self.schedule_timers();
        }
        Timer { key, timers: Rc::downgrade(&self.timers) }
    }

    fn schedule_timers(&mut self) {
        if !self.unscheduled.delays.is_empty() {
            let (now, mut timers) = (self.tick(), self.timers.queue.borrow_mut());
            self.unscheduled
                .delays
                .drain(..)
                .for_each(|(key, delay)| timers.schedule(key, now + delay));
        }
    }

    /// When the program's next timer is due.
    pub(crate) fn next_timer(&mut self) -> Time {
        self.schedule_timers();
        self.unscheduled.set_this_turn = 0;
        self.timers.queue.borrow_mut().next_deadline()
    }

    pub(crate) fn cancel_timers(&mut self) {
        let _tasks = mem::take(&mut *self.timers.queue.borrow_mut());
    }
}

impl Loop {
    /// Runs the earliest timer that is due at `now`, and tells whether there was one.
    pub(crate) fn run_timer(&mut self, now: Time) -> bool {
        let mut timers = self.cx.timers.queue.borrow_mut();
        let Some((due, key)) = timers.pop_due(now) else { return false };
        let task = timers.get_mut(key).and_then(Option::take);
        drop(timers);
        match task.and_then(|task| task.run(self)) {
            Some((task, period)) => {
                let missed = self.cx.tick().0.saturating_sub(due.0) / period;
                let next = Time(due.0.saturating_add(period.saturating_mul(missed + 1)));
                let mut timers = self.cx.timers.queue.borrow_mut();
                if let Some(place) = timers.get_mut(key) {
                    *place = Some(task);
                    timers.schedule(key, next);
                }
            }
            None => _ = self.cx.timers.queue.borrow_mut().remove(key),
        }
        true
    }
}
