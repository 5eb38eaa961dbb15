//! The rarer things that can be asked of one connection.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use crate::conn::{Conn, State};
use crate::{Address, ConnId, Cx, Limits, SocketOptions, Transform};

/// One connection, from [`Cx::conn`].
#[derive(Debug)]
pub struct ConnView<'a> {
    cx: &'a mut Cx,
    id: ConnId,
}

/// A connection as it was when asked about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnInfo {
    /// Its id.
    pub id: ConnId,
    /// The index of its loop in the group.
    pub loop_index: usize,
    /// This end's address, while there is a socket.
    pub local: Option<Address>,
    /// The other end's address, once connected.
    pub peer: Option<Address>,
    /// The time since it was accepted or dialled.
    pub age: Duration,
    /// The time since it last received, sent or was resumed.
    pub idle: Duration,
    /// Bytes read.
    pub bytes_read: u64,
    /// Bytes handed to the kernel.
    pub bytes_written: u64,
    /// Bytes written and not yet handed to the kernel.
    pub queued: usize,
    /// Bytes read and not yet consumed.
    pub unconsumed: usize,
    /// Why its input is not being offered, if so.
    pub paused: Option<Paused>,
}

/// Why a connection's input is not being offered. If several hold, the first listed is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Paused {
    /// It is closing.
    Closing,
    /// It is not connected yet.
    Dialling,
    /// A [`Cx::pause`] guard is alive.
    Reads,
    /// A [`Cx::hold`] guard is alive.
    Held,
    /// It waits for the results of [offloaded](Cx::offload) work.
    Workers,
    /// A connection that it is [linked](Cx::link) to is above the high watermark.
    Link,
    /// Its own output is above the high watermark.
    Backlog,
}

impl<'a> ConnView<'a> {
    pub(super) fn new(cx: &'a mut Cx, id: ConnId) -> Self {
        Self { cx, id }
    }

    fn conn(&self) -> &Conn {
        &self.cx.conns[self.id.slot]
    }

    /// The other end's address; `None` until a dial has connected.
    pub fn peer_addr(&self) -> Option<Address> {
        self.conn().peer.address()
    }

    /// This end's address. It fails while dialling and once the socket is closed.
    pub fn local_addr(&self) -> io::Result<Address> {
        self.cx.engine.local_addr(self.id.slot)
    }

    /// Bytes written and not yet handed to the kernel.
    pub fn queued(&self) -> usize {
        self.conn().backlog
    }

    /// Bytes read and not yet consumed, apart from any that `on_data` has now.
    pub fn unconsumed(&self) -> usize {
        self.conn().kept_len()
    }

    /// Its transform, if that is a `T`.
    pub fn transform<T: Transform>(&self) -> Option<&T> {
        self.conn().extra.as_ref()?.layer.as_ref()?.transform().downcast_ref()
    }

    /// Everything that is known of it.
    pub fn info(&mut self) -> ConnInfo {
        let now = self.cx.tick();
        let conn = self.conn();
        let causes = [
            (conn.is(State::CLOSING | State::DEAD), Paused::Closing),
            (conn.is(State::DIALLING), Paused::Dialling),
            (conn.pauses > 0, Paused::Reads),
            (conn.holds > 0, Paused::Held),
            (conn.is(State::JOBS_FULL | State::FINISHING), Paused::Workers),
            (conn.jams > 0, Paused::Link),
            (conn.is_throttled(), Paused::Backlog),
        ];
        ConnInfo {
            id: self.id,
            loop_index: self.cx.index,
            local: self.local_addr().ok(),
            peer: self.peer_addr(),
            age: now - conn.opened,
            idle: now - conn.active,
            bytes_read: conn.bytes_read,
            bytes_written: conn.bytes_written
                + conn.remote().map_or(0, |remote| remote.sent_directly()),
            queued: conn.backlog,
            unconsumed: conn.kept_len(),
            paused: causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause)),
        }
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        &self.conn().limits
    }

    /// Replaces the limits. Many connections can share one `Rc<Limits>`.
    pub fn set_limits(&mut self, limits: impl Into<Rc<Limits>>) {
        let slot = self.id.slot;
        self.cx.tick();
        self.cx.change_jam(slot, |conn| conn.limits = limits.into());
        self.cx.check_backlog(slot);
        self.cx.review(slot);
    }

    /// Changes the socket's options. It fails while dialling and once the socket is closed.
    pub fn set_options(&mut self, options: &SocketOptions) -> io::Result<()> {
        self.cx.engine.configure(self.id.slot, options)
    }
}
