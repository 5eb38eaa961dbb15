//! Datagrams off Linux, through quinn-udp.

use std::array;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::SockRef;

use super::{Left, Segments};
use crate::sys::set_int_option;

/// The most messages of one read.
pub const BATCH: usize = quinn_udp::BATCH_SIZE;

/// The level and name of the option that forbids fragments, for IPv4 and for IPv6.
#[cfg(unix)]
const DONT_FRAGMENT: [(i32, i32); 2] =
    [(libc::IPPROTO_IP, libc::IP_DONTFRAG), (libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG)];
#[cfg(windows)]
const DONT_FRAGMENT: [(i32, i32); 2] = {
    use windows_sys::Win32::Networking::WinSock as sock;
    [(sock::IPPROTO_IP, sock::IP_DONTFRAGMENT), (sock::IPPROTO_IPV6, sock::IPV6_DONTFRAG)]
};

/// What a socket has been set up for.
#[derive(Debug)]
pub struct Offloads {
    state: UdpSocketState,
    is_ipv6: bool,
}

impl Offloads {
    /// Makes the socket non-blocking, and turns on what [`receive`](Self::receive) needs.
    pub fn new(socket: &UdpSocket) -> io::Result<Self> {
        let (state, is_ipv6) =
            (UdpSocketState::new(socket.into())?, socket.local_addr()?.is_ipv6());
        // quinn-udp forbids fragments, as QUIC must. Other protocols send large datagrams.
        let (level, name) = DONT_FRAGMENT[usize::from(is_ipv6)];
        set_int_option(&SockRef::from(socket), level, name, 0)?;
        Ok(Self { state, is_ipv6 })
    }

    /// The most datagrams of one send.
    pub fn max_segments(&self) -> usize {
        self.state.max_gso_segments()
    }

    /// Sends all of `segments`, or none.
    pub fn send(&self, socket: &UdpSocket, segments: &Segments<'_>) -> io::Result<()> {
        let destination = match segments.peer {
            SocketAddr::V4(peer) if self.is_ipv6 => {
                (peer.ip().to_ipv6_mapped(), peer.port()).into()
            }
            peer => peer,
        };
        let src_ip = segments.local.map(|local| match local {
            IpAddr::V4(ip) if self.is_ipv6 && cfg!(unix) => ip.to_ipv6_mapped().into(),
            ip => ip,
        });
        let segment_size = (segments.bytes.len() > segments.size).then_some(segments.size);
        let contents = segments.bytes;
        let transmit = Transmit { destination, ecn: None, contents, segment_size, src_ip };
        self.state.try_send(socket.into(), &transmit)
    }

    /// Reads up to [`BATCH`] messages, each into an equal share of `buffer`.
    pub fn receive(
        &self,
        socket: &UdpSocket,
        buffer: &mut [u8],
        mut deliver: impl FnMut(Segments<'_>),
    ) -> io::Result<Left> {
        let mut shares = buffer.chunks_mut((buffer.len() / BATCH).max(1));
        let mut slices: [_; BATCH] =
            array::from_fn(|_| IoSliceMut::new(shares.next().unwrap_or_default()));
        let mut metas = [RecvMeta::default(); BATCH];
        let count = self.state.recv(socket.into(), &mut slices, &mut metas)?;
        for (meta, slice) in metas.iter().zip(&slices).take(count) {
            let bytes = &slice[..meta.len];
            deliver(
                Segments { bytes, size: meta.stride, peer: meta.addr, local: meta.dst_ip }
                    .canonical(),
            );
        }
        Ok(Left::Unknown)
    }
}
