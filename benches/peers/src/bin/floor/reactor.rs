//! The epoll loop under every floor. It is level-triggered, so an event needs just one read.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::retry_on_intr;

const EVENTS_PER_WAIT: usize = 1024;
const LISTENER: u64 = u64::MAX;

pub struct Conn {
    pub stream: TcpStream,
    /// The key of a relay's other side; otherwise the connection's own.
    partner: usize,
}

impl Conn {
    pub fn key(&self) -> usize {
        key(&self.stream)
    }
}

fn key(stream: &TcpStream) -> usize {
    stream.as_raw_fd() as usize
}

/// The open connections, indexed by descriptor.
#[derive(Default)]
pub struct Conns(Vec<Option<Conn>>);

impl Conns {
    pub fn iter(&self) -> impl Iterator<Item = &Conn> {
        self.0.iter().flatten()
    }

    pub fn partner(&self, conn: &Conn) -> &TcpStream {
        &self.0[conn.partner].as_ref().expect("partners close together").stream
    }
}

pub struct Reactor {
    epoll: OwnedFd,
    listener: TcpListener,
    timeout: Option<Timespec>,
    conns: Conns,
}

impl Reactor {
    pub fn new(listener: TcpListener, spin: bool) -> Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        Ok(Self { epoll, listener, timeout: spin.then(Timespec::default), conns: Conns::default() })
    }

    /// Calls `readable` for each connection with input, and closes it on zero bytes or an error.
    /// With an `upstream`, each accepted connection gets a partner dialled there.
    pub fn run(
        mut self,
        upstream: Option<SocketAddr>,
        mut readable: impl FnMut(&Conn, &Conns) -> io::Result<usize>,
    ) -> Result<()> {
        let mut events = Vec::with_capacity(EVENTS_PER_WAIT);
        loop {
            let timeout = self.timeout.as_ref();
            retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut events), timeout))?;
            let mut knocked = false;
            for key in events.drain(..).map(|event| event.data.u64()) {
                if key == LISTENER {
                    knocked = true;
                } else if let Some(conn) = &self.conns.0[key as usize]
                    && !matches!(readable(conn, &self.conns), Ok(1..))
                {
                    let partner = conn.partner;
                    self.conns.0[key as usize] = None;
                    self.conns.0[partner] = None;
                }
            }
            // Accepting last keeps a stale event from meeting a reused descriptor.
            if knocked {
                self.accept_all(upstream)?;
            }
        }
    }

    fn accept_all(&mut self, upstream: Option<SocketAddr>) -> Result<()> {
        loop {
            let front = match self.listener.accept() {
                Ok((front, _)) => front,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error).context("cannot accept"),
            };
            let mut partner = key(&front);
            if let Some(addr) = upstream {
                let back =
                    TcpStream::connect(addr).with_context(|| format!("cannot dial {addr}"))?;
                back.set_nodelay(true)?;
                partner = key(&back);
                self.insert(Conn { stream: back, partner: key(&front) })?;
            }
            self.insert(Conn { stream: front, partner })?;
        }
    }

    fn insert(&mut self, conn: Conn) -> Result<()> {
        let key = conn.key();
        epoll::add(&self.epoll, &conn.stream, EventData::new_u64(key as u64), EventFlags::IN)?;
        if self.conns.0.len() <= key {
            self.conns.0.resize_with(key + 1, || None);
        }
        self.conns.0[key] = Some(conn);
        Ok(())
    }
}
