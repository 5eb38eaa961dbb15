//! Flow control: what stops a connection's reads and callbacks, and what starts them again.

use std::collections::{BTreeMap, BTreeSet};

use super::{Conn, ConnId, Slot, State};
use crate::Cx;
use crate::notice::{Notice, NoticeSender};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    Pause,
    Hold,
    Link { to: ConnId },
    Watch,
}

/// A pause, a hold or a link. Dropping it ends that one, and leaves any others in force.
#[derive(Debug)]
#[must_use = "dropping a guard ends its effect"]
pub struct Guard {
    notices: Option<NoticeSender>,
    conn: ConnId,
    effect: Effect,
}

impl Guard {
    pub(crate) fn conn(&self) -> ConnId {
        self.conn
    }

    /// Leaves the effect in force for as long as the connection lasts.
    pub fn detach(mut self) {
        self.notices = None;
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(notices) = &self.notices {
            notices.push(Notice::Release(self.conn, self.effect));
        }
    }
}

/// Who feeds whom, found from either end.
#[derive(Default)]
pub(crate) struct Links {
    /// The number of guards on each (from, to).
    forward: BTreeMap<(Slot, Slot), u32>,
    /// The same pairs as (to, from).
    backward: BTreeSet<(Slot, Slot)>,
}

fn pairs_of(slot: Slot) -> std::ops::RangeInclusive<(Slot, Slot)> {
    (slot, twinloop_engine::Token(0))..=(slot, twinloop_engine::Token(u32::MAX))
}

impl Conn {
    /// Whether it stops its feeders.
    fn is_jammed(&self) -> bool {
        self.is(State::CONGESTED) && self.limits.backpressure
    }

    /// Whether its own backlog, or that of one it feeds, stops it.
    pub(crate) fn is_throttled(&self) -> bool {
        self.jams > 0 || (self.links == 0 && self.is(State::SELF_FEED) && self.is_jammed())
    }
}

/// Flow control. On a stale id, each guard has no effect.
impl Cx {
    /// Whether the handler should go on with this connection's next message: it is not paused,
    /// held, closing or transferred, and nothing that it feeds is above the high watermark.
    #[inline]
    pub fn ready(&self, conn: ConnId) -> bool {
        self.conns.get(conn).is_some_and(|conn| !conn.is(State::BLOCKED))
    }

    /// Stops reading, which pushes back on the peer. Nothing is heard of the input, or of its end,
    /// until the guard is dropped; then what was left unconsumed is offered again.
    pub fn pause(&mut self, conn: ConnId) -> Guard {
        self.guard(conn, Effect::Pause, |conn| conn.pauses += 1)
    }

    /// Stops offering input but keeps reading, up to the input limit, so that a hang-up is
    /// [reported](crate::Handler::on_hangup) at once. Dropping the guard offers what has gathered.
    pub fn hold(&mut self, conn: ConnId) -> Guard {
        self.guard(conn, Effect::Hold, |conn| {
            if conn.holds == 0 {
                conn.lower(State::HANGUP_TOLD);
            }
            conn.holds += 1;
        })
    }

    /// Declares that input from `from` becomes output of `to`, so `from` stops while `to` is above
    /// its high watermark.
    ///
    /// An accepted connection feeds itself until it has a link; link it to itself as well to keep
    /// that. A link ends with its guard or with either connection.
    pub fn link(&mut self, from: ConnId, to: ConnId) -> Guard {
        let effect = Effect::Link { to };
        let jammed = self.conns.unless(to, State::DEAD).map(|to| to.is_jammed());
        let (Some(jammed), Some(_)) = (jammed, self.conns.unless(from, State::DEAD)) else {
            return Guard { notices: None, conn: from, effect };
        };
        let guards = self.links.forward.entry((from.slot, to.slot)).or_default();
        *guards += 1;
        let new = self.links.backward.insert((to.slot, from.slot));
        self.guard(from, effect, |from| {
            from.links += u32::from(new);
            from.jams += u32::from(new && jammed);
        })
    }

    /// A guard that ends the watching of a foreign descriptor.
    pub(crate) fn watch_guard(&self, conn: ConnId) -> Guard {
        Guard { notices: Some(self.notices.sender()), conn, effect: Effect::Watch }
    }

    fn guard(&mut self, id: ConnId, effect: Effect, apply: impl FnOnce(&mut Conn)) -> Guard {
        let notices = self.conns.get_mut(id).map(apply).map(|()| self.notices.sender());
        if notices.is_some() {
            self.refresh(id.slot);
        }
        Guard { notices, conn: id, effect }
    }

