//! A UDP socket's options.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};

use super::UdpSocket;

/// Defines an option's setter and getter, in terms of the standard library's of the same names.
macro_rules! options {
    ($($name:literal: $type:ty, $set:ident, $get:ident;)+) => {$(
        #[doc = concat!("Sets `", $name, "`. It has no effect in a simulation.")]
        pub fn $set(&self, value: $type) -> io::Result<()> {
            self.os.as_ref().map_or(Ok(()), |socket| socket.$set(value))
        }

        #[doc = concat!("The value of `", $name, "`.")]
        pub fn $get(&self) -> io::Result<$type> {
            self.socket()?.$get()
        }
    )+};
}

impl UdpSocket {
    /// The socket, for any option. Do not send or receive on it, or make it blocking.
    ///
    /// # Errors
    ///
    /// `Unsupported` in a simulation.
    pub fn socket(&self) -> io::Result<&std::net::UdpSocket> {
        let simulated = || io::Error::new(ErrorKind::Unsupported, "the socket is simulated");
        self.os.as_deref().ok_or_else(simulated)
    }

    options! {
        "SO_BROADCAST": bool, set_broadcast, broadcast;
        "IP_TTL": u32, set_ttl, ttl;
        "IP_MULTICAST_TTL": u32, set_multicast_ttl_v4, multicast_ttl_v4;
        "IP_MULTICAST_LOOP": bool, set_multicast_loop_v4, multicast_loop_v4;
        "IPV6_MULTICAST_LOOP": bool, set_multicast_loop_v6, multicast_loop_v6;
    }

    /// Joins an IPv4 multicast group on the interface that has this address.
    pub fn join_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        self.socket()?.join_multicast_v4(&group, &interface)
    }

    /// Leaves an IPv4 multicast group.
    pub fn leave_multicast_v4(&self, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
        self.socket()?.leave_multicast_v4(&group, &interface)
    }

    /// Joins an IPv6 multicast group on the interface that has this index.
    pub fn join_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()> {
        self.socket()?.join_multicast_v6(group, interface)
    }

    /// Leaves an IPv6 multicast group.
    pub fn leave_multicast_v6(&self, group: &Ipv6Addr, interface: u32) -> io::Result<()> {
        self.socket()?.leave_multicast_v6(group, interface)
    }
}
