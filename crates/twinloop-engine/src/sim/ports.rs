//! Listening ports, and the handshake that makes a connection.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::stream::EndId;
use super::tasks::Task;
use super::world::{Action, World};
use super::{EngineId, HostId};
use crate::{Address, BindOptions, Close, SocketOptions, Token};

const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;

/// Linux's `tcp_syn_retries`. Each waits twice as long as the last, from one second.
const SYN_RETRIES: u32 = 6;

pub(super) struct Port {
    pub engine: EngineId,
    id: Token,
    address: Address,
    options: BindOptions,
    pub accepting: bool,
    pub backlog: VecDeque<EndId>,
}

/// Whether a socket that is bound to `bound` hears a connect to `target`.
fn covers(bound: &Address, target: &Address) -> bool {
    match (bound.as_tcp(), target.as_tcp()) {
        (Some(bound), Some(target)) if bound.ip().is_unspecified() => bound.port() == target.port(),
        _ => bound == target,
    }
}

fn fail<T>(error: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(error))
}

impl World {
    pub fn port(&mut self, engine: EngineId, id: Token) -> Option<&mut Port> {
        self.ports.iter_mut().find(|port| (port.engine, port.id) == (engine, id))
    }

    fn own_ip(&self, host: HostId) -> io::Result<IpAddr> {
        self.hosts.get(&host).map_or_else(|| fail(libc::ENETDOWN), |host| Ok(host.ip))
    }

    /// The host's listeners whose addresses overlap with `address`.
    fn rivals(&self, host: HostId, address: &Address) -> impl Iterator<Item = &Port> {
        let bound = self.ports.iter().filter(move |port| port.engine.host == host);
        bound.filter(|port| covers(&port.address, address) || covers(address, &port.address))
    }

    /// Checks that the host has this address, and picks a port for 0.
    fn claim(&mut self, host: HostId, mut address: SocketAddr) -> io::Result<Address> {
        let ip = address.ip();
        if ip != self.own_ip(host)? && !ip.is_loopback() && !ip.is_unspecified() {
            return fail(libc::EADDRNOTAVAIL);
        }
        let any_port = address.port() == 0;
        for _ in EPHEMERAL_PORTS {
            if let Some(host) = self.hosts.get_mut(&host).filter(|_| any_port) {
                let next = Some(host.last_port + 1).filter(|port| EPHEMERAL_PORTS.contains(port));
                host.last_port = next.unwrap_or(*EPHEMERAL_PORTS.start());
                address.set_port(host.last_port);
            }
            if !any_port || self.rivals(host, &address.into()).next().is_none() {
                break;
            }
        }
        Ok(address.into())
    }

    pub fn bind(
        &mut self,
        engine: EngineId,
        id: Token,
        address: &Address,
        options: &BindOptions,
    ) -> io::Result<Address> {
        let host = engine.host;
        let address = match address {
            Address::Tcp(address) => self.claim(host, *address)?,
            path => self.own_ip(host).map(|_| path.clone())?,
        };
        if self.port(engine, id).is_some() {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, "the token is in use"));
        }
        let may_share = options.reuse_port && address.as_tcp().is_some();
        if self.rivals(host, &address).any(|port| !(may_share && port.options.reuse_port)) {
            return fail(libc::EADDRINUSE);
        }
        let (options, backlog) = (options.clone(), VecDeque::new());
        let port = Port { engine, id, address: address.clone(), options, accepting: true, backlog };
        self.ports.push(port);
        Ok(address)
    }

    /// Closes the listeners that `which` picks, and resets the clients in their backlogs.
    pub fn unbind(&mut self, which: impl Fn(EngineId, Token) -> bool) {
        let gone = self.ports.extract_if(.., |port| which(port.engine, port.id));
        for end in Vec::from_iter(gone.flat_map(|port| port.backlog)) {
            self.close(end, Close::Reset);
        }
    }

    pub fn connect(
        &mut self,
        host: HostId,
        target: &Address,
        source: Option<&Address>,
        options: &SocketOptions,
    ) -> io::Result<EndId> {
        let own = self.own_ip(host)?;
        let (far, local) = match target.as_tcp().map(|target| target.ip()) {
            None => (own, Address::Unix(Default::default())),
            Some(ip) => {
                let (near, far) =
                    if ip.is_loopback() || ip.is_unspecified() { (ip, own) } else { (own, ip) };
                let source = source.and_then(Address::as_tcp).unwrap_or((near, 0).into());
                let ip = if source.ip().is_unspecified() { near } else { source.ip() };
                (far, self.claim(host, (ip, source.port()).into())?)
            }
        };
        let end = self.add_end(host, (own, far), (local, target.clone()), options);
        match target {
            Address::Tcp(_) => self.transmit(Action::Syn(end, 0)),
            // A Unix connect is made at once, whatever becomes of its listener afterwards.
            Address::Unix(_) => {
                self.on_syn(end, 0);
                self.ends.entry(end).and_modify(|end| end.connected = end.peer.is_some());
            }
        }
        Ok(end)
    }

    pub fn on_syn(&mut self, id: EndId, retries: u32) {
        let refused = self.chance(|faults| faults.refusals);
        let Some(end) = self.ends.get(&id) else { return };
        let (route, host) = (end.route, self.host_at(end.route.1));
        let hears =
            |port: &Port| Some(port.engine.host) == host && covers(&port.address, &end.remote);
        let hearers = Vec::from_iter((0..self.ports.len()).filter(|&at| hears(&self.ports[at])));
        // Among the sockets of one port, the kernel chooses by a hash of the client's address.
        let mut hasher = DefaultHasher::new();
        (self.seed, end.local.as_tcp()).hash(&mut hasher);
        let choice = hasher.finish() % hearers.len().max(1) as u64;
        let index = hearers.get(choice as usize).copied().filter(|_| !refused);
        let is_full = |port: &Port| port.backlog.len() > port.options.backlog as usize;
        if !self.is_passable(route) || index.is_some_and(|index| is_full(&self.ports[index])) {
            let at = self.now + Duration::from_secs(1 << retries);
            return match retries {
                SYN_RETRIES => self.schedule(at, Action::Answer(id, Some(libc::ETIMEDOUT))),
                _ => self.schedule(at, Action::Syn(id, retries + 1)),
            };
        }
        let Some(index) = index else {
            return self.transmit(Action::Answer(id, Some(libc::ECONNREFUSED)));
        };

        let Port { engine, id: listener, ref options, .. } = self.ports[index];
        let (addresses, options) =
            ((end.remote.clone(), end.local.clone()), options.socket.clone());
        let accepted = self.add_end(engine.host, (route.1, route.0), addresses, &options);
        for (end, peer) in [(id, accepted), (accepted, id)] {
            self.ends.entry(end).and_modify(|end| end.peer = Some(peer));
        }
        self.ports[index].backlog.push_back(accepted);
        self.notify(engine, Task::Accept(listener));
        self.transmit(Action::Answer(id, None));
    }

    pub fn on_answer(&mut self, id: EndId, refusal: Option<i32>) {
        match refusal {
            Some(error) => self.break_off(id, error),
            None => {
                self.ends.entry(id).and_modify(|end| end.connected = true);
                self.touch(id);
            }
        }
    }
}
