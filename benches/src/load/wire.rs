//! The generator's sockets and their poller.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::{Index, IndexMut};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mio::{Events, Interest, Poll, Token};
use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt::IpBindAddressNoPort};
use rustls::ClientConnection;
use socket2::{Domain, Socket, Type};

use super::endpoint::Endpoint;
use super::meter::Meter;
use super::pattern::{CHUNK_BYTES, Pattern};
use super::stream::Stream;
use super::{Load, Target, Traffic};

const EVENTS_PER_WAIT: usize = 256;
const TRICKLE_BYTES: u64 = 4096;

/// A socket that the poller has reported.
struct Ready {
    id: usize,
    readable: bool,
    hung_up: bool,
}

/// What serving one socket brought.
pub struct Arrival {
    pub id: usize,
    /// Bytes read and checked, possibly none.
    pub bytes: u64,
    /// Whether they were the last that the endpoint expected.
    pub complete: bool,
}

/// Endpoints, numbered from zero in the order they were opened.
pub struct Wire {
    target: Target,
    poll: Poll,
    events: Events,
    ready: VecDeque<Ready>,
    endpoints: Vec<Endpoint>,
    pattern: Pattern,
    buffer: Vec<u8>,
    burst_bytes: u64,
    /// The most that one write carries.
    piece_bytes: u64,
}

impl Wire {
    pub fn new(load: &Load, target: Target) -> Result<Self> {
        Ok(Self {
            target,
            poll: Poll::new()?,
            events: Events::with_capacity(EVENTS_PER_WAIT),
            ready: VecDeque::new(),
            endpoints: Vec::new(),
            pattern: match load.traffic {
                Traffic::Frames => Pattern::framed(load.size)?,
                _ => Pattern::new(load.size),
            },
            buffer: vec![0; CHUNK_BYTES],
            burst_bytes: load.burst_bytes(),
            piece_bytes: if load.traffic == Traffic::Trickle { TRICKLE_BYTES } else { u64::MAX },
        })
    }

    /// Opens a lasting connection that carries the given stream of the pattern. Returns its id.
    pub fn connect(&mut self, stream: usize) -> Result<usize> {
        let socket = self.target.server.connect();
        self.keep(socket.with_context(|| format!("connection {stream}"))?, stream)
    }

    /// Accepts the proxy's next connection. Returns its id.
    pub fn accept(&mut self, stream: usize) -> Result<usize> {
        let upstream = self.target.upstream.as_ref().context("a relay needs --upstream")?;
        self.keep(upstream.accept()?, stream)
    }

    fn keep(&mut self, socket: TcpStream, stream: usize) -> Result<usize> {
        let session = self.target.tls.as_ref().map(|tls| tls.handshake(&socket)).transpose()?;
        socket.set_nonblocking(true)?;
        let id = self.endpoints.len();
        self.install(id, socket, session, stream)?;
        Ok(id)
    }

    /// Starts a short-lived connection without waiting for it, as `id`: one in use, or the next.
    pub fn redial(&mut self, id: usize, stream: usize) -> Result<()> {
        let server = self.target.server.addr();
        let socket = Socket::new(Domain::for_address(server), Type::STREAM.nonblocking(), None)?;
        if server.is_ipv4() {
            // An orderly close holds its port for a minute. Each source address has its own ports.
            let source = Ipv4Addr::new(127, 1, stream as u8, 1);
            setsockopt(&socket, IpBindAddressNoPort, &true)?;
            socket.bind(&SocketAddr::from((source, 0)).into())?;
        }
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&server.into()) {
            Err(error) if error.raw_os_error() != Some(Errno::EINPROGRESS as i32) => {
                Err(error).with_context(|| format!("cannot connect to {server}"))
            }
            _ => self.install(id, socket.into(), None, stream),
        }
    }

    fn install(
        &mut self,
        id: usize,
        socket: TcpStream,
        session: Option<ClientConnection>,
        stream: usize,
    ) -> Result<()> {
        let mut socket = mio::net::TcpStream::from_std(socket);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut socket, Token(id), interest)?;
        let endpoint = Endpoint::new(Stream::new(socket, session), self.pattern.origin(stream));
        match self.endpoints.get_mut(id) {
            Some(old) => *old = endpoint,
            None => self.endpoints.push(endpoint),
        }
        Ok(())
    }

    pub fn send(&mut self, id: usize, bytes: u64) -> Result<()> {
        self.endpoints[id]
            .send(bytes, self.piece_bytes, &self.pattern)
            .with_context(|| format!("connection {id}"))
    }

    /// Sends a burst that is to come back on the same connection.
    pub fn request(&mut self, id: usize) -> Result<()> {
        self.endpoints[id].expect(self.burst_bytes);
        self.send(id, self.burst_bytes)
    }

    /// Waits for a socket to be ready and serves it, unless the meter's patience ends first.
    ///
    /// With many connections it spins, or a server slower than the generator would also pay to
    /// wake it for each reply. A lone connection sleeps, as a real client does.
    pub fn next(&mut self, meter: &Meter) -> Result<Arrival> {
        loop {
            if let Some(arrival) = self.step(self.endpoints.len() == 1, meter)? {
                return Ok(arrival);
            }
        }
    }

    /// Serves a socket if one is ready now.
    pub fn try_next(&mut self, meter: &Meter) -> Result<Option<Arrival>> {
        self.step(false, meter)
    }

    fn step(&mut self, sleep: bool, meter: &Meter) -> Result<Option<Arrival>> {
        if self.ready.is_empty() {
            let left = self.time_left(meter)?;
            self.wait(if sleep { left } else { Duration::ZERO })?;
        }
        self.ready.pop_front().map(|ready| self.serve(ready)).transpose()
    }

    fn time_left(&self, meter: &Meter) -> Result<Duration> {
        let Some(left) = meter.time_left() else {
            let missing: u64 = self.endpoints.iter().map(Endpoint::missing).sum();
            bail!("the server stalled with {missing} bytes missing");
        };
        Ok(left)
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result.context("cannot poll")?,
        }
        self.ready.extend(self.events.iter().map(|event| Ready {
            id: event.token().0,
            readable: event.is_readable(),
            hung_up: event.is_read_closed(),
        }));
        Ok(())
    }

    fn serve(&mut self, Ready { id, readable, hung_up }: Ready) -> Result<Arrival> {
        let mut bytes = 0;
        if readable || hung_up {
            bytes = self.endpoints[id]
                .receive(hung_up, &mut self.buffer, &self.pattern)
                .with_context(|| format!("connection {id}"))?;
        }
        self.send(id, 0)?;
        Ok(Arrival { id, bytes, complete: bytes > 0 && self.endpoints[id].missing() == 0 })
    }
}

impl Index<usize> for Wire {
    type Output = Endpoint;

    fn index(&self, id: usize) -> &Endpoint {
        &self.endpoints[id]
    }
}

impl IndexMut<usize> for Wire {
    fn index_mut(&mut self, id: usize) -> &mut Endpoint {
        &mut self.endpoints[id]
    }
}
