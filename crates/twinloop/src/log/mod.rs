//! A write-ahead log with group commit: replies leave only once their records are on the disk.
//!
//! ```no_run
//! use twinloop::log::{Log, LogOptions};
//! use twinloop::{ConnId, Cx, Handler, Input};
//!
//! /// Stores each line that it is sent, and answers with how many it has.
//! struct Notes {
//!     log: Log,
//!     count: u64,
//! }
//!
//! impl Notes {
//!     fn open(cx: &mut Cx) -> std::io::Result<Self> {
//!         let mut count = 0;
//!         let log = Log::open(cx, "notes", LogOptions::new(), |_position, _line| {
//!             count += 1;
//!             Ok(())
//!         })?;
//!         Ok(Self { log, count })
//!     }
//! }
//!
//! impl Handler for Notes {
//!     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
//!         while cx.ready(conn) && let Some(line) = input.take_until(b'\n') {
//!             let Ok(position) = self.log.append(cx, line) else {
//!                 return cx.reject(conn, "the log takes no more");
//!             };
//!             self.count += 1;
//!             self.log.hold_until(cx, conn, position);
//!             cx.write(conn, format!("{}\n", self.count));
//!         }
//!     }
//! }
//! ```
//!
//! The loop never waits for the disk: one batch of records is synced while the next fills. After a
//! crash the log holds every record that was reported durable, and perhaps some later ones, with
//! no gap. The records that one callback appends survive together or not at all.
//!
//! A failed write or sync is final. It stops the loop with that error, and no held output leaves.

mod batches;
mod folder;
mod format;
mod history;
mod open;
mod options;
mod position;
mod reader;
mod recovery;
mod scanner;
mod segments;
mod shards;
mod spare;
mod state;
mod steps;
mod waiters;
mod writer;

use std::fmt;
use std::io::{self, ErrorKind};

pub use self::open::inspect;
pub use self::options::LogOptions;
pub use self::position::Position;
pub use self::reader::Records;
use self::state::Shared;
use crate::{ConnId, Cx, Handler, Reply};

/// An open log. It belongs to the loop that opened it, and clones are the same log.
///
/// Records that are not durable yet keep the loop running, at a stop too. The folder stays locked
/// until the last clone has been dropped and the log's file operations have finished.
#[derive(Clone)]
pub struct Log(Shared);

impl Log {
    /// The largest size of a record, in bytes: just under 1 GiB.
    pub const MAX_RECORD: usize = format::MAX_RECORD;

    /// Adds a record, and returns its position. It is written at the end of this turn, or as soon
    /// as the batch before it is durable.
    ///
    /// # Errors
    ///
    /// `InvalidInput` past [`MAX_RECORD`](Self::MAX_RECORD), `WouldBlock` while more than
    /// [`max_unsynced`](LogOptions::max_unsynced) waits for the disk, and the log's own error once
    /// it has failed. Nothing is added then.
    #[inline]
    pub fn append(&self, cx: &mut Cx, record: impl AsRef<[u8]>) -> io::Result<Position> {
        self.append_parts(cx, &[record.as_ref()])
    }

    /// Like [`append`](Self::append), for one record that is `parts` joined together.
    pub fn append_parts(&self, cx: &mut Cx, parts: &[&[u8]]) -> io::Result<Position> {
        let mut state = self.0.borrow_mut();
        state.check_alive()?;
        check_len(parts.iter().fold(0, |len: usize, part| len.saturating_add(part.len())))?;
        if state.batches.unsynced() > state.options.max_unsynced {
            let text = "the log's disk has fallen too far behind: try again later";
            return Err(io::Error::new(ErrorKind::WouldBlock, text));
        }
        let position = state.batches.append(parts);
        writer::schedule(&self.0, &mut state, cx);
        Ok(Position(position))
    }

    /// Adds a record, and blocks the loop until it is durable. It is meant for start-up, such as
    /// filling a new log from an older store. Each call takes a sync, so give it large records.
    ///
    /// # Errors
    ///
    /// As for [`append`](Self::append), with `WouldBlock` while any other record waits for the disk.
    pub fn append_blocking(&self, cx: &mut Cx, record: impl AsRef<[u8]>) -> io::Result<Position> {
        let (record, mut state) = (record.as_ref(), self.0.borrow_mut());
        state.check_alive()?;
        check_len(record.len())?;
        if state.batches.unsynced() > 0 {
            let text = "cannot block on the log while other records wait for the disk";
            return Err(io::Error::new(ErrorKind::WouldBlock, text));
        }
        let position = Position(state.batches.append(&[record]));
        drop(state);
        writer::write_blocking(&self.0, cx).map(|()| position)
    }

