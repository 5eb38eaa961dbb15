//! One turn of the loop, and its end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{io, mem};

use twinloop_engine::Close;

use crate::conn::State;
use crate::handler::{FIRST, HandlerId};
use crate::notice::Notice;
use crate::timer::Time;
use crate::{CloseReason, Error, Loop, Result};

/// The most timers, and the most connection deadlines, that one turn handles.
const TIMERS_PER_TURN: usize = 1024;

/// A before-sleep hook that takes this long is worth longer turns.
const SLOW_HOOK: Duration = Duration::from_micros(50);

impl Loop {
    /// Takes turns until the loop is stopped, or has no listener, connection, timer or
    /// [`LoopHandle`](crate::LoopHandle) left.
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
    /// A loop that merely ran out of work can be given more; one that stopped or failed is over.
    pub fn turn(&mut self, max_wait: Option<Duration>) -> Result<bool> {
        if self.cx.over {
            return Ok(false);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| self.take_turn(max_wait)));
        let outcome = outcome.unwrap_or_else(|payload| Err(Error::panicked(&*payload)));
        if outcome.is_err() || (matches!(outcome, Ok(false)) && self.cx.is_stopping()) {
            self.tear_down();
        }
        self.check_failure().and(outcome)
    }

    fn take_turn(&mut self, max_wait: Option<Duration>) -> Result<bool> {
        self.run_notices();
        self.check_failure()?;

        self.cx.seal_output();
        self.run_before_sleep()?;
        self.cx.send_sealed();
        self.trigger_past_barrier();
        if self.is_finished()? {
            return Ok(false);
        }

        let timeout = self.timeout(max_wait);
        self.cx.engine.wait(timeout)?;
        self.cx.tick();
        for id in self.handler_ids() {
            self.enter(id, |handler, cx| handler.after_sleep(cx));
        }

        let gather_until = self.cx.time + self.hook_time;
        // A hook that syncs a log costs the same for many replies as for few. So for up to as long
        // as it took, take in whatever else is ready.
        while self.run_events()? && self.hook_time >= SLOW_HOOK && self.cx.tick() < gather_until {
            self.cx.engine.wait(Some(Duration::ZERO))?;
        }
        self.cx.watch_blocked_sends();
        self.run_messages();
        self.run_timers();
        self.check_failure().map(|()| true)
    }

    fn run_before_sleep(&mut self) -> Result<()> {
        let start = (!self.cx.sealed.is_empty()).then(|| self.cx.tick());
        for id in self.handler_ids() {
            self.enter(id, |handler, cx| handler.before_sleep(cx)).map_err(Error::Barrier)?;
        }
        if let Some(start) = start {
            self.hook_time = self.cx.tick() - start;
        }
        self.check_failure()
    }

    /// Delivers the events of one wait, and tells whether there were any.
    fn run_events(&mut self) -> Result<bool> {
        let mut any = false;
        while let Some(event) = self.cx.engine.next_event() {
            any = true;
            self.note_work();
            self.on_event(event);
            self.check_failure()?;
        }
        Ok(any)
    }

    #[inline]
    pub(crate) fn note_work(&mut self) {
        self.spin.iter_mut().for_each(|spin| spin.on_work(self.cx.time));
    }

    fn handler_ids(&self) -> std::ops::Range<HandlerId> {
        FIRST..self.handlers.len() as HandlerId
    }

    fn check_failure(&mut self) -> Result<()> {
        match self.cx.failure {
            None => Ok(()),
            Some(_) => self.cx.failure.take().map_or(Ok(()), Err),
        }
    }

    /// Handles the notices that are queued now. Those that they cause wait for the next turn.
    fn run_notices(&mut self) {
        for _ in 0..self.cx.notices.len() {
            let Some(notice) = self.cx.notices.pop() else { break };
            self.on_notice(notice);
        }
    }

    fn run_timers(&mut self) {
        if self.next_deadline() == Time::NEVER {
            return;
        }
        let now = self.cx.tick();
        (0..TIMERS_PER_TURN).all(|_| self.run_timer(now));
        (0..TIMERS_PER_TURN).all(|_| self.cx.review_due(now));
        if self.cx.listeners.retry_at <= now {
            self.cx.resume_accepting();
        }
    }

    fn next_deadline(&mut self) -> Time {
        let timer = self.cx.next_timer().min(self.cx.buffers.large.expire(self.cx.time));
        let drain = self.cx.drain_until.unwrap_or(Time::NEVER);
        timer.min(self.cx.watches.next_deadline()).min(self.cx.listeners.retry_at).min(drain)
    }

    /// Whether there is work that needs no event.
    fn has_work(&self) -> bool {
        self.cx.notices.len() > 0
            || !self.cx.dirty.is_empty()
            || self.cx.inbox.mailbox.has_messages()
    }

    fn is_finished(&mut self) -> Result<bool> {
        let cx = &self.cx;
        if cx.listeners.has_unclaimed() {
            return Err(io::Error::other("the loop listens, but no handler was added").into());
        }
        let busy = cx.conns.foreground() > 0 || cx.jobs.running() || cx.dials.has_attempts();
        Ok(match cx.drain_until {
            Some(until) if until <= cx.time => true,
            _ if busy => false,
            Some(_) => {
                // The posts that were accepted still run.
                cx.inbox.mailbox.refuse_posts();
                !self.has_work()
            }
            // Handles first: what the last one posted is then sure to be seen.
            None => {
                !cx.inbox.has_handles()
                    && cx.listeners.is_empty()
                    && cx.watchers.is_empty()
                    && cx.timers.is_empty()
                    && !self.has_work()
            }
        })
    }

    fn timeout(&mut self, max_wait: Option<Duration>) -> Option<Duration> {
        // A send that does not come straight back needs its stall clock started.
        if !self.cx.sending.is_empty()
            || self.has_work()
            || self.spin.as_mut().is_some_and(|spin| spin.goes_on(self.cx.time))
        {
            return Some(Duration::ZERO);
        }
        match self.next_deadline() {
            Time::NEVER => max_wait,
            deadline => Some((deadline - self.cx.tick()).min(max_wait.unwrap_or(Duration::MAX))),
        }
    }

    pub(crate) fn begin_drain(&mut self) {
        if !self.cx.is_stopping() {
            tracing::debug!(loop_index = self.cx.index, "stopping");
            self.cx.drain_until = Some(self.cx.tick() + self.cx.config.drain_timeout);
            self.cx.close_listeners();
            for relayed in self.cx.conns.select(|conn| conn.is(State::RELAYED)) {
                self.cx.review(relayed.slot);
            }
            if self.cx.index == 0 {
                self.cx.group.broadcast(Self::begin_drain);
            }
            for id in self.handler_ids() {
                self.enter(id, |handler, cx| handler.on_shutdown(cx));
            }
        }
    }

    /// Stops, with the drain time over already.
    pub(crate) fn cut_drain(&mut self) {
        self.begin_drain();
        self.cx.drain_until = Some(self.cx.time);
    }

    /// Ends every connection, with its last callback. No hook runs, so nothing more is sent.
    pub(crate) fn tear_down(&mut self) {
        if mem::replace(&mut self.cx.over, true) {
            return;
        }
        self.cx.drain_until = Some(self.cx.tick());
        self.cx.close_listeners();
        self.cx.inbox.mailbox.close();
        self.cx.cancel_timers();
        for id in self.cx.conns.select(|conn| !conn.is(State::DEAD)) {
            // A reset tells the peer that it has not had everything.
            let ending = self.cx.conns[id.slot].state & (State::FIN_SENT | State::RESET_AFTER);
            let how = if ending == State::FIN_SENT { Close::Graceful } else { Close::Reset };
            self.cx.kill(id.slot, CloseReason::LoopStopped, how);
        }
        while !self.cx.conns.is_empty() || self.cx.dials.has_attempts() {
            while let Some(notice) = self.cx.notices.pop() {
                if let Notice::DialFailed(..) = notice {
                    self.on_notice(notice);
                }
            }
            if self.cx.engine.wait(Some(Duration::ZERO)).is_err() {
                break;
            }
            while let Some(event) = self.cx.engine.next_event() {
                self.on_event(event);
            }
        }
    }
}
