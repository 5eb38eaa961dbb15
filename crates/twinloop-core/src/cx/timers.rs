//! `Cx`: the program's timers.

use std::fmt;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use super::{Cx, Handler, Job, Repeated};
use crate::timer::{Time, TimerKey, Timers};

pub(crate) enum TimerCallback {
    Once(Job),
    Every(Rc<(Duration, Repeated)>),
}

/// A pending timer. Dropping it cancels the timer.
#[must_use = "dropping a timer cancels it; call `detach` to let it run"]
pub struct Timer {
    timers: Weak<Timers<TimerCallback>>,
    key: TimerKey,
}

impl Timer {
    /// Lets the timer run without a guard.
    pub fn detach(mut self) {
        self.timers = Weak::new();
    }

    /// Moves the timer to `delay` from now, with no allocation. A periodic one keeps its period from
    /// then on. Returns `false` if it has fired for the last time, or `cx` is another loop's.
    pub fn reset(&mut self, cx: &mut Cx, delay: Duration) -> bool {
        let time = cx.env.tick() + delay;
        self.move_to(cx, time)
    }

    /// Like [`reset`](Self::reset), to a time on the [loop's clock](Cx::now).
    #[inline]
    pub fn reset_at(&mut self, cx: &mut Cx, time: Instant) -> bool {
        self.move_to(cx, cx.env.clock.time_of(time))
    }

    /// Keeps the timer from firing until it is reset. It still keeps the loop running.
    #[inline]
    pub fn suspend(&mut self, cx: &mut Cx) -> bool {
        self.move_to(cx, Time::NEVER)
    }

    #[inline]
    fn move_to(&mut self, cx: &Cx, time: Time) -> bool {
        let is_own = self.timers.as_ptr() == Rc::as_ptr(&cx.timers);
        let moved = if is_own { cx.timers.reset(self.key, time) } else { None };
        self.key = moved.unwrap_or(self.key);
        moved.is_some()
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        if let Some(timers) = self.timers.upgrade() {
            timers.remove(self.key);
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}

/// Timers. They use a monotonic clock, never fire early, and keep the loop running. Each panics if
/// `H` is not the type of the current handler.
impl Cx {
    /// Calls `run` with the current handler once `delay` has passed.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use twinloop::*;
    /// # struct Greeter;
    /// impl Handler for Greeter {
    ///     fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
    ///         let greet = move |_: &mut Self, cx: &mut Cx| cx.put(conn, b"hello\n");
    ///         cx.after(Duration::from_secs(1), greet).detach();
    ///     }
    /// }
    /// ```
    #[inline]
    #[track_caller]
    pub fn after<H: Handler>(
        &mut self,
        delay: Duration,
        run: impl FnOnce(&mut H, &mut Cx) + 'static,
    ) -> Timer {
        let time = self.env.tick() + delay;
        self.once(time, run)
    }

    /// Calls `run` with the current handler at a time on the [loop's clock](Self::now).
    #[inline]
    #[track_caller]
    pub fn at<H: Handler>(
        &mut self,
        time: Instant,
        run: impl FnOnce(&mut H, &mut Cx) + 'static,
    ) -> Timer {
        self.once(self.env.clock.time_of(time), run)
    }

    /// Calls `run` with the current handler every `period`, without drift. Ticks that a slow turn
    /// has missed are skipped.
    #[track_caller]
    pub fn every<H: Handler>(
        &mut self,
        period: Duration,
        mut run: impl FnMut(&mut H, &mut Cx) + 'static,
    ) -> Timer {
        let (run, time) =
            (self.repeated(move |handler, cx, ()| run(handler, cx)), self.env.tick() + period);
        self.start_timer(time, TimerCallback::Every(Rc::new((period, run))))
    }

    #[inline]
    #[track_caller]
    fn once<H: Handler>(&self, time: Time, run: impl FnOnce(&mut H, &mut Cx) + 'static) -> Timer {
        self.start_timer(time, TimerCallback::Once(self.key().job(run)))
    }

    #[inline]
    fn start_timer(&self, time: Time, callback: TimerCallback) -> Timer {
        Timer { key: self.timers.insert(time, callback), timers: Rc::downgrade(&self.timers) }
    }
}
