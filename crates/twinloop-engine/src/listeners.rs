//! Accepting, for both engines: each tells this table which listeners are ready.

use std::collections::VecDeque;
use std::io;

use crate::table::Table;
use crate::{Address, Event, OsListener, Socket, Token};

/// The most clients accepted in one turn, over all listeners.
const ACCEPTS_PER_TURN: u32 = 64;

struct Entry {
    listener: OsListener,
    accepting: bool,
    /// Readiness is edge-triggered, so it is remembered until the backlog is seen empty.
    ready: bool,
}

#[derive(Default)]
pub(crate) struct Listeners {
    table: Table<Entry>,
    /// The listeners that are ready and accepting, served in rotation.
    runnable: VecDeque<Token>,
    budget: u32,
}

impl Listeners {
    /// Adds a listener once `register` has put it in the engine's poller.
    pub fn insert(
        &mut self,
        id: Token,
        listener: OsListener,
        register: impl FnOnce(&socket2::Socket) -> io::Result<()>,
    ) -> io::Result<Address> {
        let place = self.table.vacancy(id)?;
        register(listener.socket())?;
        let address = listener.address().clone();
        *place = Some(Entry { listener, accepting: true, ready: false });
        Ok(address)
    }

    pub fn remove(&mut self, id: Token) -> Option<OsListener> {
        self.runnable.retain(|other| *other != id);
        self.table.remove(id).map(|entry| entry.listener)
    }

    pub fn set_accepting(&mut self, id: Token, on: bool) {
        self.update(id, |entry| entry.accepting = on);
    }

    pub fn set_ready(&mut self, id: Token) {
        self.update(id, |entry| entry.ready = true);
    }

    fn update(&mut self, id: Token, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.table.get_mut(id) else { return };
        let was_runnable = entry.accepting && entry.ready;
        change(entry);
        match (was_runnable, entry.accepting && entry.ready) {
            (false, true) => self.runnable.push_back(id),
            (true, false) => self.runnable.retain(|other| *other != id),
            _ => {}
        }
    }

    /// Renews the budget, and tells whether a client may be waiting already.
    pub fn begin_turn(&mut self) -> bool {
        self.budget = ACCEPTS_PER_TURN;
        !self.runnable.is_empty()
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        if self.runnable.is_empty() { None } else { self.accept() }
    }

    fn accept(&mut self) -> Option<Event> {
        while self.budget > 0 {
            self.budget -= 1;
            let id = self.runnable.pop_front()?;
            let entry = self.table.get_mut(id)?;
            match entry.listener.accept() {
                Ok(client) => {
                    self.runnable.push_back(id);
                    if let Some((socket, peer)) = client {
                        return Some(Event::Accepted(id, Socket::Os(socket), peer));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => entry.ready = false,
                Err(error) => {
                    entry.accepting = false;
                    return Some(Event::AcceptFailed(id, error));
                }
            }
        }
        None
    }
}
