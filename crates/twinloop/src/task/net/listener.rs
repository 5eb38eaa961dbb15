//! A listening socket, as a task sees it.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use super::family::endpoint_of;
use super::lobby::INHERITED;
use super::{Family, Link, Stream};
use crate::task::runtime::{Home, Release, current};
use crate::{Address, Cx, ListenOptions, ToEndpoint};

/// A TCP listener.
pub type TcpListener = Listener<SocketAddr>;

/// A listener on a Unix socket.
pub type UnixListener = Listener<PathBuf>;

/// A listener of either family.
pub type AnyListener = Listener<Address>;

/// A listening socket. Dropping it closes the socket, for every loop that shares it, and the clients
/// that were not yet accepted.
///
/// Outside the tasks of its own loop, `accept` fails; what makes a listener panics outside a task.
pub struct Listener<A> {
    home: Arc<Home>,
    key: usize,
    address: Option<Address>,
    family: PhantomData<fn() -> A>,
}

impl TcpListener {
    /// Listens on `HOST:PORT`; see [`Cx::listen`].
    pub async fn bind(on: impl ToEndpoint) -> io::Result<Self> {
        Self::bind_with(on, ListenOptions::new())
    }

    /// Takes over a socket that already listens.
    pub fn from_std(listener: std::net::TcpListener) -> io::Result<Self> {
        Self::open(|cx| cx.listen_on(&listener, ListenOptions::new()))
    }
}

impl UnixListener {
    /// Listens at `path`, replacing a stale socket file. The file goes when the listener does.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::bind_with(Address::Unix(path.as_ref().into()), ListenOptions::new())
    }

    /// Takes over a socket that already listens.
    #[cfg(unix)]
    pub fn from_std(listener: std::os::unix::net::UnixListener) -> io::Result<Self> {
        Self::open(|cx| cx.listen_on(&listener, ListenOptions::new()))
    }
}

impl AnyListener {
    /// Listens on `HOST:PORT` or `unix:PATH`; see [`Cx::listen`].
    pub async fn bind(on: impl ToEndpoint) -> io::Result<Self> {
        Self::bind_with(on, ListenOptions::new())
    }

    /// Accepts the connections that reach [`Tasks`](crate::task::Tasks) by no listener of a task's:
    /// the clients of [`Builder::listen`](crate::Builder::listen) and
    /// [`Loop::listen`](crate::Loop::listen), and what other handlers [transfer](Cx::transfer).
    ///
    /// It has no address of its own, and dropping it closes nothing.
    pub fn inherited() -> Self {
        Self::new(INHERITED, None)
    }
}

impl<A: Family> Listener<A> {
    /// Listens, with options.
    pub fn bind_with(on: impl ToEndpoint, options: ListenOptions) -> io::Result<Self> {
        let on = endpoint_of::<A>(on)?;
        Self::open(|cx| cx.listen_with(on, options))
    }

    fn open(listen: impl FnOnce(&mut Cx) -> crate::Result<Address>) -> io::Result<Self> {
        let (key, address) = current(|runtime| {
            runtime.with(|state, cx| {
                listen(cx).map(|address| (state.listeners.insert(address.clone()), address))
            })
        })?;
        Ok(Self::new(key, Some(address)))
    }

    fn new(key: usize, address: Option<Address>) -> Self {
        Self { home: current(|runtime| runtime.home.clone()), key, address, family: PhantomData }
    }

    /// The bound address, which tells the port if 0 was asked for.
    pub fn local_addr(&self) -> io::Result<A> {
        let none = || io::Error::other("an inherited listener has no address of its own");
        A::from_address(self.address.clone().ok_or_else(none)?)
    }

    /// The next client, and its address.
    ///
    /// # Errors
    ///
    /// Only once the loop is [stopping](crate::task::stopping). The loop itself rides out errors
    /// such as a lack of descriptors.
    pub async fn accept(&self) -> io::Result<(Stream<A>, A)> {
        poll_fn(|task| self.poll_accept(task)).await
    }

    /// [`accept`](Self::accept), for hand-written futures.
    pub fn poll_accept(&self, task: &mut Context<'_>) -> Poll<io::Result<(Stream<A>, A)>> {
        let client = self.home.with(|state, cx| state.listeners.poll_accept(cx, self.key, task))?;
        let (key, peer) = ready!(client)?;
        let stream = Stream::new(Link { home: self.home.clone(), key });
        Poll::Ready(Ok((stream, A::from_address(peer)?)))
    }
}

impl<A> Drop for Listener<A> {
    fn drop(&mut self) {
        self.home.release(Release::Listener(self.key));
    }
}

impl<A> fmt::Debug for Listener<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}
