//! Datagrams, each of which travels by itself and so can be lost, doubled or overtaken.

use std::collections::VecDeque;
use std::hash::Hash;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use super::engine::Sim;
use super::tasks::Task;
use super::world::{Action, World};
use super::{EngineId, HostId, Network};
use crate::{Event, Interest, Socket, Token, VirtualDatagram, VirtualUdp};

/// Linux's default receive buffer, and about what it charges for a datagram beside its bytes.
const RECEIVE_BUFFER: usize = 208 << 10;
const OVERHEAD: usize = 768;

const FIRST_EPHEMERAL_PORT: u16 = 32768;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UdpId(u64);

pub(super) struct UdpPort {
    pub host: HostId,
    address: SocketAddr,
    inbox: VecDeque<VirtualDatagram>,
    inbox_bytes: usize,
    /// Who has asked to hear that it is readable.
    watcher: Option<(EngineId, Token)>,
}

impl UdpPort {
    fn overlaps(&self, host: HostId, address: SocketAddr) -> bool {
        let (own, other) = (self.address.ip(), address.ip());
        (self.host, self.address.port()) == (host, address.port())
            && (own == other || own.is_unspecified() || other.is_unspecified())
    }
}

pub(super) struct SimUdp {
    network: Network,
    host: HostId,
    id: UdpId,
}

impl SimUdp {
    pub fn new(network: Network, host: HostId) -> Self {
        let id = UdpId(network.world().serial());
        Self { network, host, id }
    }
}

impl VirtualUdp for SimUdp {
    fn bind(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        let (mut world, host, ip) = (self.network.world(), self.host, address.ip());
        let own_ip = world.hosts.get(&host).map(|host| host.ip);
        if own_ip != Some(ip) && !ip.is_loopback() && !ip.is_unspecified() {
            return Err(io::Error::from_raw_os_error(libc::EADDRNOTAVAIL));
        }
        let ports = match address.port() {
            0 => FIRST_EPHEMERAL_PORT..=u16::MAX,
            port => port..=port,
        };
        let is_free = |at: &SocketAddr| !world.udp.values().any(|port| port.overlaps(host, *at));
        let address = ports.map(|port| SocketAddr::new(ip, port)).find(is_free);
        let address = address.ok_or_else(|| io::Error::from_raw_os_error(libc::EADDRINUSE))?;
        let port = UdpPort { host, address, inbox: VecDeque::new(), inbox_bytes: 0, watcher: None };
        world.udp.insert(self.id, port);
        Ok(address)
    }

    fn send_to(&self, bytes: &[u8], mut to: SocketAddr) {
        let mut world = self.network.world();
        let (Some(host), Some(port)) = (world.hosts.get(&self.host), world.udp.get(&self.id))
        else {
            return;
        };
        let (own_ip, mut from) = (host.ip, port.address);
        if to.ip().is_unspecified() {
            to.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let is_local = to.ip().is_loopback();
        if from.ip().is_unspecified() {
            from.set_ip(if is_local { to.ip() } else { own_ip });
        }
        let target = if is_local { own_ip } else { to.ip() };
        if !world.is_passable((own_ip, target)) || world.chance(|faults| faults.lost_datagrams) {
            return;
        }
        for _ in 0..=u8::from(world.chance(|faults| faults.doubled_datagrams)) {
            let datagram = VirtualDatagram { bytes: bytes.into(), from, to };
            world.transmit(Action::Datagram(target, Box::new(datagram)));
        }
    }

    fn receive(&self) -> Option<VirtualDatagram> {
        let mut world = self.network.world();
        let port = world.udp.get_mut(&self.id)?;
        port.inbox.pop_front().inspect(|next| port.inbox_bytes -= next.bytes.len() + OVERHEAD)
    }

    fn for_watching(&self) -> Socket {
        Socket::Virtual(Box::new(self.id))
    }
}

impl Drop for SimUdp {
    fn drop(&mut self) {
        self.network.world().udp.remove(&self.id);
    }
}

impl World {
    pub fn deliver_datagram(&mut self, target: std::net::IpAddr, datagram: VirtualDatagram) {
        let Some(host) = self.host_at(target) else { return };
        (self.now, datagram.from, datagram.to, datagram.bytes.len()).hash(&mut self.trace);
        let port = self.udp.values_mut().find(|port| port.overlaps(host, datagram.to));
        let Some(port) = port.filter(|port| port.inbox_bytes < RECEIVE_BUFFER) else { return };
        port.inbox_bytes += datagram.bytes.len() + OVERHEAD;
        port.inbox.push_back(datagram);
        if let Some((engine, token)) = port.watcher.take() {
            self.notify(engine, Task::Datagram(token));
        }
    }
}

impl Sim {
    pub fn watch_udp(&mut self, id: Token, socket: UdpId, interest: Interest) {
        let mut world = self.network.world();
        match (world.udp.get_mut(&socket), interest) {
            (None, _) => {}
            (_, Interest::Write) => self.events.push_back(Event::Ready(id, interest)),
            (Some(port), _) if port.inbox.is_empty() => port.watcher = Some((self.id, id)),
            _ => self.later.insert(Task::Datagram(id)),
        }
    }

    pub fn report_datagram(&mut self, id: Token) {
        if self.watched_udp.contains_key(&id) {
            self.events.push_back(Event::Ready(id, Interest::Read));
        }
    }
}
