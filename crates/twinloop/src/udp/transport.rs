//! The socket under a [`Udp`](super::Udp): the operating system's, or a simulation's.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use twinloop_engine::VirtualUdp;
use twinloop_engine::sys::udp::{BATCH, Left, Offloads, Segments};

use crate::{Address, Cx, FdWatch, Handler, Result, ToEndpoint, Trigger};

/// Room for the largest datagram, or for the most that GRO joins. The odd size spreads the buffers
/// over the cache's sets.
const BUFFER_LEN: usize = (64 << 10) + 192;

thread_local! {
    /// The buffers of one batch, which all of a loop's sockets share. They are taken out for a read.
    static BUFFERS: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
}

pub(crate) enum Transport {
    Os(Arc<UdpSocket>, Offloads),
    Virtual(Box<dyn VirtualUdp>, SocketAddr),
}

impl Transport {
    pub fn bind(cx: &mut Cx, on: impl ToEndpoint) -> Result<Self> {
        let ip_of = |address: &Address| {
            let needs_ip = || io::Error::new(ErrorKind::InvalidInput, "UDP needs an IP address");
            address.as_tcp().ok_or_else(needs_ip)
        };
        match cx.virtual_udp() {
            None => cx.bind_socket(on, |address| Self::from_std(UdpSocket::bind(ip_of(address)?)?)),
            Some(mut socket) => {
                let bound = cx.bind_socket(on, |address| socket.bind(ip_of(address)?))?;
                Ok(Self::Virtual(socket, bound))
            }
        }
    }

    pub fn from_std(socket: UdpSocket) -> io::Result<Self> {
        Offloads::new(&socket).map(|offloads| Self::Os(socket.into(), offloads))
    }

    pub fn socket(&self) -> Option<&Arc<UdpSocket>> {
        match self {
            Self::Os(socket, _) => Some(socket),
            Self::Virtual(..) => None,
        }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        match self {
            Self::Os(socket, _) => socket.local_addr(),
            Self::Virtual(_, address) => Ok(*address),
        }
    }

    #[track_caller]
    pub(super) fn watch<H: Handler>(
        &self,
        cx: &mut Cx,
        run: impl FnMut(&mut H, &mut Cx, Trigger) + 'static,
    ) -> io::Result<FdWatch> {
        match self {
            Self::Os(socket, _) => cx.watch(&**socket, run),
            Self::Virtual(socket, _) => cx.watch_virtual(&**socket, run),
        }
    }

    #[inline]
    pub(super) fn max_segments(&self) -> usize {
        match self {
            Self::Os(_, offloads) => offloads.max_segments(),
            Self::Virtual(..) => 1,
        }
    }

    pub(super) fn send(&self, segments: &Segments<'_>) -> io::Result<()> {
        match self {
            Self::Os(socket, offloads) => return offloads.send(socket, segments),
            Self::Virtual(socket, _) => socket.send_to(segments.bytes, segments.peer),
        }
        Ok(())
    }

    /// Reads one batch.
    #[inline]
    pub(super) fn receive(&self, mut deliver: impl FnMut(Segments<'_>)) -> io::Result<Left> {
        let socket = match self {
            Self::Os(socket, offloads) => {
                // A loop that is kept in a thread-local may take its last turns after `BUFFERS` has gone.
                let kept = BUFFERS.try_with(Cell::take).unwrap_or_default();
                let mut buffers = kept.unwrap_or_else(|| vec![0; BATCH * BUFFER_LEN].into());
                let left = offloads.receive(socket, &mut buffers, deliver);
                let _ = BUFFERS.try_with(|kept| kept.set(Some(buffers)));
                return left;
            }
            Self::Virtual(socket, _) => socket,
        };
        for next in std::iter::from_fn(|| socket.receive()).take(BATCH) {
            let (bytes, local) = (&next.bytes[..], Some(next.to.ip()));
            deliver(Segments { bytes, size: bytes.len(), peer: next.from, local });
        }
        Ok(Left::Unknown)
    }
}
