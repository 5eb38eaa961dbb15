//! Moving queued output to the engine: the barrier, sends and their results.

use std::{io, mem};

use twinloop_engine::Batch;

use super::queue::Queue;
use super::{Conn, ConnId, Segments, Slot, State};
use crate::Cx;
use crate::notice::Notice;

/// The most bytes that one connection sends in one turn.
pub(super) const SEND_BYTES_PER_TURN: usize = 1 << 20;

impl Conn {
    /// Lets everything that is queued now go to the kernel.
    fn release(&mut self) {
        if !self.is(State::FAILED | State::DEAD) {
            self.released = self.backlog;
            self.state.set(State::FIN_RELEASED, self.is(State::FIN_QUEUED));
        }
    }
}

impl Cx {
    /// Starts to send what is queued now, without waiting for the before-sleep hook.
    pub fn flush(&mut self, conn: ConnId) {
        if let Some(state) = self.conns.get_mut(conn) {
            state.release();
            self.send_released(conn);
            self.engine.submit();
        }
    }

    /// How many times the before-sleep hooks have begun. What was queued at a lower count than
    /// that of a [`Trigger::Barrier`](crate::Trigger::Barrier) has been vouched for.
    #[inline]
    pub fn barriers(&self) -> u64 {
        self.stats.turns
    }

    /// Marks off the output that the coming hooks vouch for. What they write waits for the next.
    pub(crate) fn seal_output(&mut self) {
        self.stats.turns += 1;
        mem::swap(&mut self.dirty, &mut self.sealed);
        for &id in &self.sealed {
            if let Some(conn) = self.conns.get_mut(id) {
                conn.lower(State::DIRTY);
                conn.release();
            }
        }
    }

    /// Sends the sealed output, once the hooks have succeeded.
    pub(crate) fn send_sealed(&mut self) {
        for index in 0..self.sealed.len() {
            self.send_released(self.sealed[index]);
        }
        self.sealed.clear();
    }

    fn send_released(&mut self, id: ConnId) {
        let busy = State::DIALLING | State::SENDING | State::AWAITS_ROOM;
        let Some(conn) = self.conns.unless(id, busy | State::FAILED | State::DEAD) else { return };
        let plain = conn.extra.is_none() && !conn.is(State::FOREIGN);
        let Some(len) = (if plain { Some(conn.released) } else { self.route(id) }) else { return };
        let conn = &mut self.conns[id.slot];
        if len > 0 {
            let batch = conn.output.take().expect("released bytes are in the queue");
            return self.start_send(id, batch, len);
        }
        if conn.backlog == 0 {
            // An empty write leaves an empty queue.
            self.discard_queue(id.slot);
        }
        let conn = &mut self.conns[id.slot];
        if conn.is(State::FIN_RELEASED) && conn.raise(State::FIN_SENT) {
            self.send_fin(id.slot);
        }
    }

    /// How many bytes may go straight from the queue, or `None` if something else has the socket.
    fn route(&mut self, id: ConnId) -> Option<usize> {
        let slot = id.slot;
        if self.conns[slot].is(State::FOREIGN) {
            self.watchers.past_barrier.push(id);
            return None;
        }
        if self.conns[slot].is(State::REMOTE) && !self.claim_from_remote(slot) {
            return None;
        }
        match self.plain_left(slot) {
            0 => self.send_transformed(id),
            plain => self.next_in_memory(slot, true).map(|len| len.min(plain)),
        }
    }

    #[inline]
    pub(super) fn start_send(&mut self, id: ConnId, mut batch: Box<Batch>, len: usize) {
        batch.limit = len.min(SEND_BYTES_PER_TURN);
        let front = Queue { batch: &mut batch, buffers: &mut self.buffers }.front_capacity();
        let conn = &mut self.conns[id.slot];
        conn.front_kib = (front >> 10) as u32;
        conn.raise(State::SENDING);
        self.stats.sends += 1;
        self.sending.push(id);
        self.engine.send(id.slot, batch);
    }

    /// Starts the stall clock of each send that has not come straight back.
    pub(crate) fn watch_blocked_sends(&mut self) {
        while let Some(id) = self.sending.pop() {
            if self.conns.unless(id, State::WATCHED).is_some_and(|conn| conn.is(State::SENDING)) {
                self.review(id.slot);
            }
        }
    }

    pub(crate) fn on_sent(&mut self, slot: Slot, mut batch: Box<Batch>, result: io::Result<usize>) {
        let len = *result.as_ref().unwrap_or(&0);
        self.stats.bytes_written += len as u64;
        let transformed = self.plain_left(slot) == 0;
        let conn = &mut self.conns[slot];
        conn.lower(State::SENDING);
        let abandoned = result.is_err() || conn.is(State::FAILED | State::DEAD);
        let mut queue = Queue { batch: &mut batch, buffers: &mut self.buffers };
        let emptied = queue.advance(len);
        let rest = if emptied || abandoned {
            self.recycle_batch(batch);
            None
        } else {
            if let Some(mut later) = conn.output.take_if(|_| !transformed) {
                queue.append(&mut later);
                self.spare_batches.give(later);
            }
            Some(batch)
        };
        if transformed {
            self.on_transformed_sent(slot, len, emptied, rest);
        } else {
            if rest.is_some() {
                self.conns[slot].output = rest;
            }
            self.count_sent(slot, len);
        }
        if let Err(error) = result {
            self.fail(slot, error);
        }
    }

    /// Takes `len` bytes off the backlog, and follows up on what that changes.
    #[inline]
    pub(super) fn count_sent(&mut self, slot: Slot, len: usize) {
        let conn = &mut self.conns[slot];
        conn.backlog -= len;
        conn.bytes_written += len as u64;
        conn.active = self.time;
        if conn.is(State::FAILED | State::DEAD) {
            return;
        }
        conn.released -= len;
        let (backlog, released, state) = (conn.backlog, conn.released, conn.state);
        let transform_is_next = len > 0 && conn.is_at_transform();
        if released > 0 || state.contains(State::FIN_QUEUED) || transform_is_next {
            self.mark_dirty(slot);
        }
        if state.intersects(State::CONGESTED | State::OVER_SOFT) {
            self.check_backlog(slot);
        }
        if released == 0 && state.contains(State::WATCHED) {
            self.review(slot);
        }
        if backlog == 0 && state.contains(State::REMOTE) {
            self.yield_to_remote(slot);
        }
        if backlog == 0 && len > 0 {
            self.notices.push(Notice::Flushed(self.conns.id(slot)));
        }
    }

    /// Drops the queue. Its bytes stay in the backlog, as the count of those never sent.
    pub(super) fn discard_queue(&mut self, slot: Slot) {
        let conn = &mut self.conns[slot];
        conn.released = 0;
        if let Some(extra) = &mut conn.extra {
            extra.segments = Segments::default();
        }
        if let Some(batch) = conn.output.take() {
            self.recycle_batch(batch);
        }
    }

    pub(super) fn recycle_batch(&mut self, mut batch: Box<Batch>) {
        Queue { batch: &mut batch, buffers: &mut self.buffers }.clear();
        self.spare_batches.give(batch);
    }
}
