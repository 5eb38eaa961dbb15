//! Sending and receiving datagrams in batches, with the address that each was sent to.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;

use std::net::{IpAddr, SocketAddr};

#[cfg(target_os = "linux")]
pub use self::linux::{BATCH, Offloads};
#[cfg(not(target_os = "linux"))]
pub use self::portable::{BATCH, Offloads};

/// What a read has left in the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Left {
    /// The read found the socket empty at its end.
    Nothing,
    /// There may be more.
    Unknown,
}

/// Datagrams of one size that go, or came, together. The last may be shorter.
#[derive(Clone, Copy, Debug)]
pub struct Segments<'a> {
    /// All their bytes.
    pub bytes: &'a [u8],
    /// The length of each.
    pub size: usize,
    /// The other end.
    pub peer: SocketAddr,
    /// This machine's address, where it is known or chosen.
    pub local: Option<IpAddr>,
}

impl Segments<'_> {
    /// Gives IPv4 addresses their own form, also on an IPv6 socket.
    fn canonical(self) -> Self {
        let local = self.local.map(|ip| ip.to_canonical());
        Self { peer: crate::address::canonical(self.peer), local, ..self }
    }
}
