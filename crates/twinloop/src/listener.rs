//! Listening: binding, sharing a port with the group, and admitting clients.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use twinloop_engine::{BindOptions, Close, OsListener, Socket, Token};

use crate::conn::State;
use crate::handler::{HOUSE, HandlerId};
use crate::thread::Place;
use crate::timer::Time;
use crate::{
    Address, CloseReason, ConnId, Cx, Endpoint, Error, Limits, Loop, Result, SocketOptions, Spread,
    ToEndpoint,
};

/// How long accepting rests after an error, unless a connection closes sooner.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The most refused clients that are given time to read the refusal.
const MAX_REFUSALS: usize = 128;

/// The settings of one listener. What is not set here comes from the [`Builder`](crate::Builder).
#[derive(Clone, Debug, Default)]
pub struct ListenOptions {
    bind: BindOptions,
    socket: Option<SocketOptions>,
    limits: Option<Limits>,
    exempt: bool,
}

impl ListenOptions {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// The limits of its connections.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// The socket options of its connections.
    pub fn socket_options(self, options: SocketOptions) -> Self {
        Self { socket: Some(options), ..self }
    }

    /// How many clients may wait to be accepted. The default is the system's maximum.
    pub fn backlog(mut self, clients: u32) -> Self {
        self.bind.backlog = clients;
        self
    }

    /// `SO_REUSEADDR`. On by default, so that a restart binds at once.
    pub fn reuse_address(mut self, on: bool) -> Self {
        self.bind.reuse_address = on;
        self
    }

    /// `SO_REUSEPORT`, to share the port with other processes. Off by default.
    pub fn reuse_port(mut self, on: bool) -> Self {
        self.bind.reuse_port = on;
        self
    }

    /// `IPV6_V6ONLY`. Off by default, so that `[::]` takes IPv4 clients too.
    pub fn only_v6(mut self, on: bool) -> Self {
        self.bind.only_v6 = on;
        self
    }

    /// Leaves its clients out of the connection limit, as an admin port needs. Off by default.
    pub fn exempt_from_limit(self, exempt: bool) -> Self {
        Self { exempt, ..self }
    }
}

/// A listener that the first loop of a group set up, for the others to join.
#[derive(Clone)]
pub(crate) struct Port {
    /// What was asked for, by which the others recognise it.
    asked: Endpoint,
    bound: Address,
    /// Whether each loop binds a socket of its own.
    reused: bool,
    /// The indexes of the loops that listen on it.
    members: Vec<usize>,
}

struct Listener {
    address: Address,
    handler: HandlerId,
    limits: Rc<Limits>,
    exempt: bool,
    paused: bool,
    /// Its place among the group's ports, if every loop has it.
    port: Option<usize>,
    /// The loops that its clients are dealt to, the next one first. Empty if they all stay here.
    deal_to: VecDeque<usize>,
}

pub(crate) struct Listeners {
    table: BTreeMap<Token, Listener>,
    next_token: u32,
    /// Whether the group is being set up, so that listeners are shared with its other loops.
    sharing: bool,
    /// When to try again, while accepting rests after an error.
    pub retry_at: Time,
    warned_at: Option<Time>,
    refusals: VecDeque<ConnId>,
}

impl Listeners {
    pub fn new(sharing: bool) -> Self {
        let (table, refusals) = Default::default();
        Self { table, next_token: 0, sharing, retry_at: Time::NEVER, warned_at: None, refusals }
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Gives the builder's listeners, which the loop's own handler holds at first, to `handler`.
    pub fn claim(&mut self, handler: HandlerId) {
        let unclaimed = self.table.values_mut().filter(|listener| listener.handler == HOUSE);
        unclaimed.for_each(|listener| listener.handler = handler);
    }

    pub fn has_unclaimed(&self) -> bool {
        self.table.first_key_value().is_some_and(|(_, first)| first.handler == HOUSE)
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.table.values().map(|listener| listener.address.clone()).collect()
    }

    pub fn address(&self, id: Token) -> Option<Address> {
        self.table.get(&id).map(|listener| listener.address.clone())
    }

    fn find(&self, wanted: impl Fn(&Listener) -> bool) -> Option<Token> {
        self.table.iter().find(|(_, listener)| wanted(listener)).map(|(id, _)| *id)
    }
}

/// Listening. While a group is being set up, the loops that make the same call share one port.
impl Cx {
    /// Listens for the current handler, and returns the bound address, which tells the port if 0
    /// was asked for.
    ///
    /// A host name is looked up on this thread, and the first of its addresses that this machine
    /// has is bound, IPv4 before IPv6. The socket file of a `unix:` address replaces a stale one,
    /// and is removed when the listener closes.
    pub fn listen(&mut self, on: impl ToEndpoint) -> Result<Address> {
        self.listen_with(on, ListenOptions::new())
    }

    /// Listens for the current handler, with options.
    pub fn listen_with(&mut self, on: impl ToEndpoint, options: ListenOptions) -> Result<Address> {
        let endpoint = on.to_endpoint()?;
        self.add_listener(&endpoint, options, |cx, id, bind| {
            let candidates = match &endpoint {
                Endpoint::Address(address) => vec![address.clone()],
                Endpoint::Host(host, port) => {
                    let mut found = cx.config.resolver.resolve(host, *port)?;
                    found.sort_by_key(std::net::SocketAddr::is_ipv6);
                    found.into_iter().map(Address::Tcp).collect()
                }
            };
            let mut outcome = Err(io::Error::other("the name has no address"));
            for address in &candidates {
                outcome = cx.engine.bind(id, address, bind);
                if !outcome.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::AddrNotAvailable) {
                    break;
                }
            }
            outcome
        })
    }

