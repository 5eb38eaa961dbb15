//! Reads and writes between a plain socket and the program's own buffers, with no copy between.

use std::io::{ErrorKind, IoSlice};

use bytes::BufMut;
use twinloop_engine::{Interest, sys};

use super::state::{Inflow, Sender};
use super::{Conn, Conns, Route};
use crate::env::Env;
use crate::id::Slot;

/// About how many bytes a handler may read directly for each time that the socket is ready.
const BYTES_PER_ROUND: u32 = 1 << 20;

/// After a round with fewer bytes than this, the engine reads again.
const LEAST_PER_ROUND: u32 = 8 << 10;

/// Who reads the socket.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Reader {
    #[default]
    Engine,
    /// The engine may still have a read under way.
    Stopping,
    /// The handler, which has read `taken` bytes since the socket was last ready.
    Handler { taken: u32, drained: bool },
}

impl Conn {
    pub(super) fn reader(&self) -> Reader {
        self.peek(|extra| extra.reader)
    }

    /// Whether the next bytes of the socket are the next that the handler should see.
    fn may_read_directly(&self) -> bool {
        self.is_ready()
            && !self.keeps_input()
            && !self.has_transform()
            && !self.has_rate()
            && !self.input_has_ended()
            && self.route() == Route::Handler
    }

    /// Gives the reading back to the engine, once the handler cannot do it.
    #[inline]
    pub(super) fn review_reader(&mut self) {
        if self.reader() != Reader::Engine && !self.may_read_directly() {
            self.extra().reader = Reader::Engine;
        }
    }

    /// Notes that the socket is ready, and tells whether the handler is to hear of it.
    pub fn begin_direct_round(&mut self) -> bool {
        let reads = matches!(self.reader(), Reader::Handler { .. });
        if reads {
            self.extra().reader = Reader::Handler { taken: 0, drained: false };
        }
        reads
    }

    /// Whether bytes that went to the kernel now would be in their place in the stream.
    fn may_write_directly(&self) -> bool {
        self.takes_writes()
            && self.is_connected()
            && self.sender == Sender::Idle
            && !self.has_output_ahead()
            && !self.has_transform()
            && !self.has_rate()
            && self.writer().is_none()
    }
}

impl Conns {
    fn set_reader(&mut self, env: &mut Env, slot: Slot, reader: Reader) {
        self.update(env, slot, |conn| conn.extra().reader = reader);
    }

    pub fn read_directly(
        &mut self,
        env: &mut Env,
        slot: Slot,
        into: &mut impl BufMut,
    ) -> Option<usize> {
        let conn = &mut self.table[slot];
        let taken = match conn.reader() {
            Reader::Handler { taken: taken @ ..BYTES_PER_ROUND, drained: false } => taken,
            Reader::Engine if conn.inflow == Inflow::Reading && conn.may_read_directly() => {
                env.engine.os_socket(slot)?;
                self.set_reader(env, slot, Reader::Stopping);
                return None;
            }
            _ => return None,
        };
        let room = into.chunk_mut().len();
        let result = sys::receive_into(&*env.engine.os_socket(slot).filter(|_| room > 0)?, into);
        // The engine's read finds the end of input again, but an error is reported only once.
        let len = *result.as_ref().unwrap_or(&0);
        let taken = taken.saturating_add(len.try_into().unwrap_or(u32::MAX));
        conn.extra().reader = Reader::Handler { taken, drained: len < room };
        match result {
            Ok(0) => return None,
            Ok(_) => {}
            Err(error) => {
                if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                    self.fail(env, slot, error);
                }
                return None;
            }
        }
        self.note_read(env, slot, len);
        env.stats.reads += 1;
        env.stats.bytes_read += len as u64;
        Some(len)
    }

    pub fn on_read_stopped(&mut self, env: &mut Env, slot: Slot) {
        if self.table[slot].reader() == Reader::Stopping {
            self.set_reader(env, slot, Reader::Handler { taken: 0, drained: true });
            env.engine.watch(slot, Interest::Read);
        }
    }

    /// Waits for more, unless the handler has read so little that the engine had better.
    pub fn end_direct_round(&mut self, env: &mut Env, slot: Slot) {
        match self.table[slot].reader() {
            Reader::Handler { taken: LEAST_PER_ROUND.., drained: true } => {
                env.engine.watch_drained(slot)
            }
            Reader::Handler { taken: LEAST_PER_ROUND.., .. } => {
                env.engine.watch(slot, Interest::Read)
            }
            Reader::Handler { .. } => self.set_reader(env, slot, Reader::Engine),
            _ => {}
        }
    }

    pub fn write_directly(
        &mut self,
        env: &mut Env,
        slot: Slot,
        slices: &[IoSlice<'_>],
    ) -> Option<usize> {
        let conn = &mut self.table[slot];
        let socket = env.engine.os_socket(slot).filter(|_| conn.may_write_directly())?;
        env.stats.sends += 1;
        match sys::send_vectored(&socket, slices) {
            Ok(len) => {
                conn.bytes_written += len as u64;
                env.stats.bytes_written += len as u64;
                conn.note_activity(env);
                self.unconfirmed.add(env, slot, conn);
                Some(len)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Some(0),
            Err(error) => {
                self.fail(env, slot, error);
                None
            }
        }
    }
}
