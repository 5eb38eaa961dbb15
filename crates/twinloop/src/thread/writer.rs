//! Writing to a connection from other threads.

use std::sync::Arc;
use std::{fmt, io, mem};

use super::inbox::Message;
use super::mailbox::Mailbox;
use super::outbox::{Collect, Outbox, Sink, WriteError};
use crate::conn::{Conn, Slot, State};
use crate::{ConnId, Cx};

/// A writer keeps a buffer up to this size between bursts. A larger one moves to the queue.
const KEPT_CAPACITY: usize = 4096;

/// How a [`RemoteWriter`]'s bytes reach the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteMode {
    /// The loop sends them in batches, behind the before-sleep hook. This moves the most messages.
    #[default]
    Queued,
    /// The writing thread sends them at once if nothing is ahead of them, and queues them
    /// otherwise. This saves a lone reply the loop's wake-up, bypasses the before-sleep hook, and
    /// takes a second descriptor. Under a transform, or before a dial has connected, it queues.
    Direct,
}

impl Sink for socket2::Socket {
    fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        twinloop_engine::sys::send(self, bytes)
    }
}

struct Shared {
    outbox: Outbox<socket2::Socket>,
    mailbox: Arc<Mailbox<Message>>,
    conn: ConnId,
}

/// Writes to one connection from any thread; see [`Cx::remote_writer`].
///
/// Each write is taken whole, and one thread's writes leave in order. What has been taken is sent
/// before the FIN of a later close. A writer does not keep the connection open.
#[derive(Clone)]
pub struct RemoteWriter {
    shared: Arc<Shared>,
    mode: WriteMode,
}

impl RemoteWriter {
    /// Writes `bytes`, or says why not. It never waits for the peer.
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> Result<(), WriteError> {
        self.put(bytes.as_ref(), false)
    }

    /// Writes `bytes`, waiting for room while the connection is above its high watermark. Never
    /// call it on the loop's own thread.
    pub fn write_blocking(&self, bytes: impl AsRef<[u8]>) -> Result<(), WriteError> {
        self.put(bytes.as_ref(), true)
    }

    fn put(&self, bytes: &[u8], block: bool) -> Result<(), WriteError> {
        let Shared { outbox, mailbox, conn } = &*self.shared;
        let (conn, direct) = (*conn, self.mode == WriteMode::Direct);
        outbox.write(bytes, direct, block, || _ = mailbox.tell(move |lp| lp.cx.on_remote(conn)))
    }

    /// Whether the connection takes no more writes.
    pub fn is_closed(&self) -> bool {
        self.shared.outbox.is_closed()
    }

    /// The connection that it writes to.
    pub fn conn(&self) -> ConnId {
        self.shared.conn
    }

    pub(crate) fn sent_directly(&self) -> u64 {
        self.shared.outbox.sent_directly()
    }

    pub(crate) fn forbid_direct(&self) {
        self.shared.outbox.forbid_direct();
    }
}

impl fmt::Debug for RemoteWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RemoteWriter").field(&self.conn()).field(&self.mode).finish()
    }
}

impl From<WriteError> for io::Error {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Full => Self::new(io::ErrorKind::WouldBlock, error),
            WriteError::Closed => Self::new(io::ErrorKind::BrokenPipe, error),
        }
    }
}

impl Conn {
    pub(crate) fn remote(&self) -> Option<&RemoteWriter> {
        self.extra.as_ref()?.remote.as_ref()
    }
}

impl Cx {
    /// A writer for other threads, or `None` if the connection takes no more writes.
    ///
    /// ```
    /// # use twinloop::*;
    /// # fn stream(cx: &mut Cx, conn: ConnId) {
    /// if let Some(writer) = cx.remote_writer(conn, WriteMode::Queued) {
    ///     std::thread::spawn(move || (0..100).try_for_each(|n| writer.write_blocking(format!("{n}\n"))));
    /// }
    /// # }
    /// ```
    pub fn remote_writer(&mut self, conn: ConnId, mode: WriteMode) -> Option<RemoteWriter> {
        let state = self.conns.unless(conn, State::FIN_QUEUED)?;
        state.raise(State::REMOTE);
        let (plain, backlog) = (state.extra().layer.is_none(), state.backlog);
        let remote = state.extra().remote.get_or_insert_with(|| {
            let shared =
                Shared { outbox: Outbox::new(), mailbox: self.inbox.mailbox.clone(), conn };
            RemoteWriter { shared: Arc::new(shared), mode }
        });
        let shared = remote.shared.clone();
        if mode == WriteMode::Direct && plain {
            let duplicate = || self.engine.os_socket(conn.slot)?.try_clone().ok();
            shared.outbox.allow_direct(backlog > 0, duplicate);
        }
        self.tell_remote_congestion(conn.slot);
        Some(RemoteWriter { shared, mode })
    }

    fn on_remote(&mut self, conn: ConnId) {
        if let Some(state) = self.conns.unless(conn, State::FAILED | State::DEAD) {
            state.active = self.time;
            self.collect_remote(conn.slot, Collect::Asked);
        }
    }

    /// Moves what other threads have written into the connection's queue.
    pub(crate) fn collect_remote(&mut self, slot: Slot, why: Collect) {
        let Some(RemoteWriter { shared, .. }) = self.conns[slot].remote().cloned() else { return };
        let mut len = 0;
        let error = shared.outbox.collect(why, |bytes| {
            len = bytes.len();
            match why {
                Collect::Abandon => *bytes = Vec::new(),
                _ if len == 0 => {}
                _ if bytes.capacity() > KEPT_CAPACITY => {
                    self.queue(slot).push_owned(mem::take(bytes))
                }
                _ => self.queue(slot).copy(bytes),
            }
            bytes.clear();
        });
        match why {
            // The write that follows makes the checks; abandoned bytes only count as unsent.
            Collect::BeforeWrite | Collect::Abandon => self.conns[slot].backlog += len,
            Collect::Asked | Collect::Last => _ = self.count_queued(shared.conn, len),
        }
        if let Some(error) = error {
            self.fail(slot, error);
        }
    }

    /// Whether the loop may use the socket now.
    pub(crate) fn claim_from_remote(&mut self, slot: Slot) -> bool {
        let Some(remote) = self.conns[slot].remote() else { return true };
        let Some(remainder) = remote.shared.outbox.claim() else { return false };
        if !remainder.is_empty() {
            self.jump_queue(slot, remainder);
        } else if self.conns[slot].backlog == 0 {
            self.yield_to_remote(slot);
        }
        !self.conns[slot].is(State::DEAD)
    }

    pub(crate) fn yield_to_remote(&self, slot: Slot) {
        self.conns[slot].remote().into_iter().for_each(|remote| remote.shared.outbox.release());
    }

    pub(crate) fn tell_remote_congestion(&self, slot: Slot) {
        let conn = &self.conns[slot];
        if let Some(remote) = conn.remote() {
            remote
                .shared
                .outbox
                .set_pressure(conn.is(State::CONGESTED), conn.limits.high_watermark);
        }
    }
}
