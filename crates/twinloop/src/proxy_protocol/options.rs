//! Which clients must send a header, and which may.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use ipnet::IpNet;

use crate::Address;

type Choice = Arc<dyn Fn(&Address) -> bool + Send + Sync>;

/// The settings of an [`AcceptProxy`](super::AcceptProxy).
#[derive(Clone)]
#[must_use]
pub struct ProxyOptions {
    pub(super) timeout: Duration,
    pub(super) max_size: usize,
    trusted: Option<Arc<[Network]>>,
    listeners: Option<Choice>,
}

impl Default for ProxyOptions {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(5), max_size: 4096, trusted: None, listeners: None }
    }
}

impl ProxyOptions {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long a client has to send its whole header. The default is 5 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The most bytes in a header, with its extensions, which are skipped. The default is 4,096.
    pub fn max_size(self, max_size: usize) -> Self {
        Self { max_size, ..self }
    }

    /// Closes every TCP client that connects from outside these networks. By default every client
    /// is trusted, so only the balancer should be able to reach the port.
    ///
    /// The permissions of a Unix socket decide who may connect, so its clients are always trusted.
    pub fn trust(self, networks: impl IntoIterator<Item = Network>) -> Self {
        Self { trusted: Some(networks.into_iter().collect()), ..self }
    }

    /// Requires a header only on the listeners for whose bound address `choose` returns `true`. The
    /// others do not look for one. By default it is required on all the handler's listeners.
    pub fn listeners(self, choose: impl Fn(&Address) -> bool + Send + Sync + 'static) -> Self {
        Self { listeners: Some(Arc::new(choose)), ..self }
    }

    pub(super) fn applies_to(&self, listener: &Address) -> bool {
        self.listeners.as_ref().is_none_or(|choose| choose(listener))
    }

    pub(super) fn trusts(&self, peer: &Address) -> bool {
        match (&self.trusted, peer) {
            (Some(trusted), Address::Tcp(peer)) => trusted.iter().any(|it| it.contains(peer.ip())),
            _ => true,
        }
    }
}

impl fmt::Debug for ProxyOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ProxyOptions");
        fields.field("timeout", &self.timeout).field("max_size", &self.max_size);
        fields.field("trusted", &self.trusted).finish_non_exhaustive()
    }
}

/// A range of IP addresses, parsed from text such as `10.0.0.0/8`, `fd00::/8` or `192.0.2.7`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpNet);

impl Network {
    /// An IPv4 peer is also in a network that was written as `::ffff:a.b.c.d`.
    fn contains(self, ip: IpAddr) -> bool {
        match (self.0, ip) {
            (IpNet::V6(network), IpAddr::V4(ip)) => {
                network.prefix_len() >= 96 && network.contains(&ip.to_ipv6_mapped())
            }
            (network, ip) => network.contains(&ip),
        }
    }
}

impl From<IpAddr> for Network {
    fn from(ip: IpAddr) -> Self {
        Self(ip.into())
    }
}

impl FromStr for Network {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let bare = text.trim().replace(['[', ']'], "");
        let network = bare.parse().map(Self).or_else(|_| bare.parse::<IpAddr>().map(Self::from));
        network.map_err(|_| {
            let why = format!("{text:?} is not an IP address, or a network such as 10.0.0.0/8");
            io::Error::new(io::ErrorKind::InvalidInput, why)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_holds_the_addresses_that_its_text_names() {
        let holds = |network: &str, ip: &str| {
            network.parse::<Network>().unwrap().contains(ip.parse().unwrap())
        };
        for network in ["10.1.2.3", " 10.0.0.0/8\n", "10.9.9.9/8", "::ffff:10.1.2.3"] {
            assert!(holds(network, "10.1.2.3") && !holds(network, "11.1.2.3"), "{network}");
        }
        assert!(holds("[::1]", "::1") && holds("fd00::/8", "fd12::1"));
        assert!(!holds("::/0", "10.1.2.3") && !holds("0.0.0.0/0", "::1"));
        for text in ["", "10.0.0.0/33", "10.0.0.1:80", "localhost"] {
            assert!(text.parse::<Network>().is_err(), "{text}");
        }
    }
}
