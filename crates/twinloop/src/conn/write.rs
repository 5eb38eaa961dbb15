//! Taking writes into a connection's queue.

use bytes::Bytes;
use twinloop_engine::Close;

use super::queue::{Encoder, Queue};
use super::{CloseReason, ConnId, Slot, State};
use crate::Cx;
use crate::thread::Collect;

/// Writing. A write is queued whole, and a turn's writes leave together after the before-sleep
/// hook.
///
/// Each method returns `false`, and drops the bytes, if the id is stale, the connection is closing,
/// shut down or failed, or the write has taken it past a memory limit.
impl Cx {
    /// Queues `bytes`. They are copied, unless they are a large part of the [`Input`](crate::Input)
    /// that is being offered: that is forwarded from where it lies.
    #[inline]
    pub fn write(&mut self, conn: ConnId, bytes: impl AsRef<[u8]>) -> bool {
        let bytes = bytes.as_ref();
        // The usual case: not the turn's first write, below every limit, and it fits.
        if let Some(conn) = self.conns.get_mut(conn)
            && conn.state & (State::DIRTY | State::FIN_QUEUED | State::REMOTE) == State::DIRTY
            && conn.backlog + bytes.len() <= conn.limits.calm_output
            && let Some(batch) = &mut conn.output
            && batch.tail.capacity() - batch.tail.len() >= bytes.len()
        {
            batch.tail.extend_from_slice(bytes);
            conn.backlog += bytes.len();
            return true;
        }
        self.write_checked(conn, bytes)
    }

    #[inline(never)]
    fn write_checked(&mut self, conn: ConnId, bytes: &[u8]) -> bool {
        self.write_vectored(conn, &[bytes])
    }

    /// Queues several slices, such as a header and a body, as one [write](Self::write).
    #[inline]
    pub fn write_vectored(&mut self, conn: ConnId, slices: &[&[u8]]) -> bool {
        self.enqueue(conn, |mut queue| {
            slices.iter().for_each(|bytes| queue.put(bytes));
            slices.iter().map(|bytes| bytes.len()).sum()
        })
    }

    /// Queues `bytes` without copying them, unless they are few.
    pub fn write_owned(&mut self, conn: ConnId, bytes: Vec<u8>) -> bool {
        let len = bytes.len();
        self.enqueue(conn, |mut queue| {
            queue.push_owned(bytes);
            len
        })
    }

    /// Queues `bytes` by reference, unless they are few. However many connections are given the
    /// same bytes, they count once towards the loop's memory budget.
    pub fn write_shared(&mut self, conn: ConnId, bytes: &Bytes) -> bool {
        self.enqueue(conn, |mut queue| {
            queue.push_shared(bytes);
            bytes.len()
        })
    }

    /// Lets `encode` build one write in the queue itself. It is not called if the write would be
    /// dropped.
    ///
    /// ```
    /// # fn reply(cx: &mut twinloop::Cx, conn: twinloop::ConnId, count: u64) {
    /// cx.write_with(conn, |out| write!(out, ":{count}\r\n"));
    /// # }
    /// ```
    #[inline]
    pub fn write_with(&mut self, conn: ConnId, encode: impl FnOnce(&mut Encoder<'_>)) -> bool {
        self.enqueue(conn, |queue| {
            let mut encoder = queue.encoder();
            encode(&mut encoder);
            encoder.commit()
        })
    }

    /// Whether the connection takes writes.
    #[inline]
    pub fn is_open(&self, conn: ConnId) -> bool {
        self.conns.get(conn).is_some_and(|conn| !conn.is(State::FIN_QUEUED))
    }

    /// Whether the connection takes writes and its backlog is not above the high watermark.
    ///
    /// A producer writes while this holds, and goes on in
    /// [`on_writable`](crate::Handler::on_writable).
    #[inline]
    pub fn writable(&self, conn: ConnId) -> bool {
        self.conns.get(conn).is_some_and(|conn| !conn.is(State::FIN_QUEUED | State::CONGESTED))
    }

    /// Runs `add`, which returns how many bytes it queued, between the checks of every write.
    #[inline]
    pub(crate) fn enqueue(&mut self, id: ConnId, add: impl FnOnce(Queue<'_>) -> usize) -> bool {
        let Some(conn) = self.conns.unless(id, State::FIN_QUEUED) else { return false };
        if conn.backlog_in_memory() > conn.limits.max_output {
            self.kill(id.slot, CloseReason::OutputLimit, Close::Reset);
            return false;
        }
        if conn.is(State::REMOTE) {
            // What other threads wrote earlier goes first.
            self.collect_remote(id.slot, Collect::BeforeWrite);
        }
        let added = add(self.queue(id.slot));
        self.count_queued(id, added)
    }

    #[inline]
    pub(crate) fn queue(&mut self, slot: Slot) -> Queue<'_> {
        let batch = self.conns[slot].output.get_or_insert_with(|| self.spare_batches.take());
        Queue { batch, buffers: &mut self.buffers }
    }

    /// Adds to the backlog, and tells whether the connection has survived that.
    #[inline]
    pub(crate) fn count_queued(&mut self, id: ConnId, added: usize) -> bool {
        let conn = &mut self.conns[id.slot];
        conn.backlog += added;
        let calm = conn.backlog <= conn.limits.calm_output;
        self.mark_dirty(id.slot);
        if !calm {
            self.check_backlog(id.slot);
        }
        self.within_budget() || self.is_open(id)
    }

    /// Has the connection flushed after the next before-sleep hook.
    #[inline]
    pub(crate) fn mark_dirty(&mut self, slot: Slot) {
        if self.conns[slot].raise(State::DIRTY) {
            self.dirty.push(self.conns.id(slot));
        }
    }
}
