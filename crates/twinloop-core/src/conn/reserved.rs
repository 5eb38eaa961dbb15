//! Places in the output that are kept for replies which are not there yet.
//!
//! While a connection has one, whatever is written waits here in order, and moves to the queue as
//! the replies before it are completed.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use twinloop_engine::Batch;

use super::queue::{Encoder, Queue};
use super::{CloseReason, Collect, Conn, Conns, Source};
use crate::env::Env;
use crate::id::{ConnId, Slot};
use crate::notice::Notice;

/// What a place past the connection's limit counts as, so that a handler that goes on reserving
/// meets the limit on output.
const PLACE_BYTES: usize = 64;

/// One reserved reply of one connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub conn: ConnId,
    number: u32,
}

enum Reply {
    Awaited,
    Completed(Vec<u8>),
    Dropped,
}

/// Something that waits behind the first reserved reply, or is that reply.
pub(super) enum Item {
    Reply,
    Bytes(usize),
    Segment(Box<dyn Source>, usize),
    Hold(u32),
    TransformStarts,
}

#[derive(Default)]
pub(super) struct Reserved {
    /// It is empty, or starts with an awaited reply.
    items: VecDeque<Item>,
    /// One for each `Item::Reply`, and the number of the first.
    replies: VecDeque<Reply>,
    first_number: u32,
    /// The bytes of every `Item::Bytes`.
    queue: Option<Box<Batch>>,
    /// How many bytes wait here, and how many of them are in segments.
    bytes: usize,
    in_segments: usize,
    /// Set at the connection's limit, until half of the replies are in.
    is_full: bool,
}

impl Reserved {
    pub fn push(&mut self, item: Item) {
        match (&item, self.items.back_mut()) {
            (Item::Bytes(len), Some(Item::Bytes(last))) => {
                (*last, self.bytes) = (*last + len, self.bytes + len);
                return;
            }
            (Item::Bytes(len), _) => self.bytes += len,
            (Item::Segment(_, len), _) => {
                (self.bytes, self.in_segments) = (self.bytes + len, self.in_segments + len);
            }
            _ => {}
        }
        self.items.push_back(item);
    }

    /// The queue that takes writes, unless no reply is awaited.
    #[inline]
    pub fn queue(&mut self) -> Option<&mut Option<Box<Batch>>> {
        (!self.items.is_empty()).then_some(&mut self.queue)
    }

    pub fn lift_hold(&mut self, number: u32) {
        self.items.retain(|item| !matches!(item, Item::Hold(other) if *other == number));
    }
}

impl Conn {
    /// The reserved replies, if any is awaited.
    #[inline]
    pub(super) fn reserved(&self) -> Option<&Reserved> {
        self.extra.as_ref()?.reserved.as_deref().filter(|reserved| !reserved.items.is_empty())
    }

    #[inline]
    pub(super) fn reserved_mut(&mut self) -> Option<&mut Reserved> {
        self.extra.as_mut()?.reserved.as_deref_mut().filter(|reserved| !reserved.items.is_empty())
    }

    #[inline]
    pub fn has_reservations(&self) -> bool {
        self.reserved().is_some()
    }

    #[inline]
    pub fn has_too_many_reservations(&self) -> bool {
        self.reserved().is_some_and(|reserved| reserved.is_full)
    }

    /// The bytes that wait behind a reserved reply.
    #[inline]
    pub(super) fn behind_reservations(&self) -> usize {
        self.reserved().map_or(0, |reserved| reserved.bytes)
    }

    #[inline]
    pub(super) fn memory_of_reservations(&self) -> usize {
        self.reserved().map_or(0, |reserved| {
            let surplus =
                reserved.items.len().saturating_sub(self.limits.max_reserved.saturating_mul(3));
            reserved.bytes - reserved.in_segments + surplus * PLACE_BYTES
        })
    }

    pub(super) fn reservations_add_up(&self) -> bool {
        let Some(it) = self.extra.as_ref().and_then(|extra| extra.reserved.as_deref()) else {
            return true;
        };
        let written = it.items.iter().map(|item| match item {
            Item::Bytes(len) | Item::Segment(_, len) => *len,
            _ => 0,
        });
        let completed = it.replies.iter().map(|reply| match reply {
            Reply::Completed(bytes) => bytes.len(),
            _ => 0,
        });
        let front_is_right = match (it.items.front(), it.replies.front()) {
            (None, None) => !it.is_full,
            front => matches!(front, (Some(Item::Reply), Some(Reply::Awaited))),
        };
        front_is_right && it.bytes == written.chain(completed).sum()
    }

    /// Tells whether that has changed anything that `settle` looks at.
    fn reserve(&mut self) -> (u32, bool) {
        let limit = self.limits.max_reserved;
        let reserved = self.extra().reserved.get_or_insert_default();
        let count = reserved.replies.len();
        reserved.replies.push_back(Reply::Awaited);
        reserved.items.push_back(Item::Reply);
        reserved.is_full |= count + 1 >= limit;
        (reserved.first_number.wrapping_add(count as u32), count == 0 || reserved.is_full)
    }
}

