//! Descriptors that are only watched. They stay off the ring, where an operation would keep one
//! open after its close, and a port bound after `kill -9`.

use std::io;

use rustix::event::PollFlags;
use rustix::event::epoll::EventFlags;

use super::Aio;
use super::socket::{Slot, State, open};
use crate::{Event, Interest, Token, sys};

impl Aio {
    pub(super) fn add_watched(&mut self, id: Token, socket: socket2::Socket) -> io::Result<()> {
        let place = self.sockets.vacancy(id)?;
        let state = match self.side.add_watched(id, &socket) {
            // `poll` says that such a descriptor is ready, so it is never waited for.
            Err(error) if sys::is_unpollable(&error) => State::WATCHED,
            result => result.map(|()| State::WATCHED | State::IN_SIDE)?,
        };
        *place = Some(Slot::new(socket, state));
        Ok(())
    }

    /// The side poller reports only changes, so readiness that holds already is asked for here.
    pub(super) fn arm_watched(&mut self, id: Token, interest: Interest) {
        let Some(slot) = open(&mut self.sockets, id) else { return };
        let (flag, ready) = match interest {
            Interest::Read => (State::WATCH_READ, sys::may_have(&slot.socket, PollFlags::IN)),
            Interest::Write => {
                (State::WATCH_WRITE, self.side.watch_writes(id, &slot.socket, true).is_err())
            }
        };
        slot.state.set(flag, !ready);
        if ready {
            self.events.push_back(Event::Ready(id, interest));
        }
    }

    pub(super) fn on_watched(&mut self, id: Token, ready: EventFlags) {
        let Some(slot) = open(&mut self.sockets, id) else { return };
        let has = |wanted| ready.intersects(wanted | EventFlags::ERR | EventFlags::HUP);
        if has(EventFlags::IN | EventFlags::PRI) && slot.state.contains(State::WATCH_READ) {
            slot.state.remove(State::WATCH_READ);
            self.events.push_back(Event::Ready(id, Interest::Read));
        }
        if has(EventFlags::OUT) && slot.state.contains(State::WATCH_WRITE) {
            slot.state.remove(State::WATCH_WRITE);
            // If this fails, the loop is only woken more often than it needs.
            let _ = self.side.watch_writes(id, &slot.socket, false);
            self.events.push_back(Event::Ready(id, Interest::Write));
        }
    }
}
