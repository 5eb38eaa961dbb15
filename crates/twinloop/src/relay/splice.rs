//! A relay's bulk path. After a large read the engine stops reading, and bytes go from socket to
//! pipe to socket; after a small one, or anything unusual, the engine takes over again.

use std::io::ErrorKind;

use twinloop_engine::Interest;

use super::pipe;
use crate::Cx;
use crate::conn::{Conn, Slot, Source, State};

/// A read of this many bytes starts splicing, and a splice of fewer than the other ends it.
const START_BYTES: usize = 32 << 10;
const STOP_BYTES: usize = 8 << 10;

/// How one direction of a relay is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    Engine,
    /// The engine may still have a read under way.
    Stopping,
    Splice,
    /// The last splice emptied the socket, so the next step is to watch it.
    Drained,
    /// The socket was found empty, and is being watched.
    Watching,
}

impl Conn {
    fn is_plain(&self) -> bool {
        self.extra.as_ref().is_none_or(|extra| extra.layer.is_none())
    }

    fn reader(&self) -> Option<Reader> {
        self.relay().map(|relay| relay.reader)
    }
}

impl Cx {
    pub(super) fn set_reader(&mut self, slot: Slot, reader: Reader) {
        let conn = &mut self.conns[slot];
        conn.extra().relay.iter_mut().for_each(|relay| relay.reader = reader);
        if conn.is(State::SPLICING) == (reader == Reader::Engine) {
            conn.state.toggle(State::SPLICING);
            self.pause_run(slot);
            self.refresh(slot);
        }
        if reader == Reader::Watching {
            self.keep_pace(slot);
            self.engine.watch(slot, Interest::Read);
        }
    }

    /// Gives the reading back to the engine.
    pub(crate) fn stop_splicing(&mut self, slot: Slot) {
        self.set_reader(slot, Reader::Engine);
    }

    /// Called after each read of the engine's, so that a `ReadStopped` is sure to follow.
    #[inline]
    pub(crate) fn consider_splicing(&mut self, slot: Slot, read: usize) {
        if cfg!(target_os = "linux")
            && read >= START_BYTES
            && self.conns[slot].reader() == Some(Reader::Engine)
            && self.can_splice(slot)
            && self.pipes.has_room()
        {
            self.set_reader(slot, Reader::Stopping);
        }
    }

    fn can_splice(&self, slot: Slot) -> bool {
        let conn = &self.conns[slot];
        let partner = conn.partner().and_then(|partner| self.conns.get(partner));
        let open = partner.is_some_and(|to| to.is_plain() && !to.is(State::FIN_QUEUED));
        open && conn.is_plain() && self.engine.os_socket(slot).is_some()
    }

    pub(crate) fn on_read_stopped(&mut self, slot: Slot) {
        if self.conns[slot].is(State::SPLICING)
            && self.conns[slot].reader() == Some(Reader::Stopping)
        {
            self.set_reader(slot, Reader::Splice);
            self.splice_in(slot, false);
        }
    }

    pub(crate) fn on_splice_ready(&mut self, slot: Slot) {
        if self.conns[slot].is(State::SPLICING)
            && self.conns[slot].reader() == Some(Reader::Watching)
        {
            self.set_reader(slot, Reader::Splice);
            self.splice_in(slot, true);
        }
    }

    /// Moves one pipeful towards the partner. It is called again when that pipe has drained.
    #[inline]
    pub(crate) fn splice_in(&mut self, slot: Slot, said_ready: bool) {
        let conn = &self.conns[slot];
        // Input that the engine read earlier goes first.
        let due = conn.is(State::SPLICING) && !conn.is(State::BLOCKED) && conn.input.is_none();
        if due && matches!(conn.reader(), Some(Reader::Splice | Reader::Drained)) {
            let next = self.splice_once(slot, said_ready).unwrap_or(Reader::Engine);
            self.set_reader(slot, next);
        }
    }

    fn splice_once(&mut self, slot: Slot, said_ready: bool) -> Option<Reader> {
        let partner = self.conns[slot].partner().filter(|_| self.can_splice(slot))?;
        if !self.conns[partner.slot].extra().segments.is_empty() {
            return self.conns[slot].reader();
        }
        if self.conns[slot].reader() == Some(Reader::Drained) {
            return Some(Reader::Watching);
        }
        let pipe = self.pipes.take()?;
        let filled = pipe.fill_from(&*self.engine.os_socket(slot)?, pipe::CAPACITY);
        if let Ok(len @ 1..) = filled {
            let conn = &mut self.conns[slot];
            (conn.active, conn.bytes_read) = (self.time, conn.bytes_read + len as u64);
            self.stats.reads += 1;
            self.stats.bytes_read += len as u64;
            self.stats.bytes_spliced += len as u64;
            let taken = self.write_segment(partner, Source::Pipe(pipe), len);
            self.add_to_run(slot, len);
            let next = if len < pipe::CAPACITY { Reader::Drained } else { Reader::Splice };
            return (taken && len >= STOP_BYTES).then_some(next);
        }
        self.pipes.give(pipe);
        // The engine's read finds the end of input again, and steps over an urgent byte, at which
        // a splice sees nothing although the socket is ready.
        let error = filled.err()?;
        match error.kind() {
            ErrorKind::WouldBlock if !said_ready => return Some(Reader::Watching),
            ErrorKind::WouldBlock | ErrorKind::Interrupted | ErrorKind::InvalidInput => {}
            _ => self.fail(slot, error),
        }
        None
    }
}
