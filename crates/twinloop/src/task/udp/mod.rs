//! UDP, as a task sees it.

mod options;
mod shared;

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::BufMut;
use tokio::io::ReadBuf;

pub(super) use self::shared::UdpSockets;
use self::shared::{MAX_WAITING, OVERHEAD, Shared};
use super::executor::{Executor, in_task};
use super::remote::{RemoteQueue, outside_its_tasks};
use super::scheduler::spend_budget;
use super::waiters::attempt;
use super::{lock, lookup_host};
use crate::udp::{Transport, check_len};
use crate::{Cx, ToEndpoint};

/// A UDP socket. It is made in a task, and works on any thread for as long as that task's loop runs.
///
/// ```
/// use twinloop::task::{self, UdpSocket};
///
/// let heard = task::block_on(async {
///     let (one, other) = (UdpSocket::bind("127.0.0.1:0").await?, UdpSocket::bind("127.0.0.1:0").await?);
///     one.send_to(b"hello", other.local_addr()?).await?;
///     other.recv(&mut [0; 100]).await
/// })??;
/// assert_eq!(heard, 5);
/// # Ok::<(), twinloop::Error>(())
/// ```
///
/// A send joins a queue that leaves at the end of the turn, in as few system calls as the kernel
/// allows. So an error from the network comes later: on a connected socket the next call reports it,
/// and otherwise the datagram is just lost. Up to 4 MiB of datagrams wait to be read.
pub struct UdpSocket {
    queue: Arc<RemoteQueue>,
    key: usize,
    shared: Arc<Mutex<Shared>>,
    local: SocketAddr,
    /// The loop's socket, for options. A simulation has none.
    os: Option<Arc<std::net::UdpSocket>>,
}

/// Copies as much as fits. The rest of the datagram is lost, as with the system's `recv`.
fn copy(bytes: &[u8], into: &mut impl BufMut) -> usize {
    let len = bytes.len().min(into.remaining_mut());
    into.put_slice(&bytes[..len]);
    len
}

impl UdpSocket {
    /// Binds `HOST:PORT`.
    pub async fn bind(on: impl ToEndpoint) -> io::Result<Self> {
        Self::open(|cx| Ok(Transport::bind(cx, on)?))
    }

    /// Takes over a socket that you have set up.
    pub fn from_std(socket: std::net::UdpSocket) -> io::Result<Self> {
        let peer = socket.peer_addr().ok();
        let this = Self::open(|_| Transport::from_std(socket))?;
        lock(&this.shared).peer = peer.map(canonical);
        Ok(this)
    }

    fn open(open: impl FnOnce(&mut Cx) -> io::Result<Transport>) -> io::Result<Self> {
        let opened = in_task(|executor, state, cx| {
            let (transport, shared) = (open(cx)?, Arc::default());
            let os = transport.socket().cloned();
            let local = transport.local_addr()?;
            let key = state.udp.insert(cx, transport, &shared)?;
            Ok(Self { queue: executor.queue.clone(), key, shared, local, os })
        });
        opened.unwrap_or_else(|| Err(outside_its_tasks()))
    }

    /// The bound address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }

