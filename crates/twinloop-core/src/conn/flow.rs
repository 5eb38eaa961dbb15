//! Flow control: guards, and who feeds whom.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use twinloop_engine::Token;

use super::state::Pressure;
use super::{Collect, Conns};
use crate::env::Env;
use crate::id::{ConnId, Slot};
use crate::notice::{Effect, Notice, NoticeSender};

/// A pause, a hold or a link. Dropping it ends that one, and leaves any others in force.
#[derive(Debug)]
#[must_use = "dropping a guard ends its effect"]
pub struct Guard {
    /// `None` if it has nothing to end.
    notices: Option<NoticeSender>,
    conn: ConnId,
    effect: Effect,
}

impl Guard {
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
pub(super) struct Links {
    /// The number of guards on each (from, to).
    pub forward: BTreeMap<(Slot, Slot), u32>,
    /// The same pairs as (to, from).
    pub backward: BTreeSet<(Slot, Slot)>,
}

/// The pairs that begin with `slot`, from the one whose second half is `start`.
pub(super) fn pairs_of(slot: Slot, start: u32) -> RangeInclusive<(Slot, Slot)> {
    (slot, Token(start))..=(slot, Token(u32::MAX))
}

impl Conns {
    /// Puts an effect in force. On a connection that cannot have it, the guard does nothing.
    pub fn guard(&mut self, env: &mut Env, id: ConnId, mut effect: Effect) -> Guard {
        let lives = |id| self.get(id).is_some_and(|conn| !conn.has_ended());
        match &mut effect {
            Effect::Pause if lives(id) => self.table[id.slot].pause(),
            Effect::Depart if lives(id) => {
                self.table[id.slot].pause();
                self.table[id.slot].extra().departures += 1;
            }
            Effect::Hold if lives(id) => self.table[id.slot].hold(),
            Effect::Link { to } if lives(id) && lives(*to) => self.link(id.slot, to.slot),
            Effect::HoldOutput(number) if self.get(id).is_some_and(|conn| conn.takes_writes()) => {
                self.collect(env, id.slot, Collect::BeforeWrite);
                *number = self.table[id.slot].hold_output();
            }
            Effect::HoldReplies(number)
                if self.get(id).is_some_and(|conn| conn.may_send_more()) =>
            {
                self.collect(env, id.slot, Collect::BeforeWrite);
                *number = self.table[id.slot].hold_replies();
            }
            _ => return Guard { notices: None, conn: id, effect },
        }
        self.settle(env, id.slot);
        Guard { notices: Some(env.notices.sender()), conn: id, effect }
    }

    /// Ends a guard's effect now. That of another loop's guard ends there, as on a drop.
    pub fn release_guard(&mut self, env: &mut Env, mut guard: Guard) {
        if guard.notices.take_if(|notices| notices.sends_to(&env.notices)).is_some() {
            self.end_effect(env, guard.conn, guard.effect);
        }
    }

    pub fn end_effect(&mut self, env: &mut Env, id: ConnId, effect: Effect) {
        if self.find(id).is_none() {
            return;
        }
        match effect {
            Effect::Pause => self.table[id.slot].extra().pauses -= 1,
            Effect::Depart => {
                let extra = self.table[id.slot].extra();
                (extra.pauses, extra.departures) = (extra.pauses - 1, extra.departures - 1);
            }
            Effect::Hold => self.table[id.slot].extra().holds -= 1,
            Effect::HoldOutput(number) | Effect::HoldReplies(number) => {
                self.table[id.slot].lift_output_hold(number)
            }
            Effect::Link { to } => {
                if self.table.find(to).is_some()
                    && let Some(guards) = self.links.forward.get_mut(&(id.slot, to.slot))
                {
                    *guards -= 1;
                    if *guards == 0 {
                        self.unlink(id.slot, to.slot);
                    }
                }
            }
        }
        self.settle(env, id.slot);
    }

    fn link(&mut self, from: Slot, to: Slot) {
        *self.links.forward.entry((from, to)).or_default() += 1;
        if self.links.backward.insert((to, from)) {
            let jamming = self.table[to].pressure == Pressure::Jamming;
            let from = self.table[from].extra();
            (from.links, from.jams) = (from.links + 1, from.jams + u32::from(jamming));
        }
    }

    fn unlink(&mut self, from: Slot, to: Slot) {
        self.links.forward.remove(&(from, to));
        self.links.backward.remove(&(to, from));
        let jamming = self.table[to].pressure == Pressure::Jamming;
        let from = self.table[from].extra();
        (from.links, from.jams) = (from.links - 1, from.jams - u32::from(jamming));
    }

    pub(super) fn unlink_all(&mut self, env: &mut Env, slot: Slot) {
        while let Some((&(_, to), _)) = self.links.forward.range(pairs_of(slot, 0)).next() {
            self.unlink(slot, to);
        }
        while let Some(&(_, from)) = self.links.backward.range(pairs_of(slot, 0)).next() {
            self.unlink(from, slot);
            self.settle(env, from);
        }
    }

    /// Tells the handler, the second writer and the feeders that a connection's pressure has changed.
    #[cold]
    pub(super) fn spread_pressure(&mut self, env: &mut Env, slot: Slot, before: Pressure) {
        let conn = &self.table[slot];
        conn.tell_writer_of_pressure();
        if conn.pressure == Pressure::Relieved {
            env.notices.push(Notice::Writable(self.id(slot)));
        }
        let jamming = |pressure| i32::from(pressure == Pressure::Jamming);
        let step = jamming(conn.pressure) - jamming(before);
        if step == 0 {
            return;
        }
        // All are counted before any is settled, which could end it and so change the links.
        for &(_, from) in self.links.backward.range(pairs_of(slot, 0)) {
            let jams = &mut self.table[from].extra().jams;
            *jams = jams.wrapping_add_signed(step);
        }
        let mut start = 0;
        while let Some(&(_, from)) = self.links.backward.range(pairs_of(slot, start)).next() {
            self.settle(env, from);
            start = from.0 + 1;
        }
    }
}
