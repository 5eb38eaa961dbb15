//! What a loop asks of an engine. The answers are in [`Event`].

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::Shutdown;
use std::task::Waker;
use std::time::{Duration, Instant};

use socket2::SockRef;

use crate::file::Files;
use crate::{Address, Batch, BindOptions, Event, OsListener, SocketOptions, sys};

/// The caller's name for a listener, a connection attempt or a socket.
///
/// The three kinds are numbered apart. Engines index tables by token, so keep them small and dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Token(pub u32);

/// A connected socket that no engine holds yet. It may move to another thread; dropping it closes it.
#[derive(Debug)]
pub enum Socket {
    /// A non-blocking socket of the operating system.
    Os(socket2::Socket),
    /// A socket that only the kind of engine that made it understands.
    Virtual(Box<dyn Any + Send>),
}

impl Socket {
    /// Closes the socket so that a TCP peer sees a reset, and not a clean end.
    pub fn reset(self) {
        match self {
            Self::Os(socket) => sys::prepare_close(&socket, Close::Reset),
            #[cfg(feature = "sim")]
            Self::Virtual(socket) => crate::sim::reset(socket),
            #[cfg(not(feature = "sim"))]
            Self::Virtual(_) => {}
        }
    }

    /// The number of its descriptor, on Unix.
    pub fn descriptor(&self) -> Option<usize> {
        match self {
            #[cfg(unix)]
            Self::Os(socket) => std::os::fd::AsRawFd::as_raw_fd(socket).try_into().ok(),
            _ => None,
        }
    }

    pub(crate) fn into_os(self) -> io::Result<socket2::Socket> {
        match self {
            Self::Os(socket) => Ok(socket),
            Self::Virtual(_) => Err(io::Error::other("a real engine cannot use a virtual socket")),
        }
    }
}

/// Code that may block; see [`Engine::offload`].
pub type Work = Box<dyn FnOnce() + Send>;

/// How a socket ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Close {
    /// The kernel goes on delivering what it has taken.
    Graceful,
    /// The kernel drops what it has taken, and a TCP peer sees a reset.
    Reset,
}

/// A direction to [`watch`](SocketWR::watch).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// There is input, the end of it, or an error.
    Read,
    /// There is room for output, or an error.
    Write,
}

/// Listens, and reports [`Event::Accepted`] and [`Event::AcceptFailed`].
pub trait Acceptor {
    /// Binds `address` and starts accepting. Returns the address that was bound.
    fn bind(&mut self, id: Token, address: &Address, options: &BindOptions) -> io::Result<Address> {
        self.listen_on(id, OsListener::bind(address, options)?)
    }

    /// Starts accepting on a socket that already listens. Returns its address.
    fn listen_on(&mut self, id: Token, listener: OsListener) -> io::Result<Address>;

    /// Pauses or resumes accepting. Meanwhile clients wait in the backlog.
    fn set_accepting(&mut self, id: Token, on: bool);

    /// Closes the listener. No event names it afterwards, so its token is free at once.
    fn unbind(&mut self, id: Token);

    /// The operating system's listener, if there is one. Without it, a listener cannot be passed to
    /// another process.
    fn os_listener(&mut self, _id: Token) -> Option<&mut OsListener> {
        None
    }
}

/// Dials, and reports [`Event::Connected`].
pub trait Connector {
    /// Starts to connect, from `source` if given.
    ///
    /// After `Ok`, exactly one [`Event::Connected`] follows and frees the token. The error
    /// `WouldBlock` means that a Unix listener's backlog is full: try again later. A connect
    /// succeeds if the peer's bytes have arrived, even if its reset has too.
    fn connect(
        &mut self,
        id: Token,
        address: &Address,
        source: Option<&Address>,
        options: &SocketOptions,
    ) -> io::Result<()>;

    /// Hurries the attempt's one event. If the attempt had connected, it is reset, or else the
    /// event is still a success, and the caller should [`reset`](Socket::reset) the socket.
    fn cancel_connect(&mut self, id: Token);
}

/// Reads and writes connected sockets.
///
/// A call on a token that is unknown or closing does nothing, except that a batch still comes back.
pub trait SocketWR {
    /// Takes over a socket that is connected to `peer`, with reading off. The token is in use
    /// until [`Event::Closed`].
    fn adopt(&mut self, id: Token, socket: Socket, peer: &Address) -> io::Result<()>;

    /// Takes a duplicate of one of the program's descriptors, only to [`watch`](Self::watch) it.
    ///
    /// The engine never changes it, and [`close`](Self::close) releases it before returning. One
    /// that cannot be polled, such as `/dev/null`, is always ready.
    fn adopt_watched(&mut self, id: Token, socket: Socket) -> io::Result<()> {
        self.adopt(id, socket, &Address::Unix("".into()))
    }

    /// Turns reading on or off.
    ///
    /// After off, reads that were under way may still be reported, two buffers' worth at most. Then
    /// [`Event::ReadStopped`] comes, unless reading has been turned on again or the input has ended.
    fn set_reading(&mut self, id: Token, on: bool);

    /// Gives back the buffer of an [`Event::Data`], before the next [`Engine::wait`].
    fn recycle(&mut self, buffer: Vec<u8>);

    /// Sends some of `batch` as soon as there is room. Exactly one [`Event::Sent`] hands it back.
    ///
    /// A socket takes one batch at a time; a second comes back with an error.
    fn send(&mut self, id: Token, batch: Box<Batch>);