    /// The address that it is connected to.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        Ok(lock(&self.shared).peer.ok_or(ErrorKind::NotConnected)?)
    }

    /// Sets where `send` goes, and takes datagrams only from there.
    pub async fn connect(&self, to: impl ToEndpoint) -> io::Result<()> {
        let peer = self.resolve(to).await?;
        // Other systems refuse a send that names its peer on a connected socket.
        if let Some(socket) = self.os.as_ref().filter(|_| cfg!(target_os = "linux")) {
            socket.connect(peer)?;
        }
        lock(&self.shared).peer = Some(canonical(peer));
        Ok(())
    }

    /// The first address of `to` that this socket can reach.
    async fn resolve(&self, to: impl ToEndpoint) -> io::Result<SocketAddr> {
        let mut found = lookup_host(to).await?;
        let usable = found.find(|to| self.local.is_ipv6() || to.is_ipv4());
        usable.ok_or_else(|| {
            io::Error::new(ErrorKind::InvalidInput, "an IPv4 socket needs an IPv4 peer")
        })
    }

    /// Sends one datagram to `to`, and returns its length.
    pub async fn send_to(&self, bytes: &[u8], to: impl ToEndpoint) -> io::Result<usize> {
        let to = self.resolve(to).await?;
        poll_fn(|task| self.poll_send_to(task, bytes, to)).await
    }

    /// Sends one datagram to the peer that it is connected to.
    pub async fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        poll_fn(|task| self.poll_send(task, bytes)).await
    }

    /// [`send`](Self::send), for hand-written futures.
    pub fn poll_send(&self, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send_to(task, bytes, self.peer_addr()?)
    }

    /// [`send_to`](Self::send_to), for hand-written futures.
    pub fn poll_send_to(
        &self,
        task: &mut Context<'_>,
        bytes: &[u8],
        to: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send_ready(task))?;
        Poll::Ready(self.queue_datagram(bytes, to))
    }

    /// Like [`send_to`](Self::send_to), but fails with `WouldBlock` if the queue is full.
    pub fn try_send_to(&self, bytes: &[u8], to: SocketAddr) -> io::Result<usize> {
        attempt(|task| self.poll_room(task)).and_then(|()| self.queue_datagram(bytes, to))
    }

    /// Like [`send`](Self::send), but fails with `WouldBlock` if the queue is full.
    pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.try_send_to(bytes, self.peer_addr()?)
    }

    /// Waits until a send would not wait.
    pub async fn writable(&self) -> io::Result<()> {
        poll_fn(|task| self.poll_send_ready(task)).await
    }

    /// [`writable`](Self::writable), for hand-written futures.
    pub fn poll_send_ready(&self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(spend_budget(task));
        self.poll_room(task)
    }

    fn poll_room(&self, task: &Context<'_>) -> Poll<io::Result<()>> {
        let is_full = self.queue.with(|state, _| state.udp.is_full(self.key));
        let mut shared = lock(&self.shared);
        shared.take_failure()?;
        match is_full {
            // The queue leaves at the end of the turn.
            Some(true) => task.waker().wake_by_ref(),
            None if shared.posted >= MAX_WAITING / 2 => return shared.writers.add(task),
            _ => return Poll::Ready(Ok(())),
        }
        Poll::Pending
    }

    fn queue_datagram(&self, bytes: &[u8], to: SocketAddr) -> io::Result<usize> {
        let (key, len) = (self.key, bytes.len());
        self.queue.with(|state, cx| state.udp.send(cx, key, to, bytes)).unwrap_or_else(|| {
            check_len(to, len)?;
            lock(&self.shared).posted += len + OVERHEAD;
            let bytes = bytes.to_vec();
            self.queue.post_update(move |state, cx| state.udp.send_posted(cx, key, to, &bytes));
            Ok(())
        })?;
        Ok(len)
    }

    /// Shows `read` the next datagram, and takes that if `consume`.
    fn poll_next<T>(
        &self,
        task: &Context<'_>,
        consume: bool,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Poll<io::Result<(T, SocketAddr)>> {
        let mut shared = lock(&self.shared);
        let Some((bytes, from)) = shared.next() else {
            shared.take_failure()?;
            return shared.readers.add(task);
        };
        let value = read(bytes);
        if consume {
            shared.skip();
        }
        Poll::Ready(Ok((value, from)))
    }

    /// Receives one datagram, and returns its length and its sender. What does not fit is lost.
    pub async fn recv_from(&self, mut into: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.recv_buf_from(&mut into).await
    }

    /// Like [`recv_from`](Self::recv_from), into the free space of a buffer.
    pub async fn recv_buf_from<B: BufMut>(&self, into: &mut B) -> io::Result<(usize, SocketAddr)> {
        poll_fn(|task| self.poll_copy(task, true, into)).await
    }

    /// Like [`recv_from`](Self::recv_from), but leaves the datagram to be received.
    pub async fn peek_from(&self, mut into: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        poll_fn(|task| self.poll_copy(task, false, &mut into)).await
    }

    fn poll_copy(
        &self,
        task: &Context<'_>,
        consume: bool,
        into: &mut impl BufMut,
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        ready!(spend_budget(task));
        self.poll_next(task, consume, |bytes| copy(bytes, into))
    }

    /// Receives one datagram, and returns its length.
    pub async fn recv(&self, into: &mut [u8]) -> io::Result<usize> {
        self.recv_from(into).await.map(|(len, _)| len)
    }

    /// Like [`recv`](Self::recv), into the free space of a buffer.
    pub async fn recv_buf<B: BufMut>(&self, into: &mut B) -> io::Result<usize> {
        self.recv_buf_from(into).await.map(|(len, _)| len)
    }

    /// [`recv_from`](Self::recv_from), for hand-written futures.
    pub fn poll_recv_from(
        &self,
        task: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<SocketAddr>> {
        self.poll_copy(task, true, into).map_ok(|(_, from)| from)
    }

    /// [`recv`](Self::recv), for hand-written futures.
    pub fn poll_recv(
        &self,
        task: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_recv_from(task, into).map_ok(drop)
    }

    /// Like [`recv_from`](Self::recv_from), but fails with `WouldBlock` if nothing has arrived.
    pub fn try_recv_from(&self, mut into: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        attempt(|task| self.poll_next(task, true, |bytes| copy(bytes, &mut into)))
    }

    /// Like [`recv`](Self::recv), but fails with `WouldBlock` if nothing has arrived.
    pub fn try_recv(&self, into: &mut [u8]) -> io::Result<usize> {
        self.try_recv_from(into).map(|(len, _)| len)
    }

    /// Waits until a datagram has arrived.
    pub async fn readable(&self) -> io::Result<()> {
        self.peek_from(&mut []).await.map(drop)
    }
}

fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

impl Drop for UdpSocket {
    fn drop(&mut self) {
        // What other threads have sent comes first, and the port is free only once `os` has gone.
        if self.queue.is_current() {
            self.queue.visit(Executor::receive_messages);
        }
        let (key, os) = (self.key, mem::take(&mut self.os));
        drop(os);
        self.queue.update(move |state, cx| state.udp.remove(cx, key, state.streams.has_barrier));
    }
}

impl fmt::Debug for UdpSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UdpSocket").field(&self.local).finish()
    }
}