    pub(crate) fn release_guard(&mut self, id: ConnId, effect: Effect) {
        let Some(conn) = self.conns.get_mut(id) else { return };
        match effect {
            Effect::Pause => conn.pauses -= 1,
            Effect::Hold => conn.holds -= 1,
            Effect::Watch => return self.abort(id),
            Effect::Link { to } => {
                if self.conns.get(to).is_some()
                    && let Some(guards) = self.links.forward.get_mut(&(id.slot, to.slot))
                {
                    *guards -= 1;
                    if *guards == 0 {
                        self.unlink(id.slot, to.slot);
                    }
                }
            }
        }
        self.refresh(id.slot);
    }

    fn unlink(&mut self, from: Slot, to: Slot) {
        self.links.forward.remove(&(from, to));
        self.links.backward.remove(&(to, from));
        let jammed = self.conns[to].is_jammed();
        self.conns[from].links -= 1;
        self.conns[from].jams -= u32::from(jammed);
        self.refresh(from);
    }

    pub(super) fn unlink_all(&mut self, slot: Slot) {
        while let Some((&(from, to), _)) = self.links.forward.range(pairs_of(slot)).next() {
            self.unlink(from, to);
        }
        while let Some(&(to, from)) = self.links.backward.range(pairs_of(slot)).next() {
            self.unlink(from, to);
        }
    }

    /// Brings the watermark and soft-limit states into line with the backlog.
    pub(crate) fn check_backlog(&mut self, slot: Slot) {
        let conn = &self.conns[slot];
        let backlog = if conn.is(State::FAILED | State::DEAD) { 0 } else { conn.backlog };
        let (limits, was_congested) = (&conn.limits, conn.is(State::CONGESTED));
        let mark = if was_congested { limits.low_watermark } else { limits.high_watermark };
        let (congested, over_soft) =
            (backlog > mark, backlog.min(conn.backlog_in_memory()) > limits.soft_output);
        if over_soft != conn.is(State::OVER_SOFT) {
            self.conns[slot].state.set(State::OVER_SOFT, over_soft);
            self.review(slot);
        }
        // The review may have ended the connection, and so cleared the congestion.
        if congested != was_congested && was_congested == self.conns[slot].is(State::CONGESTED) {
            let congested = congested && !self.conns[slot].is(State::DEAD);
            self.change_jam(slot, |conn| conn.state.set(State::CONGESTED, congested));
            self.tell_remote_congestion(slot);
            if was_congested {
                self.notices.push(Notice::Writable(self.conns.id(slot)));
            }
        }
    }

    /// Makes a change that may jam or clear a connection, and tells its feeders.
    pub(crate) fn change_jam(&mut self, slot: Slot, change: impl FnOnce(&mut Conn)) {
        let conn = &mut self.conns[slot];
        let before = conn.is_jammed();
        change(conn);
        let step = i32::from(conn.is_jammed()) - i32::from(before);
        let mut rest = pairs_of(slot);
        while step != 0
            && let Some(&(_, from)) = self.links.backward.range(rest.clone()).next()
        {
            self.conns[from].jams = self.conns[from].jams.wrapping_add_signed(step);
            self.refresh(from);
            rest = (slot, twinloop_engine::Token(from.0 + 1))..=*rest.end();
        }
        self.refresh(slot);
    }

    /// Works out whether the connection is read and offered, after any change that bears on it.
    pub(crate) fn refresh(&mut self, slot: Slot) {
        let id = self.conns.id(slot);
        let conn = &mut self.conns[slot];
        let waiting = State::JOBS_FULL | State::FINISHING | State::RELAY_PENDING;
        let pushed_back = conn.pauses > 0 || conn.is_throttled() || conn.is(waiting);
        let held = conn.holds > 0;
        let deaf = State::CLOSING | State::DEAD | State::LAYER_PENDING;
        let listening = conn.is(State::ANNOUNCED) && !conn.is(deaf);
        let unblocked = match pushed_back || held || !listening {
            true => {
                conn.raise(State::BLOCKED);
                false
            }
            false => conn.lower(State::BLOCKED),
        };
        if unblocked {
            conn.raise(State::UNOFFERED);
            conn.active = self.time;
        }
        let ended = conn.is(State::INPUT_ENDED);
        if unblocked || (held && ended && !conn.is(State::HANGUP_TOLD | State::END_TOLD)) {
            self.notices.push(Notice::Resume(id));
        }

        let full = held && conn.kept_len() >= conn.limits.max_input;
        // A handshake needs the peer's answers, whatever waits behind it.
        let must_read = conn.is(State::CLOSING | State::HANDSHAKING);
        let read = must_read || !(pushed_back || full || conn.is(State::SPLICING));
        if read != conn.is(State::READING) && !ended && !conn.is(State::DIALLING | State::DEAD) {
            conn.state.set(State::READING, read);
            self.engine.set_reading(slot, read);
        }
    }
}
