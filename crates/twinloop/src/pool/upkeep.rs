//! What the keeper does unasked: matching connections to checkouts, and keeping the deadlines.

use std::time::Instant;
use std::{io, mem};

use super::keeper::Keeper;
use super::local::{Member, Phase};
use super::quota::Report;
use super::{Exchange, PoolError, Protocol};
use crate::{ConnId, Cx, Error};

impl<P: Protocol> Keeper<P> {
    /// Runs before the loop sleeps, if anything has changed.
    pub fn balance(&mut self, cx: &mut Cx) {
        self.local.state.borrow_mut().checkouts.start_clocks(|| cx.now());
        self.close_abandoned(cx);
        self.shelve_fit(cx);
        self.lend(cx);
        if cx.is_stopping() {
            self.wind_down(cx);
        }

        let report = self.report(cx);
        let orders = self.local.backend.quota().settle(self.seat, report);
        self.local.state.borrow_mut().is_contested = orders.is_contested;
        for _ in 0..orders.give_up {
            self.give_up_one(cx);
        }
        for _ in 0..orders.dial {
            let backend = &self.local.backend;
            let conn = cx.dial_with(backend.endpoint(), backend.options().dial.clone());
            self.admit(cx, conn, Phase::Dialling);
        }

        let pool = self.local.state.borrow();
        if pool.members.is_empty() && pool.checkouts.is_empty() {
            self.alarm = None;
        }
        let options = self.local.backend.options();
        let timeout = pool.checkouts.since(0).map(|since| since + options.wait_timeout);
        let would_dial = timeout.is_some() || options.min > 0;
        drop(pool);
        self.wake_at(cx, timeout);
        self.wake_at(cx, self.backoff.until(cx.recent_now()).filter(|_| would_dial));
    }

    fn close_abandoned(&mut self, cx: &mut Cx) {
        let abandoned = mem::take(&mut self.local.state.borrow_mut().abandoned);
        for conn in abandoned {
            self.local.state.borrow_mut().stats.leased -= 1;
            if cx.transfer(conn, self.local.key) {
                self.admit(cx, conn, Phase::Closing);
                cx.close(conn);
            }
        }
    }

    /// By now the last borrower's guards are gone, and any input that it left is ahead of the next
    /// answer in the loop's queue, so that the keeper sees it first.
    fn shelve_fit(&mut self, cx: &mut Cx) {
        loop {
            let Some(conn) = self.local.state.borrow_mut().fit.pop() else { break };
            if self.phase(conn) != Some(Phase::Fit) {
                continue;
            }
            if cx.ready(conn) && cx.writable(conn) {
                self.enter(cx, conn, Phase::Idle, self.local.backend.options().heartbeat);
                let deadlines = self.limits_of(&self.local.state.borrow().members[conn]);
                for at in deadlines {
                    self.wake_at(cx, at);
                }
            } else {
                self.retire(cx, conn, Phase::Closing);
            }
        }
    }

    fn lend(&mut self, cx: &mut Cx) {
        let pool = self.local.state.borrow();
        let contested = pool.checkouts.since(0).filter(|_| !pool.idle.is_empty());
        drop(pool);
        if contested.is_some_and(|since| self.local.backend.quota().would_starve(self.seat, since))
        {
            self.give_up_one(cx);
        }
        let mut pool = self.local.state.borrow_mut();
        while !pool.checkouts.is_empty()
            && let Some(conn) = pool.reserve(cx)
        {
            pool.checkouts.answer_first(cx, Ok(conn));
        }
        pool.released_clean.clear();
    }

    fn give_up_one(&mut self, cx: &mut Cx) {
        let coldest = self.local.state.borrow().idle.first().copied();
        if let Some((_, conn)) = coldest {
            self.retire(cx, conn, Phase::Yielding);
        }
    }

    /// Checkouts are still served during a drain, but nothing is kept for later ones.
    fn wind_down(&mut self, cx: &mut Cx) {
        if !self.local.state.borrow().checkouts.is_empty() {
            return;
        }
        for conn in self.members() {
            match self.phase(conn) {
                Some(Phase::Dialling | Phase::In(Exchange::Handshake)) => {
                    self.enter(cx, conn, Phase::Closing, None);
                    cx.abort(conn);
                }
                Some(Phase::Idle | Phase::In(_)) => self.retire(cx, conn, Phase::Closing),
                _ => {}
            }
        }
    }

