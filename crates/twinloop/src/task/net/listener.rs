//! A listening socket, as a task sees it.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use super::accept_queue::INHERITED;
use super::family::endpoint_of;
use super::{AnyStream, Family, Stream};
use crate::task::executor::{State, current, in_task};
use crate::task::lock;
use crate::task::remote::{RemoteQueue, Request, outside_its_tasks};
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
/// It is made in a task, and accepts on any thread for as long as that task's loop runs.
pub struct Listener<A> {
    queue: Arc<RemoteQueue>,
    /// An `accept` from another thread.
    request: Mutex<Option<Request<AnyStream>>>,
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

    /// Accepts the connections that reach [`Tasks`](crate::task::Tasks) other than through a
    /// listener that a task has bound: the clients of [`Builder::listen`](crate::Builder::listen)
    /// and [`Loop::listen`](crate::Loop::listen), and what other handlers [transfer](Cx::transfer).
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
        let bound = in_task(|_, state, cx| {
            listen(cx).map(|address| (state.listeners.insert(address.clone()), address))
        });
        let (key, address) = bound.ok_or_else(outside_its_tasks)??;
        Ok(Self::new(key, Some(address)))
    }

    fn new(key: usize, address: Option<Address>) -> Self {
        let queue = current(|executor| executor.queue.clone());
        Self { queue, request: Mutex::default(), key, address, family: PhantomData }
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
        let (key, mut request) = (self.key, lock(&self.request));
        let accept = move |state: &mut State, cx: &mut Cx, task: &Context<'_>| {
            state.listeners.poll_accept(cx, key, task).map_ok(AnyStream::new)
        };
        let earlier = request.take_if(|_| self.queue.is_current()).and_then(Request::cancel);
        let client = (earlier.map(Poll::Ready))
            .or_else(|| self.queue.with(|state, cx| accept(state, cx, task)))
            .unwrap_or_else(|| {
                Request::poll_in(&mut request, task, || Request::start(&self.queue, accept))
            });
        let stream: Stream<A> = ready!(client)?.into_family();
        // A PROXY header can give a Unix socket's client an IP address, which a path cannot hold.
        let unnamed = |error| A::from_address(Address::Unix(PathBuf::new())).map_err(|_| error);
        Poll::Ready(stream.peer_addr().or_else(unnamed).map(|peer| (stream, peer)))
    }
}

impl<A> Drop for Listener<A> {
    fn drop(&mut self) {
        let key = self.key;
        drop(lock(&self.request).take());
        self.queue.update(move |state, cx| state.listeners.remove(cx, &mut state.streams, key));
    }
}

impl<A> fmt::Debug for Listener<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}
