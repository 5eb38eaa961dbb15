//! Admitting clients: the connection limit, dealing them out, and resting after an error.

use std::io;
use std::time::Duration;

use twinloop_engine::{Close, Socket, Token};

use super::Listener;
use crate::conn::State;
use crate::handler::HOUSE;
use crate::thread::Place;
use crate::timer::Time;
use crate::{Address, CloseReason, ConnId, Cx, Loop};

/// How long accepting rests after an error, unless a connection closes sooner.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The most refused clients that are given time to read the refusal.
const MAX_REFUSALS: usize = 128;

impl Cx {
    /// Admits, passes on or refuses a client. Returns its connection if that is on this loop.
    pub(crate) fn on_accepted(
        &mut self,
        id: Token,
        socket: Socket,
        peer: Address,
    ) -> Option<ConnId> {
        let listener = self.listeners.table.get_mut(&id)?;
        let place = if listener.exempt { None } else { self.group.take_place() };
        if place.is_none() && !listener.exempt {
            return self.refuse(socket, peer);
        }
        let mut client = (socket, peer, place);
        while let Some(target) = listener.deal_to.pop_front() {
            if target == self.index {
                listener.deal_to.push_back(target);
                break;
            }
            let port = listener.port;
            let admit = move |client, lp: &mut Loop| {
                let twin = lp.cx.listeners.find(|own| own.port == port);
                if let Some(twin) = twin
                    && let Some(conn) = lp.cx.admit(twin, client)
                {
                    lp.announce_client(conn, twin);
                }
            };
            // A loop that has ended hands the client back, and leaves the rotation.
            let Err(back) = self.group.mailbox(target).tell_with(client, admit) else {
                listener.deal_to.push_back(target);
                return None;
            };
            client = back;
        }
        self.admit(id, client)
    }

    fn admit(&mut self, id: Token, (socket, peer, place): Client) -> Option<ConnId> {
        let listener = self.listeners.table.get(&id)?;
        let mut state = State::SELF_FEED;
        state.set(State::COUNTED, place.is_some());
        match self.open(listener.handler, listener.limits.clone(), state, socket, peer) {
            Ok(conn) => {
                place.into_iter().for_each(Place::keep);
                self.stats.accepted += 1;
                Some(conn)
            }
            Err(error) => {
                tracing::warn!(%error, "cannot take on an accepted client");
                self.stats.accept_errors += 1;
                None
            }
        }
    }

    /// Sends the refusal message, if there is one, and closes so that the client can read it.
    fn refuse(&mut self, socket: Socket, peer: Address) -> Option<ConnId> {
        tracing::debug!(%peer, "refused at the connection limit");
        self.stats.refused += 1;
        let message = self.config.refusal.clone()?;
        if self.listeners.refusals.len() == MAX_REFUSALS
            && let Some(oldest) = self.listeners.refusals.pop_front()
            && self.conns.get(oldest).is_some()
        {
            self.kill(oldest.slot, CloseReason::LingerTimeout, Close::Graceful);
        }
        let conn = self.open(HOUSE, self.limits.clone(), State::BACKGROUND, socket, peer).ok()?;
        self.write_shared(conn, &message);
        self.close(conn);
        self.listeners.refusals.push_back(conn);
        Some(conn)
    }

    pub(crate) fn on_accept_failed(&mut self, id: Token, error: &io::Error) {
        self.stats.accept_errors += 1;
        self.listeners.retry_at = self.time + ACCEPT_RETRY;
        if self.listeners.warned_at.is_none_or(|at| self.time - at >= Duration::from_secs(10))
            && let Some(Listener { address, .. }) = self.listeners.table.get(&id)
        {
            tracing::warn!(%address, %error, "cannot accept; clients wait in the backlog");
            self.listeners.warned_at = Some(self.time);
        }
    }

    pub(crate) fn resume_accepting(&mut self) {
        if self.listeners.retry_at != Time::NEVER {
            self.listeners.retry_at = Time::NEVER;
            for (id, listener) in &self.listeners.table {
                self.engine.set_accepting(*id, !listener.paused);
            }
        }
    }
}

type Client = (Socket, Address, Option<Place>);