    fn report(&self, cx: &Cx) -> Report {
        let pool = self.local.state.borrow();
        let may_dial = match (self.backoff.until(cx.recent_now()), &self.backoff.error) {
            (Some(_), _) => 0,
            // One attempt at a time finds out whether the server is back.
            (None, Some(_)) => usize::from(pool.connecting == 0),
            (None, None) => usize::MAX,
        };
        Report {
            stats: pool.stats(),
            yielding: pool.yielding,
            wanted: pool.checkouts.len().saturating_sub(pool.coming).min(may_dial),
            since: pool.checkouts.since(pool.coming),
            may_top_up: if cx.is_stopping() { 0 } else { may_dial },
        }
    }

    fn members(&self) -> Vec<ConnId> {
        self.local.state.borrow().members.ids().collect()
    }

    /// When a member reaches its lifetime, and its idle timeout.
    fn limits_of(&self, member: &Member<P::State>) -> [Option<Instant>; 2] {
        let idle_timeout = self.local.backend.options().idle_timeout;
        [member.expires, idle_timeout.map(|timeout| member.used + timeout)]
    }

    /// Sees to it that the deadlines are looked at no later than `at`.
    pub fn wake_at(&mut self, cx: &mut Cx, at: Option<Instant>) {
        if let Some(at) = at
            && self.alarm.as_ref().is_none_or(|(set, _)| at < *set)
        {
            self.alarm = Some((at, cx.at(at, Self::on_alarm)));
        }
    }

    fn on_alarm(&mut self, cx: &mut Cx) {
        self.alarm = None;
        self.local.changed.set(true);
        for conn in self.members() {
            self.review(cx, conn);
        }

        let timeout = self.local.backend.options().wait_timeout;
        let error = self.why_none_came();
        let mut pool = self.local.state.borrow_mut();
        while pool.checkouts.since(0).is_some_and(|since| since + timeout <= cx.now()) {
            pool.checkouts.answer_first(cx, Err(error.clone()));
        }
    }

    fn why_none_came(&self) -> PoolError {
        let (pool, backend) = (self.local.state.borrow(), &self.local.backend);
        let (max, waited) = (backend.options().max, backend.options().wait_timeout);
        match pool.checkouts.since(0).and_then(|since| self.backoff.error_after(since)) {
            Some(error) => PoolError::Unavailable(error),
            None if pool.connecting == 0 => PoolError::Exhausted { max, waited },
            None => {
                let message = format!("timed out: not ready within {waited:?}");
                let cause = io::Error::new(io::ErrorKind::TimedOut, message);
                let endpoint = backend.endpoint().clone();
                PoolError::Unavailable(Error::Dial { endpoint, cause }.into())
            }
        }
    }

    /// Gives the back end, once, the time that the loop has lost while it waited for it.
    fn put_off(&mut self, cx: &mut Cx, conn: ConnId) -> bool {
        let mut pool = self.local.state.borrow_mut();
        let member = &mut pool.members[conn];
        let lost = member.lost_before.take().map(|before| cx.lost_time() - before);
        let Some(lost) = lost.filter(|lost| !lost.is_zero()) else { return false };
        let due = Some(cx.now() + lost.min(self.local.backend.options().exchange_timeout));
        member.due = due;
        drop(pool);
        self.wake_at(cx, due);
        true
    }

    /// Acts on a member's deadline that has passed, or waits for its next.
    pub fn review(&mut self, cx: &mut Cx, conn: ConnId) {
        let pool = self.local.state.borrow();
        let Some(member) = pool.members.get(conn) else { return };
        let (phase, due, [expires, unused]) = (member.phase, member.due, self.limits_of(member));
        let is_surplus = pool.established() > self.local.backend.quota().share(self.seat);
        drop(pool);

        let now = cx.now();
        let passed = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        match phase {
            Phase::Idle if passed(expires) || (is_surplus && passed(unused)) => {
                self.retire(cx, conn, Phase::Closing);
            }
            Phase::Idle if passed(due) => self.begin(cx, conn, Exchange::Heartbeat),
            Phase::Idle => {
                let ahead = [due, expires, unused].into_iter().flatten().filter(|at| now < *at);
                self.wake_at(cx, ahead.min());
            }
            Phase::In(_) | Phase::Closing | Phase::Yielding
                if passed(due) && self.put_off(cx, conn) => {}
            Phase::In(_) if passed(due) => {
                let timeout = self.local.backend.options().exchange_timeout;
                let message = format!("no answer within {timeout:?}");
                self.lose(cx, conn, io::Error::new(io::ErrorKind::TimedOut, message));
            }
            Phase::Closing | Phase::Yielding if passed(due) => cx.abort(conn),
            Phase::In(_) | Phase::Closing | Phase::Yielding => self.wake_at(cx, due),
            Phase::Dialling | Phase::Returning { .. } | Phase::Fit | Phase::Reserved => {}
        }
    }
}
