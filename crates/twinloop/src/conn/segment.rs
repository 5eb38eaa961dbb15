//! Output that is not in memory: ranges of files, and pipes that a relay has filled.
//!
//! Each knows its place in the stream, and the memory queue holds the bytes around them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use twinloop_engine::{Close, Interest, sys};

use super::output::SEND_BYTES_PER_TURN;
use super::{CloseReason, ConnId, Slot, State};
use crate::Cx;
use crate::buffers::PIECE;
use crate::relay::Pipe;

/// A range up to this long is copied. A longer one counts as this much memory, which bounds how
/// many descriptors a connection's queue can hold.
const SMALL_RANGE: usize = 16 << 10;

pub(crate) enum Source {
    /// With the offset of the next byte.
    File(Arc<File>, u64),
    Pipe(Pipe),
}

struct Segment {
    at: u64,
    left: usize,
    source: Source,
}

#[derive(Default)]
pub(crate) struct Segments {
    list: VecDeque<Segment>,
    bytes: usize,
}

impl Segments {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// What is left of `backlog` when each segment is taken at its nominal weight.
    pub fn discount(&self, backlog: usize) -> usize {
        backlog - self.bytes + self.list.len() * SMALL_RANGE
    }

    /// Notes that `len` bytes have left the first segment. Returns its source if that empties it.
    fn advance(&mut self, len: usize) -> Option<Source> {
        let first = self.list.front_mut()?;
        (first.at, first.left) = (first.at + len as u64, first.left - len);
        self.bytes -= len;
        if let Source::File(_, offset) = &mut first.source {
            *offset += len as u64;
        }
        if first.left == 0 { self.list.pop_front().map(|done| done.source) } else { None }
    }
}

fn file_ended() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the file ended before the range that was queued")
}

impl Cx {
    /// Queues a range of a file, in order with other writes, and returns as they do.
    ///
    /// It goes by `sendfile` where it can, and otherwise, as under a transform, is copied a piece
    /// at a time. Either way it is read on the loop's thread, so it should be on a fast disk. It
    /// counts towards the watermarks but not the memory limits. If the file cannot be read, or
    /// ends early, the connection is reset with that error.
    pub fn write_file(
        &mut self,
        conn: ConnId,
        file: impl Into<Arc<File>>,
        range: Range<u64>,
    ) -> bool {
        let len = range.end.saturating_sub(range.start);
        match isize::try_from(len) {
            Ok(0) => self.write(conn, []),
            Ok(len) => {
                self.write_segment(conn, Source::File(file.into(), range.start), len as usize)
            }
            Err(_) => {
                self.conns.get(conn).is_some().then(|| self.fail_source(conn.slot, file_ended()));
                false
            }
        }
    }

    pub(crate) fn write_segment(&mut self, id: ConnId, source: Source, len: usize) -> bool {
        // The empty write makes every write's checks, and lets in what must go first.
        if !self.enqueue(id, |_| 0) {
            return false;
        }
        let conn = &mut self.conns[id.slot];
        if conn.backlog.saturating_add(len) > isize::MAX as usize {
            self.fail_source(id.slot, file_ended());
            return false;
        }
        if let Source::File(file, offset) = &source
            && len <= SMALL_RANGE
        {
            let bytes = &mut [0; SMALL_RANGE][..len];
            // A short or failed read takes the way of a long range, which reports it.
            if sys::read_at(file, bytes, *offset).is_ok_and(|read| read == len) {
                return self.write(id, bytes);
            }
        }
        let at = conn.write_offset();
        let segments = &mut conn.extra().segments;
        segments.list.push_back(Segment { at, left: len, source });
        segments.bytes += len;
        self.count_queued(id, len)
    }

    /// How many released bytes the memory queue has next. If a segment is next, it is sent where
    /// `may_send` and the system allow, which gives `None`; or else a piece of it is copied in.
    pub(super) fn next_in_memory(&mut self, slot: Slot, may_send: bool) -> Option<usize> {
        let conn = &mut self.conns[slot];
        let (released, offset) = (conn.released, conn.bytes_written);
        let Some(first) = conn.extra().segments.list.front() else { return Some(released) };
        if first.at > offset || released == 0 {
            return Some(released.min((first.at - offset) as usize));
        }
        let len = first.left.min(released).min(SEND_BYTES_PER_TURN);
        let sent =
            self.engine.os_socket(slot).filter(|_| may_send).map(|socket| match &first.source {
                Source::File(file, offset) => sys::send_file(&socket, file, *offset, len),
                Source::Pipe(pipe) => pipe.drain_into(&socket, len),
            });
        match sent {
            None => return self.copy_segment(slot, len.min(PIECE)),
            Some(Ok(0)) => self.fail_source(slot, file_ended()),
            Some(Ok(len)) => {
                self.stats.sends += 1;
                self.stats.bytes_written += len as u64;
                self.advance_segment(slot, len);
                self.count_sent(slot, len);
            }
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {
                self.conns[slot].raise(State::AWAITS_ROOM);
                self.engine.watch(slot, Interest::Write);
                self.review(slot);
            }
            Some(Err(error))
                if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) =>
            {
                self.fail(slot, error);
            }
            // The call may not suit this file. A copy also shows which side is at fault.
            Some(Err(_)) => return self.copy_segment(slot, len.min(PIECE)),
        }
        None
    }

    fn copy_segment(&mut self, slot: Slot, len: usize) -> Option<usize> {
        let mut buffer = self.buffers.take(len);
        buffer.resize(len, 0);
        let read = match &self.conns[slot].extra().segments.list[0].source {
            Source::File(file, offset) => sys::read_at(file, &mut buffer, *offset),
            Source::Pipe(pipe) => pipe.read(&mut buffer),
        };
        match read.and_then(|len| if len == 0 { Err(file_ended()) } else { Ok(len) }) {
            Ok(len) => {
                buffer.truncate(len);
                self.queue(slot).prepend(buffer);
                self.advance_segment(slot, len);
                Some(len)
            }
            Err(error) => {
                self.buffers.give(buffer);
                self.fail_source(slot, error);
                None
            }
        }
    }

    fn advance_segment(&mut self, slot: Slot, len: usize) {
        if let Some(done) = self.conns[slot].extra().segments.advance(len) {
            if let Source::Pipe(pipe) = done {
                self.pipes.give(pipe);
            }
            self.resume_partner(slot);
        }
    }

    /// Bytes that cannot be read would leave a gap in the stream, so the peer must not trust it.
    fn fail_source(&mut self, slot: Slot, error: io::Error) {
        self.kill(slot, CloseReason::Error(error), Close::Reset);
    }

    pub(crate) fn on_room(&mut self, slot: Slot) {
        if self.conns[slot].lower(State::AWAITS_ROOM) {
            self.mark_dirty(slot);
        }
    }

    /// Puts bytes ahead of the whole backlog, none of which has been sent, and releases them.
    pub(crate) fn jump_queue(&mut self, slot: Slot, bytes: Vec<u8>) {
        let len = bytes.len();
        self.buffers.adopt(&bytes);
        self.queue(slot).prepend(bytes);
        let conn = &mut self.conns[slot];
        conn.released += len;
        let extra = conn.extra();
        extra.segments.list.iter_mut().for_each(|segment| segment.at += len as u64);
        extra.layer.iter_mut().for_each(|layer| layer.starts_at += len as u64);
        self.count_queued(self.conns.id(slot), len);
    }
}
