//! A connection's deadlines. It has at most one timer entry, and a message never touches it: when
//! the entry falls due, everything is looked at afresh.

use std::time::Duration;

use twinloop_engine::Close;

use super::{CloseReason, Slot, State};
use crate::Cx;
use crate::timer::Time;

/// No event tells of acknowledgements, so they are polled, and never more often than this.
const SHORTEST_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Watch {
    slot: Slot,
    /// The count of acknowledged bytes, and when it was first seen at that value.
    acknowledged: u64,
    acknowledged_at: Time,
    over_soft_since: Time,
}

enum Verdict {
    LookAgain(Time),
    End(CloseReason, Close),
}

impl Cx {
    /// Looks at the earliest connection that is due at `now`, and tells whether there was one.
    pub(crate) fn review_due(&mut self, now: Time) -> bool {
        let due = self.watches.pop_due(now).and_then(|(_, key)| self.watches.get_mut(key));
        due.map(|watch| watch.slot).map(|slot| self.review(slot)).is_some()
    }

    pub(super) fn take_watch(&mut self, slot: Slot) -> Option<Watch> {
        self.conns[slot].watch.take().map(|index| self.watches.remove_at(index))
    }

    /// Acts on any deadline that has passed, and schedules the next look.
    pub(crate) fn review(&mut self, slot: Slot) {
        let never = Time::NEVER;
        let fresh = Watch { slot, acknowledged: 0, acknowledged_at: never, over_soft_since: never };
        let mut watch = self.take_watch(slot).unwrap_or(fresh);
        let conn = &self.conns[slot];
        if conn.is(State::DEAD) {
            return;
        }
        let mut next = never;
        let verdicts = match conn.is(State::DIALLING) {
            true => {
                [Verdict::LookAgain(self.advance_dial(slot)), self.judge_soft_limit(&mut watch)]
            }
            false => [self.judge_output(&mut watch), self.judge_soft_limit(&mut watch)],
        };
        for verdict in verdicts {
            match verdict {
                Verdict::LookAgain(at) => next = next.min(at),
                Verdict::End(reason, how) => return self.kill(slot, reason, how),
            }
        }
        let idle_at = self.idle_deadline(slot);
        let idle = idle_at <= self.time;
        next = if idle { next } else { next.min(idle_at) };
        if next != never && !self.conns[slot].is(State::DEAD) {
            self.conns[slot].watch = Some(self.watches.insert(next, watch).index);
        }
        if idle {
            self.close_because(slot, CloseReason::IdleTimeout);
        }
    }

    fn idle_deadline(&self, slot: Slot) -> Time {
        let conn = &self.conns[slot];
        match conn.limits.idle_timeout {
            Some(timeout) if !conn.is(State::DIALLING | State::CLOSING | State::DEAD) => {
                let waiting =
                    conn.is(State::BLOCKED) || (conn.backlog > 0 && !conn.is(State::FAILED));
                if waiting { self.time + timeout.max(SHORTEST_POLL) } else { conn.active + timeout }
            }
            _ => Time::NEVER,
        }
    }

    fn judge_soft_limit(&self, watch: &mut Watch) -> Verdict {
        let conn = &self.conns[watch.slot];
        let over = conn.is(State::OVER_SOFT);
        watch.over_soft_since =
            if over { watch.over_soft_since.min(self.time) } else { Time::NEVER };
        match watch.over_soft_since + conn.limits.soft_output_time {
            until if until <= self.time => Verdict::End(CloseReason::OutputLimit, Close::Reset),
            until => Verdict::LookAgain(until),
        }
    }

    /// Progress means bytes acknowledged: the kernel takes megabytes at once, so a slow reader can
    /// go for minutes without a send completing.
    fn judge_output(&mut self, watch: &mut Watch) -> Verdict {
        let (now, conn) = (self.time, &mut self.conns[watch.slot]);
        let lingering = conn.state.contains(State::CLOSING | State::FIN_SENT);
        let waiting = lingering || conn.released > 0;
        conn.state.set(State::WATCHED, waiting);
        if !waiting {
            watch.acknowledged_at = Time::NEVER;
            return Verdict::LookAgain(Time::NEVER);
        }

        let unacknowledged = self.engine.unacknowledged(watch.slot).unwrap_or(0);
        let acknowledged = conn.bytes_written.wrapping_sub(unacknowledged as u64);
        if watch.acknowledged_at == Time::NEVER || watch.acknowledged != acknowledged {
            (watch.acknowledged, watch.acknowledged_at) = (acknowledged, now);
        }
        if lingering && unacknowledged == 0 {
            return match watch.acknowledged_at + conn.limits.linger {
                until if until <= now => Verdict::End(CloseReason::LingerTimeout, Close::Graceful),
                until => Verdict::LookAgain(until),
            };
        }

        let until = watch.acknowledged_at + conn.limits.stall_timeout;
        if until <= now {
            return Verdict::End(CloseReason::Stalled, Close::Reset);
        }
        let mut interval = conn.limits.stall_timeout / 4;
        if lingering {
            // The linger clock should start promptly, so begin with short looks and back off.
            interval = interval.min(now - watch.acknowledged_at);
        }
        Verdict::LookAgain(until.min(now + interval.max(SHORTEST_POLL)))
    }
}
