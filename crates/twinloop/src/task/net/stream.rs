//! A connection, as a task sees it.

use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::net::SocketAddr;
#[cfg(unix)]
use std::os::unix::net as unix;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::entry::{AtStop, Origin, Wait};
use super::family::endpoint_of;
use super::link::Link;
use super::{Family, OwnedReadHalf, OwnedWriteHalf, ReuniteError};
use crate::task::executor::in_task;
use crate::task::remote::outside_its_tasks;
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
/// Dropping it [closes](Cx::close) the connection, which still sends what was written.
///
/// A stream is made in a task, and works on any thread for as long as that task's loop runs. Away
/// from the loop, each read and write costs a copy and a message. [`secure`](Self::secure),
/// [`with_transform`](Self::with_transform), [`with_conn`](Self::with_conn),
/// [`transfer`](Self::transfer), [`detach`](Self::detach) and [`move_to`](Self::move_to) work only
/// on the loop.
#[derive(Debug)]
pub struct Stream<A> {
    // The reader is dropped first, so that the writer closes and does not merely shut down.
    pub(super) reader: OwnedReadHalf,
    pub(super) writer: OwnedWriteHalf,
    family: PhantomData<fn() -> A>,
}

impl TcpStream {
    /// Connects to `HOST:PORT`; see [`Cx::dial`]. Dropping the future cancels the dial.
    pub async fn connect(to: impl ToEndpoint) -> io::Result<Self> {
        Self::connect_with(to, DialOptions::new()).await
    }

    /// Takes over a connected socket.
    pub fn from_std(stream: std::net::TcpStream) -> io::Result<Self> {
        Self::open(|cx| cx.adopt(stream))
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
        Self::open(|cx| cx.adopt(stream))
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
        let stream = Self::open(|cx| Ok(cx.dial_with(to, options)))?;
        let opened = stream.link().wait(|streams, _, key, task| {
            let entry = streams.entry(key);
            match entry.failure.take_if(|_| !entry.link.has_opened()) {
                Some(error) => Poll::Ready(Err(error)),
                None if entry.link.has_opened() => Poll::Ready(Ok(())),
                None => Wait::Alone.among(&mut entry.writers, task),
            }
        });
        opened.await?;
        Ok(stream)
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> io::Result<A> {
        self.link().peer_addr()
    }

    /// This end's address.
    pub fn local_addr(&self) -> io::Result<A> {
        self.link().local_addr()
    }
}

impl<A> Stream<A> {
    pub(super) fn new(link: Link) -> Self {
        let reader = OwnedReadHalf::new(link.clone());
        Self { reader, writer: OwnedWriteHalf::new(link), family: PhantomData }
    }

    fn open(open: impl FnOnce(&mut Cx) -> io::Result<ConnId>) -> io::Result<Self> {
        let link = in_task(|_, state, cx| {
            open(cx).map(|conn| state.streams.insert(cx, conn, Origin::Dialled))
        });
        link.unwrap_or_else(|| Err(outside_its_tasks())).map(Self::new)
    }

    /// Joins the halves of [`into_split`](Self::into_split) again.
    pub fn reunite(reader: OwnedReadHalf, writer: OwnedWriteHalf) -> Result<Self, ReuniteError> {
        match reader.link.is(&writer.link) {
            true => Ok(Self { reader, writer, family: PhantomData }),
            false => Err(ReuniteError(reader, writer)),
        }
    }

    pub(super) fn into_family<B>(self) -> Stream<B> {
        Stream { reader: self.reader, writer: self.writer, family: PhantomData }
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
        Ok(self.link().conn)
    }

    /// Looks at or adjusts the connection: its counters, limits and socket options. It fails once
    /// the connection is over.
    ///
    /// To change limits, use `adjust_limits`. A stream's limits have backpressure off and should
    /// keep it off, because a full queue makes the writer wait and must not stop the reader.
    pub fn with_conn<T>(&self, run: impl FnOnce(&mut ConnView<'_>) -> T) -> io::Result<T> {
        let answer = self.writer.settled().with(|entry, cx| {
            cx.conn(entry.link.conn).map(|mut conn| run(&mut conn)).ok_or_else(|| entry.error())
        });
        answer.unwrap_or_else(|| Err(outside_its_tasks()))
    }

    /// Makes a [stop](crate::task::stopping) wait for this stream: its reads go on waiting, and it
    /// is not closed as idle. The task should then end the conversation itself, or the stop takes
    /// the whole drain time.
    pub fn outlast_stop(&self) -> io::Result<()> {
        self.link().update(|entry, _| entry.at_stop = AtStop::Outlast);
        Ok(())
    }

    /// Like `outlast_stop`, but a dialled stream is still closed once it is idle.
    #[cfg(feature = "hyper")]
    pub(crate) fn keep_reading_at_stop(&self) {
        self.link().update(|entry, _| {
            if entry.at_stop == AtStop::FailReads {
                entry.at_stop = AtStop::Outlast;
            }
        });
    }

    /// Says whether a dialled stream is idle, for a protocol in which its traffic does not tell.
    #[cfg(feature = "hyper")]
    pub(crate) fn set_idle(&self, idle: bool) {
        self.link().update(move |entry, _| {
            if let AtStop::CloseWhenIdle(known) = &mut entry.at_stop {
                *known = Some(idle);
            }
        });
    }

    /// Resets the connection, dropping what has not been sent.
    pub fn abort(self) -> io::Result<()> {
        self.link().update(|entry, cx| cx.abort(entry.link.conn));
        Ok(())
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
