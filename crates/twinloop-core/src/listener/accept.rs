//! Admitting clients: the connection limit, and resting after an error or for want of descriptors.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use twinloop_engine::{Address, Socket, Token, sys};

use super::Listeners;
use super::ports::Client;
use crate::conn::{CloseReason, Conns, Role};
use crate::descriptors::Claim;
use crate::env::Env;
use crate::id::{BUILT_IN, Slot};
use crate::thread::lock;
use crate::timer::{Alarm, Time};

/// How long accepting rests, unless a connection closes sooner.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How often a rest is logged.
const WARN_EVERY: Duration = Duration::from_secs(10);

/// The most refused clients that are given time to read the refusal.
const MAX_REFUSALS: usize = 128;

/// Why no listener of the loop accepts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rest {
    AfterError,
    ForDescriptors,
}

impl Listeners {
    /// Deals a client to a loop, which may be this one, or refuses it.
    pub fn on_accepted(
        &mut self,
        env: &mut Env,
        conns: &mut Conns,
        id: Token,
        socket: Socket,
        peer: Address,
    ) {
        let Some(listener) = self.table.get(&id) else { return socket.reset() };
        let descriptor = socket.descriptor();
        if !listener.exempt && !self.ports.take_place() {
            return self.refuse(env, conns, socket, peer);
        }
        let client = Client {
            socket: Some(socket),
            peer,
            place: (!listener.exempt).then(|| self.ports.clone()),
            _descriptors: Claim::new(if descriptor.is_some() { 2 } else { 0 }),
        };
        let has_room =
            descriptor.is_none_or(|number| self.descriptor_limit.has_room(env.now(), number + 1));
        lock(&listener.rotation).add(self.loop_index, client);
        if !has_room {
            self.rest(
                env,
                id,
                Rest::ForDescriptors,
                &"the last descriptors are kept for dials and files",
            );
        }
    }

    /// Makes a connection of the next client that waits for this loop. The caller tells the handler.
    pub fn admit(
        &mut self,
        env: &mut Env,
        conns: &mut Conns,
        id: Token,
    ) -> Option<(Slot, Address)> {
        let listener = self.table.get_mut(&id)?;
        let mut rotation = lock(&listener.rotation);
        let (client, wants_clients) = (rotation.take(self.loop_index), rotation.wants_clients());
        drop(rotation);
        listener.set_accepting(env, id, wants_clients && self.rest.is_none() && !self.suspended);

        let mut client = client?;
        let role = if client.place.is_some() { Role::Counted } else { Role::Uncounted };
        let (settings, socket) =
            ((listener.handler, role, listener.limits.clone()), client.socket.take()?);
        match conns.open(env, settings, socket, client.peer.clone()) {
            Ok(conn) => {
                client.place = None;
                env.stats.accepted += 1;
                Some((conn.slot, listener.address.clone()))
            }
            Err(error) => {
                if env.may_warn() {
                    tracing::warn!(%error, "cannot take on an accepted client");
                }
                env.stats.accept_errors += 1;
                None
            }
        }
    }

    /// Has `admit` called in a later turn, if more clients wait for this loop.
    pub fn come_back_for_more(&self, id: Token) {
        if self.table.get(&id).is_some_and(|it| lock(&it.rotation).has_clients_for(self.loop_index))
        {
            self.waker.wake_by_ref();
        }
    }

    /// Sends the refusal message, if there is one, and closes so that the client can read it.
    fn refuse(&mut self, env: &mut Env, conns: &mut Conns, socket: Socket, peer: Address) {
        tracing::debug!(%peer, "refused at the connection limit");
        env.stats.refused += 1;
        let Some(message) = &self.settings.refusal else { return };
        if self.refusals.len() == MAX_REFUSALS
            && let Some(oldest) = self.refusals.pop_front()
            && conns.find(oldest).is_some()
        {
            conns.end(env, oldest.slot, CloseReason::LingerTimeout);
        }
        let settings = (BUILT_IN, Role::Refused, self.settings.limits.clone());
        if let Ok(conn) = conns.open(env, settings, socket, peer) {
            conns.write_shared(env, conn, message);
            conns.close(env, conn.slot);
            self.refusals.push_back(conn);
        }
    }

    pub fn on_accept_failed(&mut self, env: &mut Env, id: Token, error: &io::Error) {
        if let Some(listener) = self.table.get_mut(&id) {
            listener.socket = listener.socket.map(|_| false);
        }
        self.rest(env, id, Rest::AfterError, error);
    }

    fn rest(&mut self, env: &mut Env, id: Token, rest: Rest, why: &dyn Display) {
        let now = env.now();
        env.stats.accept_errors += 1;
        self.rest = Some(rest);
        env.alarms.set(&mut self.rest_timer, now + ACCEPT_RETRY, Alarm::Accept);
        self.update_accepting(env);
        if self.warned_at.is_none_or(|at| now - at >= WARN_EVERY)
            && let Some(listener) = self.table.get(&id)
        {
            tracing::warn!(address = %listener.address, error = %why, "cannot accept; clients wait in the backlog");
            self.warned_at = Some(now);
        }
    }

    /// Notes that a connection has given up its slot.
    pub fn on_removed(&mut self, env: &mut Env, role: Role) {
        if role == Role::Counted {
            self.ports.release_place();
        }
        self.end_rest(env);
    }

    /// Accepts again, unless descriptors are still short.
    pub fn end_rest(&mut self, env: &mut Env) {
        let Some(rest) = self.rest else { return };
        let goes_on = rest == Rest::ForDescriptors
            && !sys::next_descriptor()
                .is_some_and(|next| self.descriptor_limit.has_room(env.now(), next + 1));
        let retry = if goes_on { env.now() + ACCEPT_RETRY } else { Time::NEVER };
        env.alarms.set(&mut self.rest_timer, retry, Alarm::Accept);
        if !goes_on {
            self.rest = None;
            self.update_accepting(env);
        }
    }

    pub(super) fn update_accepting(&mut self, env: &mut Env) {
        for (id, listener) in &mut self.table {
            let on =
                self.rest.is_none() && !self.suspended && lock(&listener.rotation).wants_clients();
            listener.set_accepting(env, *id, on);
        }
    }
}
