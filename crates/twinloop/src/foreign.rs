//! Watching descriptors that are not connections. Each has a slot in the connection table, as that
//! is how the engine names it.

use std::collections::BTreeMap;
use std::{io, mem};

use twinloop_engine::{Interest, sys};

use crate::conn::{Conn, Slot, State};
use crate::handler::{self, HOUSE, HandlerId};
use crate::{Address, AsDescriptor, ConnId, Cx, Guard, Handler, Loop};

/// What a [`FdWatch`] can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// A read would not block. It may be spurious, so keep the descriptor non-blocking.
    Readable,
    /// A write would not block. It may be spurious too.
    Writable,
    /// A before-sleep hook that began after the request has succeeded: the moment at which
    /// connections' output is released.
    Barrier,
}

impl From<Interest> for Trigger {
    fn from(interest: Interest) -> Self {
        if interest == Interest::Read { Self::Readable } else { Self::Writable }
    }
}

/// A descriptor that the loop watches; see [`Cx::watch`]. Dropping it ends that.
#[derive(Debug)]
#[must_use = "dropping a watch ends it"]
pub struct FdWatch(Guard);

impl FdWatch {
    /// Asks for one call when `trigger` holds, as it may already.
    pub fn arm(&self, cx: &mut Cx, trigger: Trigger) {
        let id = self.0.conn();
        match trigger {
            _ if cx.conns.unless(id, State::DEAD).is_none() => {}
            Trigger::Readable => cx.engine.watch(id.slot, Interest::Read),
            Trigger::Writable => cx.engine.watch(id.slot, Interest::Write),
            Trigger::Barrier => cx.mark_dirty(id.slot),
        }
    }
}

type Callback = Box<dyn FnMut(&mut dyn Handler, &mut Cx, Trigger)>;

#[derive(Default)]
pub(crate) struct Watchers {
    /// The callback is out while it runs.
    callbacks: BTreeMap<Slot, (HandlerId, Option<Callback>)>,
    pub past_barrier: Vec<ConnId>,
}

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.callbacks.is_empty()
    }

    pub fn remove(&mut self, slot: Slot) {
        self.callbacks.remove(&slot);
    }
}

impl Cx {
    /// Watches a descriptor such as a pipe, an eventfd or another library's socket, and calls `run`
    /// with the current handler once for each time that the watch is [armed](FdWatch::arm).
    ///
    /// The loop holds a duplicate of the descriptor, and keeps running while it does, unless it is
    /// stopped. A regular file is always ready, and is refused.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn watch<H: Handler>(
        &mut self,
        descriptor: impl AsDescriptor,
        mut run: impl FnMut(&mut H, &mut Cx, Trigger) + 'static,
    ) -> io::Result<FdWatch> {
        let handler = self.key::<H>().id;
        let duplicate = sys::duplicate_for_watching(descriptor)?;
        self.hand_to_engine(duplicate, &Address::Unix("".into()))?;
        let state = State::BACKGROUND | State::FOREIGN;
        let id = self.conns.insert(Conn::new(HOUSE, self.limits.clone(), state, self.time));
        let run: Callback = Box::new(move |h, cx, trigger| run(handler::downcast(h), cx, trigger));
        self.watchers.callbacks.insert(id.slot, (handler, Some(run)));
        Ok(FdWatch(self.watch_guard(id)))
    }
}

impl Loop {
    pub(crate) fn trigger(&mut self, slot: Slot, trigger: Trigger) {
        if let Some(&mut (handler, ref mut place)) = self.cx.watchers.callbacks.get_mut(&slot)
            && let Some(mut run) = place.take()
        {
            self.enter(handler, |handler, cx| run(handler, cx, trigger));
            self.cx.watchers.callbacks.entry(slot).and_modify(|(_, place)| *place = Some(run));
        }
    }

    #[inline]
    pub(crate) fn trigger_past_barrier(&mut self) {
        if !self.cx.watchers.past_barrier.is_empty() {
            let mut due = mem::take(&mut self.cx.watchers.past_barrier);
            due.drain(..).for_each(|id| self.trigger(id.slot, Trigger::Barrier));
            self.cx.watchers.past_barrier = due;
        }
    }
}