    /// Accepts for the current handler on a socket that already listens, such as one inherited
    /// from the process that this one replaces. The loop uses a duplicate of the descriptor.
    pub fn listen_on(
        &mut self,
        socket: &impl std::os::fd::AsFd,
        options: ListenOptions,
    ) -> Result<Address> {
        let socket = socket2::SockRef::from(socket);
        let endpoint = Endpoint::Address(socket.local_addr()?.into());
        self.add_listener(&endpoint, options, |cx, id, bind| {
            // Nothing is known of how it was bound, so the other loops cannot do the same.
            bind.reuse_port = false;
            cx.engine.listen_on(id, OsListener::from_socket(socket.try_clone()?, &bind.socket)?)
        })
    }

    fn add_listener(
        &mut self,
        endpoint: &Endpoint,
        options: ListenOptions,
        open: impl FnOnce(&mut Self, Token, &mut BindOptions) -> io::Result<Address>,
    ) -> Result<Address> {
        if self.is_stopping() {
            return Err(Error::Stopped);
        }
        let ListenOptions { mut bind, socket, limits, exempt } = options;
        bind.socket = socket.unwrap_or_else(|| self.config.socket.clone());
        let id = Token(self.listeners.next_token);
        let founds = self.listeners.sharing && self.index == 0;
        let spreads = self.listeners.sharing && self.config.spread == Spread::ReusePort;
        bind.reuse_port |= spreads;

        let failed = |cause| Error::Listen { endpoint: endpoint.clone(), cause };
        let (address, port) = match self.join_port(endpoint) {
            Some((index, Port { bound, reused, .. })) => {
                if reused {
                    self.engine.bind(id, &bound, &bind).map_err(failed)?;
                }
                (bound, Some(index))
            }
            None => {
                let bound = open(self, id, &mut bind).map_err(failed)?;
                let reused = spreads && bind.reuse_port && bound.as_tcp().is_some();
                let index = founds.then(|| {
                    let (asked, bound, mut ports) =
                        (endpoint.clone(), bound.clone(), self.group.ports());
                    ports.push(Port { asked, bound, reused, members: vec![0] });
                    ports.len() - 1
                });
                (bound, index)
            }
        };
        tracing::debug!(%address, loop_index = self.index, "listening");
        let limits = limits.map_or_else(|| self.limits.clone(), Rc::new);
        let (handler, deal_to) = (self.current, VecDeque::new());
        let listener = Listener {
            address: address.clone(),
            handler,
            limits,
            exempt,
            paused: false,
            port,
            deal_to,
        };
        self.listeners.table.insert(id, listener);
        self.listeners.next_token += 1;
        Ok(address)
    }

    /// Joins the first port that was asked for in these words and that this loop is not on yet.
    fn join_port(&self, endpoint: &Endpoint) -> Option<(usize, Port)> {
        let mut ports = self.listeners.sharing.then(|| self.group.ports())?;
        let wanted = |port: &Port| port.asked == *endpoint && !port.members.contains(&self.index);
        let index = ports.iter().position(wanted)?;
        ports[index].members.push(self.index);
        Some((index, ports[index].clone()))
    }

    /// Called once all the group's loops are set up. Later listeners are this loop's alone.
    pub(crate) fn end_sharing(&mut self) {
        self.listeners.sharing = false;
        let ports = self.group.ports();
        for listener in self.listeners.table.values_mut().filter(|_| self.index == 0) {
            if let Some(port) = listener.port.map(|index| &ports[index]).filter(|port| !port.reused)
            {
                listener.deal_to.extend(&port.members);
                listener.deal_to.make_contiguous().sort();
            }
        }
    }

    /// Closes the listener that is bound to `address`, on every loop that shares it, and tells
    /// whether there was one. Its connections go on.
    pub fn unlisten(&mut self, address: &Address) -> bool {
        let Some(id) = self.listeners.find(|own| own.address == *address) else { return false };
        if let Some(port) = self.close_listener(id) {
            self.group.broadcast(move |lp| {
                let twin = lp.cx.listeners.find(|own| own.port == Some(port));
                twin.map(|id| lp.cx.close_listener(id));
            });
        }
        true
    }

    /// Pauses or resumes this loop's accepting on the listener that is bound to `address`.
    /// Meanwhile clients wait in the backlog. A loop that is dealt its clients still gets them.
    pub fn set_accepting(&mut self, address: &Address, on: bool) {
        for (id, listener) in &mut self.listeners.table {
            if listener.address == *address {
                listener.paused = !on;
                self.engine.set_accepting(*id, on);
            }
        }
    }

    fn close_listener(&mut self, id: Token) -> Option<usize> {
        self.engine.unbind(id);
        self.listeners.table.remove(&id)?.port
    }

    pub(crate) fn close_listeners(&mut self) {
        while let Some(id) = self.listeners.find(|_| true) {
            self.close_listener(id);
        }
    }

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