impl Conns {
    /// Keeps the next place in the output, unless the connection takes no writes.
    #[inline]
    pub fn reserve(&mut self, env: &mut Env, conn: ConnId) -> Option<Place> {
        if !self.begin_write(env, conn) {
            return None;
        }
        let (number, changed) = self.table[conn.slot].reserve();
        // What a second writer had queued has just been let in.
        if changed || self.table[conn.slot].writer().is_some() {
            self.settle(env, conn.slot);
        }
        Some(Place { conn, number })
    }

    /// Fills a place with `bytes`. With `None` its connection is cut once the output gets there.
    pub fn complete(&mut self, env: &mut Env, place: Place, bytes: Option<&[u8]>) {
        let slot = place.conn.slot;
        let Some(conn) = self.find(place.conn).filter(|conn| conn.has_reservations()) else {
            return;
        };
        if conn.backlog_in_memory() > conn.limits.max_output {
            return self.end(env, slot, CloseReason::OutputLimit);
        }
        let conn = &mut self.table[slot];
        let Some(reserved) = conn.reserved_mut() else { return };
        let index = place.number.wrapping_sub(reserved.first_number) as usize;
        let Some(reply) = reserved.replies.get_mut(index) else { return };
        *reply = match bytes {
            None => Reply::Dropped,
            // The usual case: it is next, so it goes straight to the queue.
            Some(bytes) if index == 0 => {
                *reply = Reply::Completed(Vec::new());
                conn.backlog += bytes.len();
                self.queue(env, slot).copy(bytes);
                return self.move_up(env, slot);
            }
            Some(bytes) => {
                reserved.bytes += bytes.len();
                let mut copy = env.buffers.take(bytes.len());
                copy.extend_from_slice(bytes);
                Reply::Completed(copy)
            }
        };
        self.move_up(env, slot);
    }

    pub fn complete_with(
        &mut self,
        env: &mut Env,
        place: Place,
        encode: impl FnOnce(&mut Encoder<'_>),
    ) {
        let mut bytes = Vec::new();
        let encoded = catch_unwind(AssertUnwindSafe(|| {
            let mut encoder = Encoder::new(&mut bytes, &mut env.buffers);
            encode(&mut encoder);
            encoder.commit();
        }));
        if encoded.is_ok() {
            self.complete(env, place, Some(&bytes));
        }
        // The buffer is in the loop's count, so it has to go back after a panic too.
        env.buffers.give(bytes);
        encoded.unwrap_or_else(|payload| resume_unwind(payload));
    }

    /// Moves to the queue everything that is ahead of the first awaited reply.
    fn move_up(&mut self, env: &mut Env, slot: Slot) {
        let conn = &mut self.table[slot];
        let Some(mut reserved) = conn.extra().reserved.take() else { return };
        while let Some(item) = reserved.items.front() {
            if let (Item::Reply, Some(Reply::Awaited | Reply::Dropped)) =
                (item, reserved.replies.front())
            {
                break;
            }
            let batch = conn.queue.get_or_insert_with(|| self.spare_batches.take());
            let mut queue = Queue { batch, buffers: &mut env.buffers };
            let moved = match reserved.items.pop_front() {
                Some(Item::Reply) => {
                    reserved.first_number = reserved.first_number.wrapping_add(1);
                    let Some(Reply::Completed(bytes)) = reserved.replies.pop_front() else {
                        continue;
                    };
                    queue.push_counted(bytes)
                }
                Some(Item::Bytes(len)) => {
                    queue.move_from(
                        reserved.queue.as_mut().expect("the bytes are in the queue"),
                        len,
                    );
                    len
                }
                Some(Item::Segment(source, len)) => {
                    reserved.in_segments -= len;
                    conn.push_segment(source, len);
                    reserved.bytes -= len;
                    0
                }
                Some(Item::Hold(number)) => {
                    conn.hold_output_as(number);
                    0
                }
                Some(Item::TransformStarts) | None => {
                    conn.start_transform_here();
                    0
                }
            };
            (conn.backlog, reserved.bytes) = (conn.backlog + moved, reserved.bytes - moved);
        }
        if reserved.is_full && reserved.replies.len() <= conn.limits.max_reserved / 2 {
            reserved.is_full = false;
            env.notices.push(Notice::Writable(ConnId { stamp: conn.stamp, slot }));
        }
        let was_dropped = matches!(reserved.replies.front(), Some(Reply::Dropped));
        let emptied = reserved.queue.take_if(|_| reserved.items.is_empty());
        conn.extra().reserved = Some(reserved);
        if let Some(emptied) = emptied {
            self.recycle_batch(env, emptied);
        }
        if was_dropped {
            if env.may_warn() {
                tracing::warn!(conn = %self.id(slot), "a reply was dropped, so its connection is reset");
            }
            // What was written behind the gap must not be sent.
            self.collect(env, slot, Collect::Last);
            self.abandon_reserved(env, slot);
            return self.cut(env, slot, CloseReason::ReplyDropped);
        }
        self.settle(env, slot);
        self.keep_to_budget(env);
    }

    /// Drops the reserved places and all that waits behind them, and counts it.
    pub(super) fn abandon_reserved(&mut self, env: &mut Env, slot: Slot) {
        let extra = self.table[slot].extra();
        let Some(reserved) = extra.reserved.take() else { return };
        extra.dropped += reserved.bytes;
        for reply in reserved.replies {
            if let Reply::Completed(bytes) = reply {
                env.buffers.give(bytes);
            }
        }
        if let Some(batch) = reserved.queue {
            self.recycle_batch(env, batch);
        }
    }
}
