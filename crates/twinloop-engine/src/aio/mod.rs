//! The proactor: receives, sends and polls are operations on an io_uring.
//!
//! Whatever an operation points to stays in one of this engine's tables until its last completion,
//! and a descriptor stays open as long. `Drop` keeps both rules.

mod acceptor;
mod buffers;
mod connector;
mod files;
mod multishot;
mod owner;
mod receive;
mod ring;
mod send;
mod side;
mod socket;
mod watched;

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;
use std::{fs, io, mem};

pub(crate) use self::owner::as_last_work;
use self::ring::{Completion, Op, Ring};
use crate::file::Files;
use crate::listeners::Listeners;
use crate::table::Table;
use crate::{Engine, EngineError, EngineKind, EngineOptions, Event};

pub(crate) struct Aio {
    // Declared first, so that the ring is gone before the memory that is registered with it.
    ring: Ring,
    buffers: buffers::BufferRing,
    side: side::Side,
    listeners: Listeners<()>,
    attempts: Table<connector::Attempt>,
    sockets: Table<socket::Slot>,
    receives: receive::Queues,
    sends: send::Sends,
    files: files::RingFiles,
    /// Results that did not come straight from a completion.
    events: VecDeque<Event>,
    options: EngineOptions,
}

impl Aio {
    pub fn new(options: &EngineOptions) -> Result<Self, EngineError> {
        let mut ring = Ring::new(options).map_err(diagnose)?;
        // A filter may allow rings and forbid their use.
        ring.enter(Some(Duration::ZERO)).map_err(diagnose)?;
        let failed = |error| EngineError::Start(EngineKind::Aio, error);
        let side = side::Side::new().map_err(failed)?;
        let mut engine = Self {
            files: files::RingFiles::new(side.waker()),
            side,
            buffers: buffers::BufferRing::register(&ring, options).map_err(diagnose)?,
            ring,
            listeners: Listeners::new(),
            attempts: Table::default(),
            sockets: Table::default(),
            receives: receive::Queues::default(),
            sends: send::Sends::default(),
            events: VecDeque::new(),
            options: options.clone(),
        };
        engine.try_multishot().map_err(failed)?;
        engine.ring.hold().map_err(failed)?;
        engine.side.note_cancelled();
        Ok(engine)
    }

    fn complete(&mut self, done: Completion) -> Option<Event> {
        match done.op {
            Op::Receive => self.on_receive(done),
            Op::Send => self.on_send(done),
            Op::PollRead => self.on_poll_read(done.id),
            Op::PollWrite => self.on_poll_write(done),
            Op::Connect => self.on_connect(done),
            Op::Side => self.on_side(done),
            Op::Wake => self.on_wake(done),
            Op::File => self.on_file(done),
            Op::Cancel => None,
        }
    }
}

/// Names the likely cause of a ring's failure to start.
fn diagnose(error: io::Error) -> EngineError {
    let disabled =
        || fs::read_to_string("/proc/sys/kernel/io_uring_disabled").is_ok_and(|v| v.trim() != "0");
    match error.raw_os_error() {
        Some(libc::EPERM) if disabled() => EngineError::Disabled,
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => EngineError::Denied(error),
        Some(libc::EINVAL) => EngineError::OldKernel,
        Some(libc::ENOMEM) => EngineError::Memlock,
        _ => EngineError::Start(EngineKind::Aio, error),
    }
}

impl Engine for Aio {
    fn name(&self) -> &'static str {
        "aio"
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        if self.ring.is_held() {
            self.claim_ring()?;
        }
        Files::submit(self);
        self.side.arm(&mut self.ring);
        self.sends.end_turn();
        let reads_wait = self.arm_receives();
        let busy = reads_wait || self.listeners.has_clients() || !self.events.is_empty();
        let timeout = if busy || self.has_finished() { Some(Duration::ZERO) } else { timeout };
        // Busy polling spins here, on shared memory alone.
        if timeout != Some(Duration::ZERO) || !self.ring.is_quiet() {
            self.ring.enter(self.side.far_timer.take_over(timeout)?)?;
        }
        self.listeners.begin_turn(reads_wait || self.ring.is_behind());
        Ok(())
    }

    fn next_event(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            let Some(done) = self.ring.next_completion() else {
                return self.listeners.next_event();
            };
            if let Some(event) = self.complete(done) {
                return Some(event);
            }
        }
    }

    fn submit(&mut self) {
        Files::submit(self);
        // The next `wait` tries again, and reports the error.
        if !self.ring.is_held() || self.claim_ring().is_ok() {
            self.ring.submit();
        }
    }

    fn files(&mut self) -> Option<&mut dyn Files> {
        Some(self)
    }

    fn waker(&self) -> Waker {
        self.side.waker()
    }
}

impl Drop for Aio {
    fn drop(&mut self) {
        if let Err(error) = self.ring.cancel_all_and_wait() {
            // The leak comes first, as a subscriber may panic.
            self.buffers.leak();
            self.files.leak();
            mem::forget((mem::take(&mut self.sockets), mem::take(&mut self.attempts)));
            tracing::error!(%error, "cannot drain the ring; leaking the memory that it may use");
        }
    }
}