    /// Holds what is written to `conn` from here on, and its reserved replies that are completed from
    /// here on, until `position` is durable. Call it before the reply to a write, and to a read of
    /// what was written. It also [throttles](Self::throttle) the connection. If the position is
    /// durable already, this does nothing.
    ///
    /// # Panics
    ///
    /// If `conn` belongs to another loop, whose output this one cannot hold. Use
    /// [`complete_when_durable`](Self::complete_when_durable) to answer such a client.
    #[track_caller]
    pub fn hold_until(&self, cx: &mut Cx, conn: ConnId, position: Position) {
        assert!(
            cx.loop_of(conn) == Some(cx.loop_index()),
            "cannot hold the output of another loop's connection: use `Log::complete_when_durable`"
        );
        let mut state = self.0.borrow_mut();
        if let Some(waiters) = state.waiters(position.0) {
            waiters.hold_output(cx, conn);
            state.throttle(cx, conn);
        }
    }

    /// [Completes](Reply::complete) a reply, for a connection of any loop, once `position` is
    /// durable. If the log fails first, the reply is dropped, which resets its connection.
    pub fn complete_when_durable(
        &self,
        cx: &mut Cx,
        position: Position,
        reply: Reply,
        bytes: impl AsRef<[u8]>,
    ) {
        let (bytes, mut state) = (bytes.as_ref(), self.0.borrow_mut());
        let is_alive = !state.has_failed();
        match state.waiters(position.0) {
            Some(waiters) if is_alive => waiters.complete(reply, bytes),
            Some(_) => drop(reply),
            None => reply.complete(cx, bytes),
        }
    }

    /// If the log has no [room](Self::has_room), pauses `conn` until everything appended so far is
    /// durable. Call it for a client that causes appends and gets no
    /// [`hold_until`](Self::hold_until), which would do this for you.
    pub fn throttle(&self, cx: &mut Cx, conn: ConnId) {
        self.0.borrow_mut().throttle(cx, conn);
    }

    /// Calls `run` with the current handler once `position` is durable, in a later callback. If the
    /// log fails first, `run` is dropped.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn when_durable<H: Handler>(
        &self,
        cx: &mut Cx,
        position: Position,
        run: impl FnOnce(&mut H, &mut Cx) + 'static,
    ) {
        let key = cx.key::<H>();
        state::once_durable(&self.0, cx, position.0, move |cx| cx.defer(key, run));
    }

    /// Whether the record at `position` would survive a power cut. To ask about every record so
    /// far, pass [`end`](Self::end). That works in each method that waits for a position too.
    #[inline]
    pub fn is_durable(&self, position: Position) -> bool {
        self.0.borrow_mut().waiters(position.0).is_none()
    }

    /// Whether the bytes that wait for the disk are within the
    /// [high watermark](LogOptions::high_watermark).
    #[inline]
    pub fn has_room(&self) -> bool {
        self.0.borrow().has_room()
    }

    /// Where to [`read`](Self::read) from to get the oldest record.
    pub fn first(&self) -> Position {
        Position(self.0.borrow().first)
    }

    /// A position that is after every record so far. The next record will be at or after it.
    pub fn end(&self) -> Position {
        Position(self.0.borrow().batches.end())
    }

    /// The log's counters.
    pub fn stats(&self) -> LogStats {
        let state = self.0.borrow();
        let segments = &state.segments.0;
        LogStats {
            syncs: state.syncs,
            unsynced: state.batches.unsynced(),
            segments: segments.len(),
            size: segments.iter().map(|segment| segment.offset_of(segment.end)).sum(),
        }
    }
}

#[inline]
fn check_len(len: usize) -> io::Result<()> {
    if len > Log::MAX_RECORD {
        let text = format!("a record of {len} bytes is too long for the log: the limit is 1 GiB");
        return Err(io::Error::new(ErrorKind::InvalidInput, text));
    }
    Ok(())
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folder = self.0.borrow().folder.clone();
        f.debug_struct("Log").field("folder", &folder.path()).field("end", &self.end()).finish()
    }
}

/// What [`Log::stats`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogStats {
    /// Batches made durable since the log was opened.
    pub syncs: u64,
    /// Bytes that wait for the disk.
    pub unsynced: u64,
    /// Files that hold the log.
    pub segments: usize,
    /// Bytes of those files that are in use.
    pub size: u64,
}
