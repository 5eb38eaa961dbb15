//! Moving queued output to the engine: the barrier, sends and their results.

use std::{io, mem};

use twinloop_engine::Batch;

use super::queue::Queue;
use super::{Conn, ConnId, Slot, State};
use crate::Cx;
use crate::notice::Notice;

/// The most bytes that one connection sends in one turn.
const SEND_BYTES_PER_TURN: usize = 1 << 20;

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

    /// Marks off the output that the coming hooks vouch for. What they write waits for the next.
    pub(crate) fn seal_output(&mut self) {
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
        let busy = State::DIALLING | State::SENDING | State::FAILED | State::DEAD;
        let Some(conn) = self.conns.unless(id, busy) else { return };
        if conn.released > 0 {
            let mut batch = conn.output.take().expect("released bytes are in the queue");
            batch.limit = conn.released.min(SEND_BYTES_PER_TURN);
            conn.raise(State::SENDING);
            self.stats.sends += 1;
            self.sending.push(id);
            self.engine.send(id.slot, batch);
            return;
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
        let conn = &mut self.conns[slot];
        conn.lower(State::SENDING);
        conn.backlog -= len;
        conn.bytes_written += len as u64;
        conn.active = self.time;
        self.stats.bytes_written += len as u64;
        if result.is_err() || conn.is(State::FAILED | State::DEAD) {
            self.recycle_batch(batch);
            if let Err(error) = result {
                self.fail(slot, error);
            }
            return;
        }

        conn.released -= len;
        let mut queue = Queue { batch: &mut batch, buffers: &mut self.buffers };
        if queue.advance(len) {
            self.recycle_batch(batch);
        } else {
            if let Some(mut later) = conn.output.take() {
                queue.append(&mut later);
                self.spare_batches.give(later);
            }
            conn.output = Some(batch);
        }

        let conn = &self.conns[slot];
        let (backlog, released, state) = (conn.backlog, conn.released, conn.state);
        if released > 0 || state.contains(State::FIN_QUEUED) {
            self.mark_dirty(slot);
        }
        if state.intersects(State::CONGESTED | State::OVER_SOFT) {
            self.check_backlog(slot);
        }
        if released == 0 && state.contains(State::WATCHED) {
            self.review(slot);
        }
        if backlog == 0 {
            self.notices.push(Notice::Flushed(self.conns.id(slot)));
        }
    }

    /// Drops the queue. Its bytes stay in the backlog, as the count of those never sent.
    pub(super) fn discard_queue(&mut self, slot: Slot) {
        let conn = &mut self.conns[slot];
        conn.released = 0;
        if let Some(batch) = conn.output.take() {
            self.recycle_batch(batch);
        }
    }

    fn recycle_batch(&mut self, mut batch: Box<Batch>) {
        Queue { batch: &mut batch, buffers: &mut self.buffers }.clear();
        self.spare_batches.give(batch);
    }
}
