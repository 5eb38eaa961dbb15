//! Listening: binding, and sharing a port with the group.

mod accept;
mod options;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;

use twinloop_engine::{BindOptions, OsListener, Token};

pub use self::options::ListenOptions;
use crate::handler::{HOUSE, HandlerId};
use crate::timer::Time;
use crate::{Address, ConnId, Cx, Endpoint, Error, Limits, Result, Spread, ToEndpoint};

/// A listener that one loop of a group set up, for the others to join.
pub(crate) struct Port {
    /// What was asked for, by which the others recognise it.
    asked: Endpoint,
    bound: Address,
    /// Whether each loop binds a socket of its own.
    reused: bool,
    /// The indexes of the loops that listen on it. The first has the socket.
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
            cx.bind_first(&endpoint, |cx, address| cx.engine.bind(id, address, bind))
        })
    }

    /// Binds the first address of `endpoint` that this machine has, trying IPv4 first.
    pub(crate) fn bind_first<T>(
        &mut self,
        endpoint: &Endpoint,
        mut bind: impl FnMut(&mut Self, &Address) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut found = match endpoint {
            Endpoint::Address(address) => return bind(self, address),
            Endpoint::Host(host, port) => self.config.resolver.resolve(host, *port)?,
        };
        found.sort_by_key(std::net::SocketAddr::is_ipv6);
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in found {
            outcome = bind(self, &address.into());
            if !outcome.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::AddrNotAvailable) {
                break;
            }
        }
        outcome
    }

    /// Accepts for the current handler on a socket that already listens, such as one inherited
    /// from the process that this one replaces. The loop uses a duplicate of the descriptor.
    pub fn listen_on(
        &mut self,
        socket: &impl crate::AsDescriptor,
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
        // Only Linux balances the sockets of one port.
        let spreads = cfg!(target_os = "linux")
            && self.listeners.sharing
            && self.config.spread == Spread::ReusePort;
        bind.reuse_port |= spreads;

        let failed = |cause| Error::Listen { endpoint: endpoint.clone(), cause };
        // The lock is held until a new port is listed, so that two loops cannot both found it.
        let group = self.group.clone();
        let mut ports = self.listeners.sharing.then(|| group.ports());
        let joinable = |port: &Port| port.asked == *endpoint && !port.members.contains(&self.index);
        let joined = ports.as_ref().and_then(|ports| ports.iter().position(joinable));
        let (address, port) = match (ports.as_deref_mut(), joined) {
            (Some(ports), Some(index)) => {
                if ports[index].reused {
                    self.engine.bind(id, &ports[index].bound, &bind).map_err(failed)?;
                }
                ports[index].members.push(self.index);
                (ports[index].bound.clone(), joined)
            }
            (ports, _) => {
                let bound = open(self, id, &mut bind).map_err(failed)?;
                let reused = spreads && bind.reuse_port && bound.as_tcp().is_some();
                let (asked, members) = (endpoint.clone(), vec![self.index]);
                let port = Port { asked, bound: bound.clone(), reused, members };
                (
                    bound,
                    ports.map(|ports| {
                        ports.push(port);
                        ports.len() - 1
                    }),
                )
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

    /// Called once all the group's loops are set up. Later listeners are this loop's alone.
    pub(crate) fn end_sharing(&mut self) {
        self.listeners.sharing = false;
        let ports = self.group.ports();
        for listener in self.listeners.table.values_mut() {
            let port = listener.port.map(|index| &ports[index]);
            if let Some(port) = port.filter(|port| !port.reused && port.members[0] == self.index) {
                listener.deal_to.extend(&port.members);
                listener.deal_to.make_contiguous().sort();
            }
        }
    }

    /// What the whole group listens on, once it is set up.
    pub(crate) fn group_addresses(&self) -> Vec<Address> {
        match self.group.len() {
            1 => self.listeners.addresses(),
            _ => self.group.ports().iter().map(|port| port.bound.clone()).collect(),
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
}
