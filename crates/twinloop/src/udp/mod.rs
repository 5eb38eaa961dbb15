//! UDP. Datagrams are read in batches, and those for one peer leave in one call where the kernel
//! has GRO and GSO; each is still delivered and sent as itself.
//!
//! ```no_run
//! # use twinloop::{udp::*, *};
//! struct Echo(Udp);
//!
//! impl Echo {
//!     fn on_datagram(&mut self, cx: &mut Cx, datagram: Datagram<'_>) {
//!         // With the queue full the reply is dropped, as the network might have done.
//!         let _ = self.0.reply(cx, &datagram, datagram.bytes);
//!     }
//! }
//! # impl Handler for Echo {}
//!
//! let mut lp = Loop::new()?;
//! lp.try_add_with(|cx| Udp::bind(cx, "127.0.0.1:7000", Echo::on_datagram).map(Echo))?;
//! lp.run()?;
//! # Ok::<(), Error>(())
//! ```

mod queue;
mod transport;

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::rc::{Rc, Weak};

use twinloop_engine::sys::udp::Left;

use self::queue::{Route, SendQueue};
pub(crate) use self::transport::Transport;
use crate::{Cx, Error, FdWatch, Handler, Result, ToEndpoint, Trigger};

/// The largest datagram that UDP can carry over IPv4, and over IPv6.
const MAX_V4: usize = 65_507;
const MAX_V6: usize = 65_527;

/// One datagram, as it was sent.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// Its bytes.
    pub bytes: &'a [u8],
    /// Who sent it. An IPv4 peer has an IPv4 address, on an IPv6 socket too.
    pub from: SocketAddr,
    /// Which of this machine's addresses it was sent to.
    pub to: Option<IpAddr>,
    /// Whether it was longer than the [limit](Udp::set_max_len), and so is cut short here.
    pub truncated: bool,
}

struct Shared {
    transport: Transport,
    watch: OnceCell<FdWatch>,
    queue: RefCell<SendQueue>,
    max_len: Cell<usize>,
    max_queued: Cell<usize>,
    send_errors: Cell<u64>,
}

/// A UDP socket on a loop. Dropping it closes the socket, with what is still queued.
pub struct Udp(Rc<Shared>);

impl Udp {
    /// Binds a socket, whose datagrams go to `on_datagram` with the current handler.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn bind<H: Handler>(
        cx: &mut Cx,
        on: impl ToEndpoint,
        on_datagram: impl FnMut(&mut H, &mut Cx, Datagram<'_>) + 'static,
    ) -> Result<Self> {
        let transport = Transport::bind(cx, on)?;
        Ok(Self::start(cx, transport, on_datagram, |_, _, _| {})?)
    }

    /// Like [`bind`](Self::bind), for a socket that you have set up, as for multicast.
    #[track_caller]
    pub fn from_std<H: Handler>(
        cx: &mut Cx,
        socket: UdpSocket,
        on_datagram: impl FnMut(&mut H, &mut Cx, Datagram<'_>) + 'static,
    ) -> io::Result<Self> {
        Self::start(cx, Transport::from_std(socket)?, on_datagram, |_, _, _| {})
    }

    /// `on_error` gets the errors of datagrams that were not sent or not delivered.
    #[track_caller]
    pub(crate) fn start<H: Handler>(
        cx: &mut Cx,
        transport: Transport,
        mut on_datagram: impl FnMut(&mut H, &mut Cx, Datagram<'_>) + 'static,
        mut on_error: impl FnMut(&mut H, &mut Cx, io::Error) + 'static,
    ) -> io::Result<Self> {
        let shared = Rc::new(Shared {
            transport,
            watch: OnceCell::new(),
            queue: RefCell::default(),
            max_len: Cell::new(usize::MAX),
            max_queued: Cell::new(4 << 20),
            send_errors: Cell::new(0),
        });
        let weak = Rc::downgrade(&shared);
        let watch = shared.transport.watch(cx, move |handler: &mut H, cx, trigger| {
            match (Weak::upgrade(&weak), trigger) {
                (None, _) => {}
                (Some(shared), Trigger::Readable) => {
                    let received = shared.receive(|it| on_datagram(handler, cx, it));
                    let left = received.unwrap_or_else(|error| {
                        on_error(handler, cx, error);
                        Left::Unknown
                    });
                    match shared.watch.get() {
                        Some(watch) if left == Left::Nothing => watch.arm_drained(cx),
                        _ => shared.arm(cx, Trigger::Readable),
                    }
                }
                (Some(shared), _) => {
                    if trigger == Trigger::Barrier {
                        shared.queue.borrow_mut().release(cx.barriers());
                    }
                    if let Err(error) = shared.flush(cx) {
                        on_error(handler, cx, error);
                    }
                }
            }
        })?;
        shared.watch.get_or_init(|| watch).arm(cx, Trigger::Readable);
        Ok(Self(shared))
    }

    /// Queues one datagram. Like any output, it leaves after the before-sleep hook.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if the queue is full, and `InvalidInput` if UDP cannot carry this many bytes.
    /// A datagram that the system refuses later is counted in [`send_errors`](Self::send_errors).
    pub fn send_to(&self, cx: &mut Cx, to: SocketAddr, bytes: &[u8]) -> io::Result<()> {
        self.0.send(cx, Route { to, from: None }, bytes)
    }

    /// Like [`send_to`](Self::send_to), to the sender of `request` and from the address that it
    /// used, which matters on a machine with several.
    #[inline]
    pub fn reply(&self, cx: &mut Cx, request: &Datagram<'_>, bytes: &[u8]) -> io::Result<()> {
        let is_own = |ip: &IpAddr| !ip.is_multicast() && *ip != IpAddr::from([255; 4]);
        self.0.send(cx, Route { to: request.from, from: request.to.filter(is_own) }, bytes)
    }

    /// The bound address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.transport.local_addr()
    }

    /// The socket, for its options.
    ///
    /// # Panics
    ///
    /// In a simulation.
    #[track_caller]
    pub fn socket(&self) -> &UdpSocket {
        self.0.transport.socket().expect("a simulated `Udp` has no socket: use `local_addr`")
    }

    /// Cuts longer datagrams to `len` bytes, and marks them. By default none is cut.
    pub fn set_max_len(&self, len: usize) {
        self.0.max_len.set(len);
    }

    /// A send that finds more than `bytes` queued is refused. The default is 4 MiB.
    pub fn set_max_queued(&self, bytes: usize) {
        self.0.max_queued.set(bytes);
    }

    /// How many queued datagrams the system has refused, as for want of a route.
    pub fn send_errors(&self) -> u64 {
        self.0.send_errors.get()
    }
}

/// What the task layer needs.
#[cfg(feature = "task")]
impl Udp {
    pub(crate) fn is_full(&self) -> bool {
        self.0.queue.borrow().weight() > self.0.max_queued.get()
    }

