//! One turn of the loop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::Loop;
use super::gather::Gather;
use crate::buffers::Buffers;
use crate::cx::{Stage, TimerCallback};
use crate::error::{Error, Result};
use crate::remote::{self, Running};
use crate::thread::Standing;
use crate::timer::{Alarm, Entry, Time};
use crate::watch::Trigger;
use crate::watchdog::Doing;

/// The most timers and deadlines that one turn handles.
const TIMERS_PER_TURN: usize = 1024;

/// While the loop has work of its own, it asks the kernel for events no more often than this.
const POLL_INTERVAL: Duration = Duration::from_micros(10);

impl Loop {
    /// Takes turns until the loop is stopped, or has no work left, such as a listener, connection,
    /// timer, job, file operation, watch or [`LoopHandle`](crate::LoopHandle).
    ///
    /// # Errors
    ///
    /// If a before-sleep hook fails, code other than a connection's callback panics, or the engine
    /// breaks. Every connection has then been reset and has had its close callback.
    pub fn run(&mut self) -> Result<()> {
        while self.turn(None)? {}
        Ok(())
    }

    /// Takes one turn, waiting for events no longer than `max_wait`. Returns `false` where
    /// [`run`](Self::run) would return.
    ///
    /// A loop that only ran out of work can be given more and turned again, unless its group has
    /// other loops. A loop that stopped or failed cannot run again, and a failure stops its whole
    /// group.
    pub fn turn(&mut self, max_wait: Option<Duration>) -> Result<bool> {
        if self.cx.stage == Stage::Over {
            return Ok(false);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| self.take_turn(max_wait)));
        self.cx.watchdog.note(Doing::Nothing);
        let outcome = outcome.unwrap_or_else(|payload| Err(Error::panicked(&*payload)));
        if outcome.is_err() {
            self.cx.stop();
        }
        let can_resume = !self.cx.is_stopping() && self.cx.loop_count() == 1;
        if outcome.is_err() || (matches!(outcome, Ok(false)) && !can_resume) {
            self.tear_down();
        }
        let goes_on = outcome?;
        // A close callback may have failed the loop as it was torn down.
        self.check_failure().inspect_err(|_| self.cx.stop())?;
        Ok(goes_on)
    }

    fn take_turn(&mut self, max_wait: Option<Duration>) -> Result<bool> {
        let _running = Running::new(self.cx.turn());
        self.cx.watchdog.resume(self.cx.env.stats.turns);
        self.run_notices()?;
        self.cx.conns.finish_unused(&mut self.cx.env);

        self.cx.env.stats.turns += 1;
        let _running = Running::new(self.cx.turn());
        self.wake_threads();
        let cx = &mut self.cx;
        let has_output =
            cx.conns.seal() | cx.watches.seal() | cx.channels.seal() | cx.replies.seal();
        let gather = Gather::around(self, has_output, Self::run_before_sleep)?;
        self.cx.channels.send_sealed();
        self.cx.send_replies();
        remote::open_gates(self.cx.turn());
        if !self.cx.departures.is_empty() {
            self.run_departures()?;
            // The sends below may be all that one of them waits for.
            self.skips_sleep |= has_output;
        }
        self.cx.conns.send_sealed(&mut self.cx.env);
        while let Some(token) = self.cx.watches.next_past_barrier() {
            self.trigger(token, Trigger::Barrier);
        }
        self.cx.fetch_for_output();
        self.check_failure()?;
        if self.is_finished()? {
            return Ok(false);
        }

        self.wake_threads();
        let woke_at = self.wait(max_wait)?;
        self.handlers.noting(&mut self.cx, Doing::AfterSleep, |handlers, cx| {
            for id in handlers.ids() {
                handlers.enter(cx, id).after_sleep(cx);
            }
        });
        while self.run_events()? && gather.goes_on(&mut self.cx, woke_at) {
            self.cx.env.engine.wait(Some(Duration::ZERO))?;
        }
        self.cx.conns.note_blocked_sends(&mut self.cx.env);
        self.run_files()?;
        self.run_messages()?;
        self.run_timers(woke_at)?;
        Ok(true)
    }

    /// Starts the jobs and file operations that callbacks have queued, before anything that is slow.
    #[inline]
    fn wake_threads(&mut self) {
        self.cx.jobs.wake_workers();
        self.cx.files.wake_threads(&mut self.cx.env);
    }

    fn run_before_sleep(&mut self) -> Result<()> {
        let hooks = self.handlers.noting(&mut self.cx, Doing::BeforeSleep, |handlers, cx| {
            handlers.ids().try_for_each(|id| handlers.enter(cx, id).before_sleep(cx))
        });
        hooks.map_err(Error::Barrier)?;
        self.check_failure()
    }

    /// Waits for events, unless there is work that needs none. Returns the time afterwards.
    fn wait(&mut self, max_wait: Option<Duration>) -> Result<Time> {
        let env = &mut self.cx.env;
        if env.buffers.wants_trim() && self.trim_timer.is_none() {
            env.alarms.set(
                &mut self.trim_timer,
                env.now() + Buffers::TRIM_DELAY,
                Alarm::TrimMemory,
            );
        }
        let (now, has_work) = (env.now(), self.has_work());
        if has_work
            && max_wait.is_none()
            && let Some(now) = self.skip_wait()?
        {
            return Ok(now);
        }
        let is_busy = has_work
            || self.cx.conns.has_new_sends()
            || self.cx.conns.is_confirming()
            || self.spin.as_mut().is_some_and(|spin| spin.goes_on(now));
        let mut timeout = Some(Duration::ZERO);
        self.skips_sleep = false;
        if !is_busy && max_wait != timeout && self.cx.inbox.mailbox.prepare_to_sleep() {
            let now = self.cx.env.tick();
            self.end_turn_time(now);
            let until =
                self.cx.timers.next_deadline().min(max_wait.map_or(Time::NEVER, |most| now + most));
            self.cx.env.clock.sleep_until(until);
            timeout = (until != Time::NEVER).then(|| until - now);
        }
        self.cx.watchdog.note(Doing::Nothing);
        self.cx.env.engine.wait(timeout)?;
        self.cx.watchdog.resume(self.cx.env.stats.turns);
        let now = self.cx.env.tick();
        self.next_poll = now + POLL_INTERVAL;
        self.begin_turn_time(now);
        Ok(now)
    }

    /// Goes on with no system call if the last wait was a moment ago, and returns the time. Sends
    /// need one on some engines, and a timer must not fire before a look for the answer.
    #[inline]
    fn skip_wait(&mut self) -> Result<Option<Time>> {
        if self.cx.conns.has_new_sends() || self.cx.env.now() >= self.next_poll {
            return Ok(None);
        }
        let now = self.cx.env.tick();
        if now >= self.next_poll.min(self.cx.timers.next_deadline()) {
            return Ok(None);
        }
        self.skips_sleep = false;
        self.cx.env.engine.skip_wait()?;
        self.cx.watchdog.resume(self.cx.env.stats.turns);
        self.begin_turn_time(now);
        Ok(Some(now))
    }

    /// A wait that does not sleep counts as part of the turn, which saves a clock reading.
    #[inline]
    fn begin_turn_time(&mut self, now: Time) {
        if self.cx.env.measures_times {
            self.end_turn_time(now);
            self.turn_began = Some(now);
        }
    }

    #[inline]
    fn end_turn_time(&mut self, now: Time) {
        if let Some(began) = self.turn_began.take() {
            self.cx.env.stats.turn_time.record(now - began);
        }
    }

    /// Whether there is work that needs no event.
    pub(super) fn has_work(&self) -> bool {
        self.has_own_work() || self.cx.inbox.mailbox.has_messages()
    }

    pub(super) fn has_own_work(&self) -> bool {
        let cx = &self.cx;
        self.skips_sleep
            || cx.env.notices.len() > 0
            || cx.conns.wants_flush()
            || cx.departures.has_new()
            || cx.watches.wants_barrier()
            || cx.files.forbids_sleep()
            || cx.channels.has_unsent()
            || cx.replies.has_unsent()
            || remote::has_gates(cx.turn().0)
    }

    /// Notes that the wait is over because there is something to do. A simulated engine sleeps
    /// between turns, so the end of `wait` does not tell.
    #[inline]
    pub(super) fn note_work(&mut self) {
        if self.standing == Standing::Idle {
            self.report(Standing::Quiet);
        }
        self.cx.inbox.mailbox.note_awake();
        self.cx.env.clock.sleep_until(Time::default());
        if let Some(spin) = &mut self.spin {
            spin.on_work(self.cx.env.now());
        }
    }

    /// Delivers the events of one wait, and tells whether there were any.
    fn run_events(&mut self) -> Result<bool> {
        let mut any = false;
        while let Some(event) = self.cx.env.engine.next_event() {
            if !std::mem::replace(&mut any, true) {
                self.note_work();
            }
            self.on_event(event);
            self.check_failure()?;
        }
        Ok(any)
    }

    /// Delivers the outcomes of file operations.
    fn run_files(&mut self) -> Result<()> {
        if self.cx.files.collect(&mut self.cx.env) {
            self.note_work();
        }
        while let Some((done, outcome)) = self.cx.files.next_due(&mut self.cx.env) {
            self.handlers.noting(&mut self.cx, Doing::FileResult, |all, cx| done(all, cx, outcome));
            self.check_failure()?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_failure(&mut self) -> Result<()> {
        match self.cx.env.failure {
            None => Ok(()),
            Some(_) => self.cx.env.failure.take().map_or(Ok(()), Err),
        }
    }

    /// Handles the notices that are queued now. Those that they cause wait for the next turn.
    fn run_notices(&mut self) -> Result<()> {
        for _ in 0..self.cx.env.notices.len() {
            self.check_failure()?;
            let Some(notice) = self.cx.env.notices.pop() else { break };
            self.on_notice(notice);
        }
        self.check_failure()
    }

    /// Runs what was due when the wait ended. What has fallen due since waits until the loop has
    /// looked for input again, so that no timeout beats an answer that came in time.
    fn run_timers(&mut self, now: Time) -> Result<()> {
        self.cx.conns.confirm_sends(&mut self.cx.env);
        // A wait that has sends to report may not look for input, so after a stall it takes two.
        let (lost, turn) = (self.cx.env.clock.lost(), self.cx.env.stats.turns);
        let (lost_before, skipped_turn) = self.last_stall;
        self.last_stall.0 = lost;
        if lost != lost_before && skipped_turn + 1 != turn {
            self.last_stall.1 = turn;
            return Ok(());
        }
        // A stop waits for no timer, but it does for the work that one causes. So the group must not
        // end under a callback, and none runs once it has.
        let may_end = self.standing != Standing::Busy && self.cx.is_stopping();
        if may_end && self.cx.timers.next_deadline() <= now && self.report(Standing::Quiet) {
            return Ok(());
        }
        for _ in 0..TIMERS_PER_TURN {
            let copy = |callback: &TimerCallback| match callback {
                TimerCallback::Once(_) => None,
                TimerCallback::Every(periodic) => Some(TimerCallback::Every(periodic.clone())),
            };
            let Some((due, key, entry)) = self.cx.timers.pop_due(now, copy) else { break };
            match entry {
                Entry::Alarm(alarm) => self.on_alarm(alarm),
                Entry::Program(TimerCallback::Once(run)) => {
                    self.handlers.noting(&mut self.cx, Doing::Timer, |all, cx| run.call(all, cx))
                }
                Entry::Program(TimerCallback::Every(periodic)) => {
                    self.handlers.noting(&mut self.cx, Doing::Timer, |all, cx| {
                        periodic.1.borrow_mut()(all, cx, ())
                    });
                    self.cx.timers.repeat(key, due.next_period(periodic.0, self.cx.env.tick()));
                }
            }
            self.check_failure()?;
        }
        Ok(())
    }
}
