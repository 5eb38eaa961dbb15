//! Descriptors of the program's that the loop watches, and never reads, writes or changes.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::{io, mem};

use twinloop_engine::{Close, Interest, Socket, Token};

use crate::env::Env;
use crate::notice::{Notice, NoticeSender};

/// What a [`FdWatch`](crate::FdWatch) can wait for.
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

/// The program's hold on a watch. Dropping the last one ends the watch.
#[derive(Debug)]
pub(crate) struct Ticket {
    token: Token,
    notices: NoticeSender,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.notices.push(Notice::Unwatch(self.token));
    }
}

/// `C` is the callback.
struct Watch<C> {
    ticket: Weak<Ticket>,
    callback: C,
    /// Whether it is among those that wait for the next barrier.
    awaits_barrier: bool,
    /// Whether the loop may end while it is there.
    in_background: bool,
}

pub(crate) struct Watches<C> {
    /// `None` from the close until the engine reports it.
    table: BTreeMap<Token, Option<Watch<C>>>,
    /// Those to trigger after the next before-sleep hook, and after the present one.
    to_trigger: Vec<Token>,
    sealed: Vec<Token>,
}

impl<C> Watches<C> {
    pub fn new() -> Self {
        Self { table: BTreeMap::new(), to_trigger: Vec::new(), sealed: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether an event with this token is a watch's, and not a connection's.
    pub fn contains(&self, token: Token) -> bool {
        self.table.contains_key(&token)
    }

    pub fn add(&mut self, env: &mut Env, duplicate: Socket, callback: C) -> io::Result<Rc<Ticket>> {
        let token = env.tokens.take();
        env.engine.adopt_watched(token, duplicate).inspect_err(|_| env.tokens.give(token))?;
        let ticket = Rc::new(Ticket { token, notices: env.notices.sender() });
        let watch = Watch {
            ticket: Rc::downgrade(&ticket),
            callback,
            awaits_barrier: false,
            in_background: false,
        };
        self.table.insert(token, Some(watch));
        Ok(ticket)
    }

    /// Lets the loop end although this watch is there.
    #[cfg(all(unix, feature = "signal"))]
    pub fn put_in_background(&mut self, ticket: &Ticket) {
        if let Some(Some(watch)) = self.table.get_mut(&ticket.token) {
            watch.in_background = true;
        }
    }

    pub fn are_all_in_background(&self) -> bool {
        self.table.values().all(|watch| watch.as_ref().is_some_and(|watch| watch.in_background))
    }

    /// A ticket of another loop's names nothing.
    fn get_mut(&mut self, ticket: &Rc<Ticket>) -> Option<&mut Watch<C>> {
        let watch = self.table.get_mut(&ticket.token)?.as_mut();
        watch.filter(|watch| watch.ticket.as_ptr() == Rc::as_ptr(ticket))
    }

    pub fn arm_drained(&mut self, env: &mut Env, ticket: &Rc<Ticket>) {
        if self.get_mut(ticket).is_some() {
            env.engine.watch_drained(ticket.token);
        }
    }

    pub fn arm(&mut self, env: &mut Env, ticket: &Rc<Ticket>, trigger: Trigger) {
        let Some(watch) = self.get_mut(ticket) else { return };
        match trigger {
            Trigger::Readable => env.engine.watch(ticket.token, Interest::Read),
            Trigger::Writable => env.engine.watch(ticket.token, Interest::Write),
            Trigger::Barrier if mem::replace(&mut watch.awaits_barrier, true) => {}
            Trigger::Barrier => self.to_trigger.push(ticket.token),
        }
    }

    /// The callback of a watch that the program still has.
    pub fn callback(&self, token: Token) -> Option<&C> {
        let watch = self.table.get(&token)?.as_ref()?;
        (watch.ticket.strong_count() > 0).then_some(&watch.callback)
    }

    pub fn wants_barrier(&self) -> bool {
        !self.to_trigger.is_empty()
    }

    /// Marks off the requests that the coming hooks answer, and tells whether there are any.
    #[inline]
    pub fn seal(&mut self) -> bool {
        while let Some(token) = self.to_trigger.pop() {
            if let Some(Some(watch)) = self.table.get_mut(&token) {
                watch.awaits_barrier = false;
                self.sealed.push(token);
            }
        }
        !self.sealed.is_empty()
    }

    pub fn next_past_barrier(&mut self) -> Option<Token> {
        self.sealed.pop()
    }

    /// Closes the loop's duplicate, if the program has dropped the watch.
    pub fn close_if_dropped(&mut self, env: &mut Env, token: Token) {
        if self.callback(token).is_none() {
            self.close(env, token);
        }
    }

    /// The same for all, without waiting for the next turn.
    pub fn close_dropped(&mut self, env: &mut Env) {
        for token in Vec::from_iter(self.table.keys().copied()) {
            self.close_if_dropped(env, token);
        }
    }

    pub fn close_all(&mut self, env: &mut Env) {
        for token in Vec::from_iter(self.table.keys().copied()) {
            self.close(env, token);
        }
    }

    fn close(&mut self, env: &mut Env, token: Token) {
        if self.table.get_mut(&token).and_then(Option::take).is_some() {
            self.to_trigger.retain(|other| *other != token);
            env.engine.close(token, Close::Graceful);
        }
    }

    pub fn on_closed(&mut self, env: &mut Env, token: Token) {
        self.table.remove(&token);
        env.tokens.give(token);
    }
}