    pub(crate) fn has_queued(&self) -> bool {
        self.0.queue.borrow().weight() > 0
    }

    /// Sends what is queued without waiting for the before-sleep hook.
    pub(crate) fn flush_now(&self, cx: &mut Cx) {
        self.0.queue.borrow_mut().release_all();
        let _logged = self.0.flush(cx);
    }
}

#[inline]
pub(crate) fn check_len(to: SocketAddr, len: usize) -> io::Result<()> {
    if len <= MAX_V4 { Ok(()) } else { check_long(to, len) }
}

#[cold]
fn check_long(to: SocketAddr, len: usize) -> io::Result<()> {
    let most = if to.ip().to_canonical().is_ipv4() { MAX_V4 } else { MAX_V6 };
    if len > most {
        let message = format!("a datagram of {len} bytes is over UDP's {most}");
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}

impl Shared {
    fn arm(&self, cx: &mut Cx, trigger: Trigger) {
        if let Some(watch) = self.watch.get() {
            watch.arm(cx, trigger);
        }
    }

    /// Reads one batch. An error is the late report of a datagram that was not delivered.
    fn receive(&self, mut deliver: impl FnMut(Datagram<'_>)) -> io::Result<Left> {
        let received = self.transport.receive(|joined| {
            let (mut rest, from, to) = (joined.bytes, joined.peer, joined.local);
            loop {
                let whole;
                (whole, rest) = rest.split_at(rest.len().min(joined.size.max(1)));
                let bytes = &whole[..whole.len().min(self.max_len.get())];
                deliver(Datagram { bytes, from, to, truncated: bytes.len() < whole.len() });
                if rest.is_empty() {
                    break;
                }
            }
        });
        match received {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Left::Nothing),
            received => received,
        }
    }

    #[inline]
    fn send(&self, cx: &mut Cx, route: Route, bytes: &[u8]) -> io::Result<()> {
        check_len(route.to, bytes.len())?;
        let mut queue = self.queue.borrow_mut();
        if queue.weight() > self.max_queued.get() {
            return Err(Error::Full("UDP send queue").into());
        }
        if queue.note_barrier(cx.barriers()) {
            self.arm(cx, Trigger::Barrier);
        }
        queue.push(route, bytes, self.transport.max_segments());
        Ok(())
    }

    /// Sends what has been released, and returns the last refusal.
    fn flush(&self, cx: &mut Cx) -> io::Result<()> {
        let mut outcome = Ok(());
        let note_refusal = |to, error| {
            tracing::debug!(%to, %error, "a datagram was not sent");
            self.send_errors.set(self.send_errors.get() + 1);
            outcome = Err(error);
        };
        if self.queue.borrow_mut().flush(|segments| self.transport.send(segments), note_refusal) {
            self.arm(cx, Trigger::Writable);
        }
        outcome
    }
}

impl fmt::Debug for Udp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Udp").field(&self.local_addr()).finish()
    }
}
