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

pub(super) enum Verdict {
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
        let progress = match conn.is(State::DIALLING) {
            true => Verdict::LookAgain(self.advance_dial(slot)),
            false => self.judge_output(&mut watch),
        };
        let verdicts = [progress, self.judge_soft_limit(&mut watch), self.judge_handshake(slot)];
        let mut next = self.judge_pace(slot);
        for verdict in verdicts {
            match verdict {
                Verdict::LookAgain(at) => next = next.min(at),
                Verdict::End(reason, how) => return self.kill(slot, reason, how),
            }
        }
        let (silent_at, silence) = self.silence_deadline(slot);
        let silent = silent_at <= self.time;
        next = if silent { next } else { next.min(silent_at) };
        if next != never && !self.conns[slot].is(State::DEAD) {
            self.conns[slot].watch = Some(self.watches.insert(next, watch).index());
        }
        match silence {
            _ if !silent => {}
            // Nothing is under way, so there is no need to linger as well.
            CloseReason::Shutdown => self.kill(slot, silence, Close::Graceful),
            _ => {
                // On a relay, FIN would tell the peer that the other side had finished.
                let conn = &mut self.conns[slot];
                if conn.is(State::RELAYED) && !conn.is(State::FIN_QUEUED) {
                    conn.raise(State::RESET_AFTER);
                }
                self.close_because(slot, silence);
            }
        }
    }

    /// When the connection will have been silent for too long, and the reason to give then.
    fn silence_deadline(&self, slot: Slot) -> (Time, CloseReason) {
        let (conn, limits) = (&self.conns[slot], &self.conns[slot].limits);
        let relayed = conn.is(State::RELAYED);
        let timeouts = [
            (limits.idle_timeout, CloseReason::IdleTimeout),
            (
                (relayed && conn.is(State::END_TOLD)).then_some(limits.half_closed_timeout),
                CloseReason::HalfClosedTimeout,
            ),
            ((relayed && self.is_stopping()).then_some(limits.linger), CloseReason::Shutdown),
        ];
        let applies = timeouts.into_iter().filter_map(|(timeout, reason)| Some((timeout?, reason)));
        match applies.min_by_key(|(timeout, _)| *timeout) {
            Some((timeout, reason)) if !conn.is(State::DIALLING | State::CLOSING | State::DEAD) => {
                let sending = conn.backlog > 0 && !conn.is(State::FAILED);
                match sending || conn.is(State::BLOCKED | State::JOBS_DUE) {
                    true => (self.time + timeout.max(SHORTEST_POLL), reason),
                    false => (conn.active + timeout, reason),
                }
            }
            _ => (Time::NEVER, CloseReason::IdleTimeout),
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
        // Output that waits for a handshake is under that deadline.
        let sendable = conn.released > 0 && !conn.is(State::HANDSHAKING);
        let waiting = lingering || sendable || conn.is(State::SENDING);
        conn.state.set(State::WATCHED, waiting);
        if !waiting {
            watch.acknowledged_at = Time::NEVER;
            return Verdict::LookAgain(Time::NEVER);
        }

        let unacknowledged = self.engine.unacknowledged(watch.slot).unwrap_or(0);
        let acknowledged = conn.handed_to_kernel().wrapping_sub(unacknowledged as u64);
        if watch.acknowledged_at == Time::NEVER || watch.acknowledged != acknowledged {
            (watch.acknowledged, watch.acknowledged_at) = (acknowledged, now);
        }
        if lingering && unacknowledged == 0 {
            if conn.is(State::RESET_AFTER) {
                return Verdict::End(CloseReason::RelayBroken, Close::Reset);
            }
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
