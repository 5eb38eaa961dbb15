//! Dialling: a name is resolved off the loop, and its addresses are raced as RFC 8305 says.

mod options;
mod resolver;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use slab::Slab;
use twinloop_engine::{Socket, Token};

pub use self::options::DialOptions;
pub use self::resolver::Resolver;
use self::resolver::attempt_order;
pub(crate) use self::resolver::system_resolver;
use crate::conn::{Conn, Slot, State};
use crate::notice::Notice;
use crate::timer::Time;
use crate::{Address, ConnId, Cx, Endpoint, Error, ToEndpoint};

/// How soon a Unix listener with a full backlog is tried again. No event tells of room there.
const BACKLOG_RETRY: Duration = Duration::from_millis(10);

struct Dial {
    endpoint: Endpoint,
    options: DialOptions,
    deadline: Time,
    resolving: bool,
    untried: VecDeque<Address>,
    next_attempt_at: Time,
    under_way: Vec<Token>,
    first_error: Option<io::Error>,
}

#[derive(Default)]
pub(crate) struct Dials {
    by_slot: BTreeMap<Slot, Dial>,
    /// Indexed by the engine's token. A cancelled attempt stays until its event.
    attempts: Slab<(ConnId, Address)>,
}

impl Dials {
    /// Whether the engine still has the socket of an attempt, if only a cancelled one.
    pub fn has_attempts(&self) -> bool {
        !self.attempts.is_empty()
    }
}

/// Dialling.
impl Cx {
    /// Connects for the current handler. The id can be written to at once.
    ///
    /// Either `on_open` or `on_dial_failed` follows, the latter for a bad address too. A dialled
    /// connection is never stopped by its own backlog: see [`link`](Self::link).
    ///
    /// Once the loop has ended, as in the callbacks that a drop causes, the id is stale from the
    /// start and nothing follows.
    pub fn dial(&mut self, to: impl ToEndpoint) -> ConnId {
        self.dial_with(to, DialOptions::new())
    }

    /// Connects for the current handler, with options.
    pub fn dial_with(&mut self, to: impl ToEndpoint, mut options: DialOptions) -> ConnId {
        let now = self.tick();
        let limits = options.limits.take().map_or_else(|| self.limits.clone(), Rc::new);
        let id = self.conns.insert(Conn::new(self.current, limits, State::DIALLING, now));
        match to.to_endpoint() {
            _ if self.over => self.forget(id.slot),
            Ok(endpoint) => self.start_dial(id, endpoint, options),
            Err(error) => self.report_dial(id.slot, error),
        }
        id
    }

    fn start_dial(&mut self, id: ConnId, endpoint: Endpoint, options: DialOptions) {
        tracing::debug!(conn = %id, %endpoint, "dialling");
        let mut dial = Dial {
            endpoint: endpoint.clone(),
            deadline: self.time + options.timeout,
            options,
            resolving: false,
            untried: VecDeque::new(),
            next_attempt_at: self.time,
            under_way: Vec::new(),
            first_error: None,
        };
        match endpoint {
            Endpoint::Address(address) => dial.untried.push_back(address),
            Endpoint::Host(host, port) => {
                let resolver = self.config.resolver.clone();
                let look_up = move || resolver.resolve(&host, port);
                let pool = self.pools.resolvers.clone();
                let started = self.run_on(&pool, look_up, move |lp, found| {
                    let panicked = |error: Error| Err(io::Error::other(error));
                    lp.cx.on_resolved(id, found.unwrap_or_else(panicked));
                });
                dial.resolving = started.is_ok();
                dial.first_error = started.err().map(Into::into);
            }
        }
        self.dials.by_slot.insert(id.slot, dial);
        self.review(id.slot);
    }

    fn dial_of(&mut self, id: ConnId) -> Option<&mut Dial> {
        self.conns.get(id).and_then(|_| self.dials.by_slot.get_mut(&id.slot))
    }

    fn on_resolved(&mut self, id: ConnId, found: io::Result<Vec<SocketAddr>>) {
        let Some(dial) = self.dial_of(id) else { return };
        dial.resolving = false;
        match found {
            Ok(found) => dial.untried = attempt_order(found, dial.options.source.map(|s| s.ip())),
            Err(error) => dial.first_error = Some(error),
        }
        self.review(id.slot);
    }

