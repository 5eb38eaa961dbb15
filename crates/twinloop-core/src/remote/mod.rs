//! Writing to a connection from other threads.

mod gate;
mod outbox;
mod quota;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::thread::{self, ThreadId};
use std::{fmt, io};

pub(crate) use self::gate::{Running, fail_gates, has_gates, open_gates};
pub use self::outbox::WriteError;
use self::outbox::{How, Outbox, Sink};
use self::quota::Quota;
use crate::conn::{Collect, Conns, Piece, SecondWriter};
use crate::env::Env;
use crate::id::ConnId;
use crate::thread::{lock, sync};

/// The share of a loop's budget, and the most bytes, that its writers hold before it collects them.
const SHARE_OF_BUDGET: usize = 8;
const MAX_UNCOLLECTED: usize = 16 << 20;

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
    quota: Arc<Quota>,
    /// Has the loop collect.
    ask: Waker,
    loop_thread: ThreadId,
    /// How many `RemoteWriter`s there are.
    writers: AtomicUsize,
    conn: ConnId,
}

/// Writes to one connection from any thread; see [`Cx::remote_writer`](crate::Cx::remote_writer).
///
/// Each write is taken whole, and one thread's writes leave in order. What has been taken is sent
/// before the FIN of a later close. A [`finish`](crate::Cx::finish) waits until every writer has been
/// dropped, or none has written for the [linger](crate::Limits::linger) time. At a stop it does
/// not wait, and writers get [`WriteError::Closed`].
pub struct RemoteWriter {
    shared: Arc<Shared>,
    mode: WriteMode,
}

impl RemoteWriter {
    fn new(shared: Arc<Shared>, mode: WriteMode) -> Self {
        shared.writers.fetch_add(1, SeqCst);
        Self { shared, mode }
    }

    /// Writes `bytes`, or says why not. It never waits for the peer. What a callback of another loop
    /// queues leaves only after that loop's before-sleep hook too.
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> Result<(), WriteError> {
        let is_queued = self.mode == WriteMode::Queued;
        let gate = gate::foreign_turn(self.shared.conn.loop_serial()).filter(|_| is_queued);
        self.put(bytes.as_ref(), false, gate)
    }

    /// Writes `bytes`, waiting for room while the connection is above its high watermark. It does
    /// not wait for the calling loop's hook. It fails with [`WriteError::Deadlock`] if only the
    /// calling loop could make room: on the connection's own loop, or on one whose earlier remote
    /// writes still wait for its hook.
    pub fn write_blocking(&self, bytes: impl AsRef<[u8]>) -> Result<(), WriteError> {
        let would_deadlock = || thread::current().id() == self.shared.loop_thread || gate::any();
        match self.put(bytes.as_ref(), false, None) {
            Err(WriteError::Full) if would_deadlock() => Err(WriteError::Deadlock),
            Err(WriteError::Full) => self.put(bytes.as_ref(), true, None),
            outcome => outcome,
        }
    }

    #[inline]
    fn put(&self, bytes: &[u8], block: bool, gate: Option<gate::Turn>) -> Result<(), WriteError> {
        let Shared { outbox, quota, ask, .. } = &*self.shared;
        if quota.is_used_up() && !outbox.is_closed() {
            if !block {
                return Err(WriteError::Full);
            }
            quota.wait();
        }
        let how = How { direct: self.mode == WriteMode::Direct, block, gate };
        let added = outbox.write(bytes, how, || ask.wake_by_ref())?;
        quota.take(added.memory);
        if let Some(turn) = gate.filter(|_| added.is_new_gate) {
            gate::add(turn, self.shared.clone());
        }
        Ok(())
    }

    /// Whether the connection takes no more writes.
    pub fn is_closed(&self) -> bool {
        self.shared.outbox.is_closed()
    }

    /// The connection that it writes to.
    pub fn conn(&self) -> ConnId {
        self.shared.conn
    }
}

impl Clone for RemoteWriter {
    fn clone(&self) -> Self {
        Self::new(self.shared.clone(), self.mode)
    }
}

impl Drop for RemoteWriter {
    fn drop(&mut self) {
        if self.shared.writers.fetch_sub(1, SeqCst) == 1 {
            self.shared.ask.wake_by_ref();
        }
    }
}

impl fmt::Debug for RemoteWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RemoteWriter").field(&self.conn()).field(&self.mode).finish()
    }
}

impl From<WriteError> for io::Error {
    fn from(error: WriteError) -> Self {
        let kind = match error {
            WriteError::Full => io::ErrorKind::WouldBlock,
            WriteError::Closed => io::ErrorKind::BrokenPipe,
            WriteError::Deadlock => io::ErrorKind::Deadlock,
        };
        Self::new(kind, error)
    }
}

impl SecondWriter for Arc<Shared> {
    fn collect(&self, why: Collect, take: &mut dyn FnMut(Piece<'_>)) -> Option<io::Error> {
        let (counted, error) = self.outbox.collect(why, take);
        self.quota.give(counted);
        error
    }

    fn claim(&self) -> Option<Vec<u8>> {
        self.outbox.claim()
    }

    fn release(&self) {
        self.outbox.release();
    }

    fn set_pressure(&self, congested: bool, high_watermark: usize) {
        self.outbox.set_pressure(congested, high_watermark);
    }

    fn forbid_direct(&self) {
        self.outbox.forbid_direct();
    }

    fn has_holds(&self) -> bool {
        self.outbox.has_gates()
    }

    fn is_in_use(&self) -> bool {
        self.writers.load(SeqCst) > 0
    }

    fn sent_directly(&self) -> u64 {
        self.outbox.sent_directly()
    }
}

/// What a loop's remote writers have in common.
#[derive(Default)]
pub(crate) struct Remotes {
    /// Set aside from the budget when the first writer is made.
    quota: Option<Arc<Quota>>,
}

impl Remotes {
    /// A writer, unless the connection takes no writes. `ask` makes its way to wake the loop.
    pub fn writer(
        &mut self,
        env: &mut Env,
        conns: &mut Conns,
        conn: ConnId,
        mode: WriteMode,
        ask: impl FnOnce() -> Waker,
    ) -> Option<RemoteWriter> {
        let state = conns.get(conn).filter(|state| state.takes_writes())?;
        let (is_plain, loop_ahead) =
            (!state.has_transform() && !state.has_rate(), state.has_output_ahead());
        let existing =
            state.writer().and_then(|writer| (writer as &dyn Any).downcast_ref().cloned());
        let shared = existing.unwrap_or_else(|| {
            let quota = self.quota.get_or_insert_with(|| {
                let bytes = MAX_UNCOLLECTED.min(env.buffers.budget() / SHARE_OF_BUDGET);
                env.buffers.set_aside(bytes);
                Arc::new(Quota::new(bytes))
            });
            let (outbox, quota, loop_thread) =
                (Outbox::new(), quota.clone(), thread::current().id());
            let shared = Arc::new(Shared {
                outbox,
                quota,
                ask: ask(),
                loop_thread,
                writers: 0.into(),
                conn,
            });
            conns.update(env, conn.slot, |state| state.set_writer(Box::new(shared.clone())));
            shared
        });
        if mode == WriteMode::Direct && is_plain {
            shared
                .outbox
                .allow_direct(loop_ahead, || env.engine.os_socket(conn.slot)?.try_clone().ok());
        }
        Some(RemoteWriter::new(shared, mode))
    }
}