    /// Hands back at once a batch that only waits for room. No [`Event::Sent`] follows for it.
    ///
    /// Returns `None` if the socket has no batch, or if the kernel is using it.
    fn recall(&mut self, _id: Token) -> Option<Box<Batch>> {
        None
    }

    /// Asks for one [`Event::Ready`] when the socket is ready, as it may be already. This serves
    /// system calls made on [`os_socket`](Self::os_socket). The event may be spurious.
    fn watch(&mut self, id: Token, interest: Interest);

    /// Like [`watch`](Self::watch) for input, when a read since the last [`wait`](Engine::wait) has
    /// failed with `WouldBlock` or, on a connection, been short. An engine that hears of each arrival need not ask the kernel then.
    fn watch_drained(&mut self, id: Token) {
        self.watch(id, Interest::Read);
    }

    /// Closes the socket. A batch in flight comes back, and then [`Event::Closed`].
    fn close(&mut self, id: Token, how: Close);

    /// Tells whether [`detach`](Self::detach) would succeed now: reading is off, all that was read has
    /// been reported, and the engine has no batch. If not, ask again after a [`wait`](Engine::wait).
    ///
    /// It may end a [`watch`](Self::watch) early, with a spurious event. The default is the error
    /// `Unsupported`, with which the engine's connections stay on their loop.
    fn prepare_detach(&mut self, _id: Token) -> io::Result<bool> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "the engine cannot give a socket back"))
    }

    /// Gives the socket back, open and unchanged, for any engine of this kind to
    /// [`adopt`](Self::adopt). [`Event::Closed`] follows, and frees the token.
    ///
    /// Returns `None`, and keeps the socket, unless `prepare_detach` would say `true`.
    fn detach(&mut self, _id: Token) -> Option<Socket> {
        None
    }

    /// The operating system's socket, if there is one. The methods below are written over it.
    fn os_socket(&self, id: Token) -> Option<SockRef<'_>>;

    /// Sends FIN after what the kernel has taken. No batch may be in flight.
    fn shutdown_write(&mut self, id: Token) -> io::Result<()> {
        require(self.os_socket(id))?.shutdown(Shutdown::Write)
    }

    /// How much of what the kernel has taken the peer has not acknowledged.
    fn unacknowledged(&self, id: Token) -> io::Result<usize> {
        sys::unacknowledged(&*require(self.os_socket(id))?)
    }

    /// Whether the socket has bytes, an end of input or an error that no event has reported yet.
    fn has_input(&self, id: Token) -> bool {
        self.os_socket(id).is_some_and(|socket| sys::has_input(&socket))
    }

    /// How long ago the peer was last heard, if its TCP has stopped answering what we send.
    ///
    /// A peer that does not read, and says so when it is probed, still answers. So does that of a
    /// Unix socket, and any peer where the system does not tell.
    fn unanswered_for(&self, id: Token) -> Option<Duration> {
        sys::unanswered_for(&*self.os_socket(id)?)
    }

    /// The address of this end.
    fn local_addr(&self, id: Token) -> io::Result<Address> {
        require(self.os_socket(id))?.local_addr().map(Address::from)
    }

    /// Changes the socket's options.
    fn configure(&mut self, id: Token, options: &SocketOptions) -> io::Result<()> {
        let socket = require(self.os_socket(id))?;
        sys::configure(&socket, &socket.local_addr()?.into(), options)
    }
}

fn require(socket: Option<SockRef<'_>>) -> io::Result<SockRef<'_>> {
    socket.ok_or_else(|| io::ErrorKind::NotConnected.into())
}

/// A whole engine: the caller asks, waits, and then takes events until there are none.
///
/// An engine stays on the thread that made it. Dropping it closes every descriptor, and first
/// waits for the kernel to return every buffer. A caller that breaks the rules of these traits gets
/// errors or silence, never undefined behaviour.
pub trait Engine: Acceptor + Connector + SocketWR {
    /// A short name, such as `nio`.
    fn name(&self) -> &'static str;

    /// Starts what was asked and sleeps until there may be an event, a wake-up or the timeout.
    /// It may return early, and does not sleep while it has something to report.
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()>;

    /// Like a `wait` of no time, but it need not ask the kernel for new events. A loop that has work of
    /// its own calls this for some microseconds after each `wait`.
    fn skip_wait(&mut self) -> io::Result<()> {
        self.wait(Some(Duration::ZERO))
    }

    /// The next event. Each `wait` allows a bounded number, shared fairly between sockets.
    fn next_event(&mut self) -> Option<Event>;

    /// Starts what was asked now rather than in the next `wait`.
    fn submit(&mut self) {}

    /// The time, on a monotonic clock.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Ends the current or the next `wait`, from any thread.
    fn waker(&self) -> Waker;

    /// Offers work that blocks. A real engine hands it back, to be run on a thread; a simulated
    /// one keeps it and runs it at a time of its choosing.
    fn offload(&mut self, work: Work) -> Option<Work> {
        Some(work)
    }

    /// The engine's way to use files. For one that has none, a loop uses
    /// [`FileThreads`](crate::file::FileThreads).
    fn files(&mut self) -> Option<&mut dyn Files> {
        None
    }

    /// A UDP socket of the engine's own, not yet bound. A real engine has none: there UDP is system
    /// calls on a watched descriptor.
    fn virtual_udp(&mut self) -> Option<Box<dyn crate::VirtualUdp>> {
        None
    }

    /// A random number, good for jitter and not for secrets.
    fn random(&mut self) -> u64 {
        RandomState::new().hash_one(0)
    }
}