    /// Starts the next attempt if it is due, or fails the dial. Returns when to look again.
    pub(crate) fn advance_dial(&mut self, slot: Slot) -> Time {
        let (id, now) = (self.conns.id(slot), self.time);
        let Some(dial) = self.dials.by_slot.get_mut(&slot) else { return Time::NEVER };
        if dial.deadline <= now {
            let what = if dial.resolving { "the name did not resolve" } else { "no answer" };
            let message = format!("timed out: {what} within {:?}", dial.options.timeout);
            self.fail_dial(slot, io::Error::new(ErrorKind::TimedOut, message));
            return Time::NEVER;
        }
        while dial.next_attempt_at <= now
            && let Some(address) = dial.untried.pop_front()
        {
            let attempt = Token(self.dials.attempts.vacant_key() as u32);
            let source = dial.options.source.map(Address::Tcp);
            let options = dial.options.socket.as_ref().unwrap_or(&self.config.socket);
            match self.engine.connect(attempt, &address, source.as_ref(), options) {
                Ok(()) => {
                    self.dials.attempts.insert((id, address));
                    dial.under_way.push(attempt);
                    dial.next_attempt_at = now + dial.options.attempt_delay;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    dial.untried.push_back(address);
                    dial.next_attempt_at = now + BACKLOG_RETRY;
                }
                Err(error) => _ = dial.first_error.get_or_insert(error),
            }
        }
        if !dial.untried.is_empty() {
            return dial.deadline.min(dial.next_attempt_at);
        }
        if dial.resolving || !dial.under_way.is_empty() {
            return dial.deadline;
        }
        let none = || io::Error::new(ErrorKind::NotFound, "the name has no usable address");
        let cause = dial.first_error.take().unwrap_or_else(none);
        self.fail_dial(slot, cause);
        Time::NEVER
    }

    /// Returns the connection, if this attempt has made it.
    pub(crate) fn on_connected(
        &mut self,
        attempt: Token,
        result: io::Result<Socket>,
    ) -> Option<ConnId> {
        let (id, address) = self.dials.attempts.remove(attempt.0 as usize);
        self.dial_of(id)?.under_way.retain(|other| *other != attempt);
        let socket = result.and_then(|socket| refuse_self_connection(socket, &address));
        if let Err(error) = socket.and_then(|socket| self.engine.adopt(id.slot, socket, &address)) {
            let dial = self.dial_of(id)?;
            dial.first_error.get_or_insert(error);
            dial.next_attempt_at = Time::default();
            self.review(id.slot);
            return None;
        }
        self.end_dial(id.slot);
        self.stats.dialled += 1;
        self.connected(id, address);
        self.mark_dirty(id.slot);
        Some(id)
    }

    fn end_dial(&mut self, slot: Slot) -> Option<Endpoint> {
        let dial = self.dials.by_slot.remove(&slot)?;
        dial.under_way.into_iter().for_each(|attempt| self.engine.cancel_connect(attempt));
        Some(dial.endpoint)
    }

    pub(crate) fn fail_dial(&mut self, slot: Slot, cause: io::Error) {
        if let Some(endpoint) = self.end_dial(slot) {
            self.report_dial(slot, Error::Dial { endpoint, cause });
        }
    }

    fn report_dial(&mut self, slot: Slot, error: Error) {
        let id = self.conns.id(slot);
        tracing::debug!(conn = %id, %error, "not connected");
        self.stats.dials_failed += 1;
        self.bury(slot);
        self.notices.push(Notice::DialFailed(id, Box::new(error)));
    }
}

/// A dial to a closed local port can be given that very port as its own, and reach itself.
fn refuse_self_connection(socket: Socket, peer: &Address) -> io::Result<Socket> {
    match (&socket, peer.as_tcp()) {
        (Socket::Os(os), Some(peer)) if os.local_addr()?.as_socket() == Some(peer) => {
            os.set_linger(Some(Duration::ZERO))?;
            Err(ErrorKind::ConnectionRefused.into())
        }
        _ => Ok(socket),
    }
}
