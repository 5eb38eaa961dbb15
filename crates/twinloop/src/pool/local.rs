//! What one loop's pool, checkouts and leases share with its keeper.
//!
//! No code of the user's runs while the state is borrowed, and nothing of theirs is dropped then:
//! either may drop a lease or a checkout.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::keeper::Keeper;
use super::queue::CheckoutQueue;
use super::{Backend, Exchange, PoolStats, Protocol};
use crate::{ConnId, ConnMap, Cx, Key};

pub(super) struct LocalPool<P: Protocol> {
    pub backend: Backend,
    pub loop_serial: u32,
    pub key: Key<Keeper<P>>,
    /// Whether the keeper is to look at the state before the loop sleeps.
    pub changed: Cell<bool>,
    pub waker: Waker,
    pub state: RefCell<PoolState<P>>,
}

impl<P: Protocol> LocalPool<P> {
    /// Like `nudge`, for a caller that has no `Cx`.
    pub fn wake(&self) {
        self.changed.set(true);
        self.waker.wake_by_ref();
    }

    /// Has the keeper look at the state before the loop sleeps, with no system call.
    #[inline]
    pub fn nudge(&self, cx: &mut Cx) {
        // The caller may be a hook that runs after the keeper's, so there has to be another turn.
        if !self.changed.replace(true) {
            cx.defer(self.key, |_, _| {});
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Dialling,
    /// Released, and on its way to the keeper.
    Returning {
        needs_reset: bool,
    },
    In(Exchange),
    /// Its exchange is done, and the end of the turn makes it idle.
    Fit,
    Idle,
    /// Promised to a checkout whose answer is on its way.
    Reserved,
    Closing,
    /// Closing, so that another loop can have its place.
    Yielding,
}

/// A connection that is not lent.
pub(super) struct Member<S> {
    pub phase: Phase,
    /// Out while the protocol has it.
    pub state: Option<S>,
    pub opened: Instant,
    pub expires: Option<Instant>,
    /// When it was opened or last released. Heartbeats do not count.
    pub used: Instant,
    /// When its exchange or its close is late, or its heartbeat is due.
    pub due: Option<Instant>,
    /// The time that the loop had lost when the phase began, until `due` has been put off once.
    pub lost_before: Option<Duration>,
}

pub(super) struct PoolState<P: Protocol> {
    pub members: ConnMap<Member<P::State>>,
    /// The idle members by when they were used. The latest is lent first, so that a surplus expires.
    pub idle: BTreeSet<(Instant, ConnId)>,
    /// How many members are on their way to being idle, are new among those, and are leaving.
    pub coming: usize,
    pub connecting: usize,
    pub closing: usize,
    pub yielding: usize,
    /// The members that have become fit in this turn.
    pub fit: Vec<ConnId>,
    /// Those released in this turn that need no reset. They may be lent before the keeper has seen them.
    pub released_clean: Vec<ConnId>,
    /// Whether another loop waits for a place. The keeper must then see every released connection.
    pub is_contested: bool,
    pub checkouts: CheckoutQueue,
    /// The connections of leases that were dropped. They still count as leased.
    pub abandoned: Vec<ConnId>,
    /// The counters and `leased`. The rest is worked out.
    pub stats: PoolStats,
}

impl<P: Protocol> PoolState<P> {
    pub fn new() -> Self {
        Self {
            members: ConnMap::new(),
            idle: BTreeSet::new(),
            coming: 0,
            connecting: 0,
            closing: 0,
            yielding: 0,
            fit: Vec::new(),
            released_clean: Vec::new(),
            is_contested: false,
            checkouts: CheckoutQueue::default(),
            abandoned: Vec::new(),
            stats: PoolStats::default(),
        }
    }

    pub fn stats(&self) -> PoolStats {
        let (idle, waiting) = (self.idle.len(), self.checkouts.len());
        PoolStats { open: self.members.len() + self.stats.leased, idle, waiting, ..self.stats }
    }

    /// The connections that have had their handshake and are not leaving.
    pub fn established(&self) -> usize {
        self.stats().open - self.connecting - self.closing
    }

    pub fn phase(&self, conn: ConnId) -> Option<Phase> {
        self.members.get(conn).map(|member| member.phase)
    }

    pub fn insert(&mut self, conn: ConnId, member: Member<P::State>) {
        self.members.insert(conn, member);
        self.count(conn, 1);
    }

    pub fn remove(&mut self, conn: ConnId) -> Option<Member<P::State>> {
        self.count(conn, -1);
        self.members.remove(conn)
    }

    pub fn set_phase(&mut self, conn: ConnId, phase: Phase) {
        self.count(conn, -1);
        self.members[conn].phase = phase;
        self.count(conn, 1);
    }

    /// Enters a member in the tallies of its phase, or takes it out of them.
    fn count(&mut self, conn: ConnId, step: isize) {
        let Some(&Member { phase, used, .. }) = self.members.get(conn) else { return };
        let add = |count: &mut usize| *count = count.wrapping_add_signed(step);
        match phase {
            Phase::Dialling | Phase::In(Exchange::Handshake) => {
                add(&mut self.coming);
                add(&mut self.connecting);
            }
            Phase::Returning { .. } | Phase::In(_) | Phase::Fit => add(&mut self.coming),
            Phase::Idle if step > 0 => _ = self.idle.insert((used, conn)),
            Phase::Idle => _ = self.idle.remove(&(used, conn)),
            Phase::Reserved => {}
            Phase::Closing => add(&mut self.closing),
            Phase::Yielding => {
                add(&mut self.closing);
                add(&mut self.yielding);
            }
        }
    }

    /// The connection that was used last, of those that may be lent. The caller takes it, unless it is
    /// an idle one.
    #[inline]
    pub fn next_free(&mut self, cx: &mut Cx) -> Option<ConnId> {
        while !self.is_contested
            && let Some(conn) = self.released_clean.pop()
        {
            let may_be_lent = |member: &Member<P::State>| {
                matches!(member.phase, Phase::Returning { .. } | Phase::Fit)
                    && member.expires.is_none_or(|at| cx.recent_now() < at)
            };
            if self.members.get(conn).is_some_and(may_be_lent) && is_at_rest(cx, conn) {
                return Some(conn);
            }
        }
        self.idle.last().map(|(_, conn)| *conn)
    }

    /// Sets the next free connection aside for a checkout.
    #[inline]
    pub fn reserve(&mut self, cx: &mut Cx) -> Option<ConnId> {
        self.next_free(cx).inspect(|conn| self.set_phase(*conn, Phase::Reserved))
    }

    /// Takes back a connection that was set aside. One with no heartbeat due has yet to be shelved.
    pub fn put_back(&mut self, conn: ConnId) {
        if self.members[conn].due.is_some() {
            self.set_phase(conn, Phase::Idle);
        } else {
            self.set_phase(conn, Phase::Fit);
            self.fit.push(conn);
        }
    }
}

#[inline]
pub(super) fn is_at_rest(cx: &mut Cx, conn: ConnId) -> bool {
    cx.conn(conn).is_some_and(|conn| conn.is_at_rest())
}
