//! A connection, as a task sees it.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::marker::PhantomData;
use std::net::SocketAddr;
#[cfg(unix)]
use std::os::unix::net as unix;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::entry::Flags;
use super::family::endpoint_of;
use super::{Family, Link, OwnedReadHalf, OwnedWriteHalf};
use crate::task::runtime::current;
use crate::{Address, ConnId, ConnView, Cx, DialOptions, ToEndpoint};

/// A TCP connection.
pub type TcpStream = Stream<SocketAddr>;

/// A connection over a Unix socket.
pub type UnixStream = Stream<PathBuf>;

/// A connection of either family.
pub type AnyStream = Stream<Address>;

/// A connection, with tokio's `AsyncRead`, `AsyncBufRead` and `AsyncWrite`. [`OwnedReadHalf`] and
/// [`OwnedWriteHalf`] say how they behave.
///
/// Dropping it [closes](Cx::close) the connection, which still sends what was written. Outside the
/// tasks of its own loop, its methods fail; those that make a stream panic outside a task.
#[derive(Debug)]
pub struct Stream<A> {
    // The reader is dropped first, so that the writer closes and does not merely shut down.
    pub(super) reader: OwnedReadHalf,
    writer: OwnedWriteHalf,
    family: PhantomData<fn() -> A>,
}

impl TcpStream {
    /// Connects to `HOST:PORT`; see [`Cx::dial`]. Dropping the future cancels the dial.
    pub async fn connect(to: impl ToEndpoint) -> io::Result<Self> {
        Self::connect_with(to, DialOptions::new()).await
    }

    /// Takes over a connected socket.
    pub fn from_std(stream: std::net::TcpStream) -> io::Result<Self> {
        Self::open(Flags::OPEN, |cx| cx.adopt(stream))
    }
}

impl UnixStream {
    /// Connects to the socket at `path`. Dropping the future cancels the dial.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::connect_with(Address::Unix(path.as_ref().into()), DialOptions::new()).await
    }

    /// Takes over a connected socket.
    #[cfg(unix)]
    pub fn from_std(stream: unix::UnixStream) -> io::Result<Self> {
        Self::open(Flags::OPEN, |cx| cx.adopt(stream))
    }

    /// Two streams that are connected to each other.
    #[cfg(unix)]
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = unix::UnixStream::pair()?;
        Ok((Self::from_std(one)?, Self::from_std(other)?))
    }
}

impl AnyStream {
    /// Connects to `HOST:PORT` or `unix:PATH`. Dropping the future cancels the dial.
    pub async fn connect(to: impl ToEndpoint) -> io::Result<Self> {
        Self::connect_with(to, DialOptions::new()).await
    }
}

impl<A: Family> Stream<A> {
    /// Connects, with options.
    pub async fn connect_with(to: impl ToEndpoint, options: DialOptions) -> io::Result<Self> {
        let to = endpoint_of::<A>(to)?;
        let stream = Self::open(Flags::empty(), |cx| Ok(cx.dial_with(to, options)))?;
        poll_fn(|task| {
            stream.link().with(|entry, _| match entry.is(Flags::OPEN) {
                true => Poll::Ready(Ok(())),
                false => match entry.failure.take() {
                    Some(error) => Poll::Ready(Err(error)),
                    None => entry.wait_to_write(task),
                },
            })?
        })
        .await?;
        Ok(stream)
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<A> {
        A::from_address(self.with_conn(|conn| conn.peer_addr())?.ok_or(ErrorKind::NotConnected)?)
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<A> {
        A::from_address(self.with_conn(|conn| conn.local_addr())??)
    }
}

impl<A> Stream<A> {
    pub(super) fn new(link: Link) -> Self {
        let reader = OwnedReadHalf::new(link.clone());
        Self { reader, writer: OwnedWriteHalf { link }, family: PhantomData }
    }

    fn open(flags: Flags, open: impl FnOnce(&mut Cx) -> io::Result<ConnId>) -> io::Result<Self> {
        current(|runtime| {
            let key = runtime
                .with(|state, cx| open(cx).map(|conn| state.streams.insert(cx, conn, flags)))?;
            Ok(Self::new(Link { home: runtime.home.clone(), key }))
        })
    }

    pub(super) fn link(&self) -> &Link {
        &self.writer.link
    }

    /// Borrows the halves, to read and write at once in one task.
    pub fn halves(&mut self) -> (&mut OwnedReadHalf, &mut OwnedWriteHalf) {
        (&mut self.reader, &mut self.writer)
    }

    /// Separates the halves, for two tasks. The connection closes when both have been dropped.
    pub fn into_split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
        (self.reader, self.writer)
    }

    /// The same as [`into_split`](Self::into_split). It cannot borrow as tokio's does, or
    /// `AsyncBufReadExt::split` would hide it; [`halves`](Self::halves) borrows.
    pub fn split(self) -> (OwnedReadHalf, OwnedWriteHalf) {
        self.into_split()
    }

    /// The connection's id, for what only [`with_cx`](crate::task::with_cx) offers, such as
    /// [writing without a copy](Cx::write_shared).
    pub fn id(&self) -> io::Result<ConnId> {
        self.link().with(|entry, _| entry.conn)
    }

    /// Looks at or adjusts the connection: its counters, limits and socket options. It fails once
    /// the connection is over.
    ///
    /// Derive new limits from those in force, which have backpressure off: a stream's writer waits,
    /// and its reader is never stopped for it.
    pub fn with_conn<T>(&self, run: impl FnOnce(&mut ConnView<'_>) -> T) -> io::Result<T> {
        self.link().with(|entry, cx| {
            cx.conn(entry.conn).map(|mut conn| run(&mut conn)).ok_or_else(|| entry.error())
        })?
    }

    /// Lets reads go on waiting while the loop is [stopping](crate::task::stopping). The task should
    /// then end the conversation itself, or the stop takes the whole drain time.
    pub fn outlast_stop(&self) -> io::Result<()> {
        self.link().with(|entry, _| entry.flags.remove(Flags::HEEDS_STOP))
    }

    /// Resets the connection, dropping what has not been sent.
    pub fn abort(self) -> io::Result<()> {
        self.link().with(|entry, cx| cx.abort(entry.conn))
    }
}

impl<A> AsyncRead for Stream<A> {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().reader).poll_read(task, into)
    }
}

impl<A> AsyncBufRead for Stream<A> {
    fn poll_fill_buf(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        Pin::new(&mut self.get_mut().reader).poll_fill_buf(task)
    }

    fn consume(mut self: Pin<&mut Self>, len: usize) {
        Pin::new(&mut self.reader).consume(len);
    }
}

impl<A> AsyncWrite for Stream<A> {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write(task, bytes)
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write_vectored(task, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(task)
    }
}
