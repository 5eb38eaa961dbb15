//! The one store for input that has been read and not consumed.

use std::{io, mem};

use super::state::Offer;
use super::{CloseReason, Conns, Progress};
use crate::buffers::{Buffers, Loan};
use crate::env::Env;
use crate::id::Slot;
use crate::notice::Notice;

/// Input that waits for more bytes or for the handler.
#[derive(Default)]
pub(super) struct Kept {
    buffer: Vec<u8>,
    start: usize,
    pub progress: Progress,
}

impl Kept {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// Whether there is enough to call the handler with.
    fn suffices(&self) -> bool {
        self.bytes().len() >= self.progress.need.max(1)
    }

    fn append(&mut self, bytes: &[u8], buffers: &mut Buffers) {
        // Moving no more than was consumed keeps the total of moves linear.
        if self.start >= self.bytes().len() {
            self.buffer.drain(..mem::take(&mut self.start));
        }
        buffers.reserve(&mut self.buffer, bytes.len());
        self.buffer.extend_from_slice(bytes);
    }

    /// Lends the buffer for an offer, and tells where in it the input starts.
    fn lend(&mut self, buffers: &mut Buffers) -> (Loan, usize) {
        (buffers.lend(mem::take(&mut self.buffer)), mem::take(&mut self.start))
    }

    /// Ends the loan, and keeps only its last `len` bytes. They move to a smaller buffer if a
    /// window has kept this one, or if it is now mostly empty.
    fn keep_last(&mut self, loan: Loan, len: usize, buffers: &mut Buffers) {
        let start = loan.len() - len;
        match buffers.end_loan(loan) {
            Err(shown) => self.append(&shown[start..], buffers),
            Ok(large) if len == 0 || (len <= start && len.max(512) < large.capacity() / 4) => {
                self.append(&large[start..], buffers);
                buffers.give(large);
            }
            Ok(buffer) => (self.buffer, self.start) = (buffer, start),
        }
    }
}

/// Kept input that is out of its connection while someone reads it.
pub(crate) struct Lent {
    kept: Box<Kept>,
    loan: Loan,
    start: usize,
}

impl Lent {
    pub fn bytes(&self) -> &[u8] {
        &self.loan[self.start..]
    }

    pub fn progress(&self) -> Progress {
        self.kept.progress
    }
}

impl Conns {
    /// Counts bytes for the handler or the partner, after any transform.
    #[inline]
    pub fn note_read(&mut self, env: &mut Env, slot: Slot, len: usize) {
        self.table[slot].bytes_read += len as u64;
        self.table[slot].note_activity(env);
        if self.table[slot].limits.read_rate.is_some() {
            self.book_input(env, slot, len);
        }
    }

    /// Keeps bytes that cannot be offered where they lie.
    pub fn keep(&mut self, env: &mut Env, slot: Slot, bytes: &[u8]) {
        self.append_input(env, slot, bytes);
        self.table[slot].offer_again();
        self.settle(env, slot);
    }

    /// Puts bytes in front of the kept input.
    pub fn unread(&mut self, env: &mut Env, slot: Slot, bytes: &[u8]) {
        if bytes.is_empty() || self.table[slot].discards_input() {
            return;
        }
        let later = self.table[slot].kept.take();
        self.keep(env, slot, bytes);
        if let Some(later) = later {
            self.keep(env, slot, later.bytes());
            self.recycle_input(env, later);
        }
        env.notices.push(Notice::Offer(self.id(slot)));
    }

    /// Notes that the handler is being offered all the input that there is.
    #[inline]
    pub fn begin_offer(&mut self, slot: Slot) {
        self.table[slot].offer = Offer::UpToDate;
    }

    /// Notes that a callback has the connection's input, until the matching `end_reading`.
    #[inline]
    pub fn begin_reading(&mut self, slot: Slot) {
        self.being_read.push(slot);
    }

    #[inline]
    pub fn end_reading(&mut self) {
        self.being_read.pop();
    }

    /// See [`ConnView::is_at_rest`](crate::ConnView::is_at_rest).
    #[inline]
    pub fn is_at_rest(&self, slot: Slot) -> bool {
        let conn = &self.table[slot];
        conn.may_offer()
            && conn.is_writable()
            && !conn.input_has_ended()
            && conn.kept_len() == 0
            && !self.being_read.contains(&slot)
    }

    /// Lends the kept input, if an offer of it is due.
    pub fn lend_due_input(&mut self, env: &mut Env, slot: Slot) -> Option<Lent> {
        if self.table[slot].offer != Offer::Due {
            return None;
        }
        self.begin_offer(slot);
        self.table[slot].kept.as_ref().filter(|kept| kept.suffices())?;
        self.lend_input(env, slot)
    }

    pub fn lend_input(&mut self, env: &mut Env, slot: Slot) -> Option<Lent> {
        let mut kept = self.table[slot].kept.take()?;
        let (loan, start) = kept.lend(&mut env.buffers);
        Some(Lent { kept, loan, start })
    }

    /// Takes back lent input, of which the reader has left the last `left` bytes.
    pub fn return_input(&mut self, env: &mut Env, slot: Slot, lent: Lent, left: (usize, Progress)) {
        let (Lent { mut kept, loan, .. }, (len, progress)) = (lent, left);
        let keeps = self.may_keep(env, slot, len, progress);
        kept.keep_last(loan, if keeps { len } else { 0 }, &mut env.buffers);
        kept.progress = progress;
        match &mut self.table[slot].kept {
            vacant @ None if keeps => *vacant = Some(kept),
            put_back => {
                if let Some(put_back) = put_back {
                    put_back.append(kept.bytes(), &mut env.buffers);
                }
                self.recycle_input(env, kept);
            }
        }
        self.settle(env, slot);
    }

    /// Keeps what a handler has left of bytes that it was offered where they lay.
    #[inline]
    pub fn keep_rest(&mut self, env: &mut Env, slot: Slot, rest: &[u8], progress: Progress) {
        if self.may_keep(env, slot, rest.len(), progress) {
            // If it has put bytes back, what it knew of the rest no longer holds.
            let fresh = !self.table[slot].keeps_input();
            self.append_input(env, slot, rest).progress =
                if fresh { progress } else { Progress::default() };
            self.settle(env, slot);
        }
    }

    /// Whether there is anything to keep after an offer. Too much ends the connection.
    #[inline]
    fn may_keep(&mut self, env: &mut Env, slot: Slot, left: usize, progress: Progress) -> bool {
        let conn = &self.table[slot];
        if (left == 0 && progress.need <= 1) || conn.discards_input() {
            return false;
        }
        // A handler that stopped for a pause has not yet had its chance at the rest.
        let declined = if conn.offer == Offer::UpToDate { left } else { 0 };
        let fits = progress.least_held(declined) <= conn.limits.max_input;
        if !fits {
            self.cut(env, slot, CloseReason::InputLimit);
        }
        fits
    }

    /// Notes that the peer has finished sending, or why reading failed.
    pub fn end_input(&mut self, env: &mut Env, slot: Slot, result: io::Result<()>) {
        self.table[slot].end_input();
        match result {
            Ok(()) => self.check_truncation(env, slot),
            Err(error) => self.fail(env, slot, error),
        }
        self.settle(env, slot);
    }

    fn append_input(&mut self, env: &mut Env, slot: Slot, bytes: &[u8]) -> &mut Kept {
        let kept = self.table[slot].kept.get_or_insert_with(|| self.spare_inputs.take());
        kept.append(bytes, &mut env.buffers);
        kept
    }

    pub(super) fn discard_input(&mut self, env: &mut Env, slot: Slot) {
        let conn = &mut self.table[slot];
        if let Some(kept) = conn.kept.take() {
            // Shedding must free memory, and a connection that moves takes its input along. Bytes
            // that a transform was to decode are no plain input.
            let reason = conn.extra.as_ref().and_then(|extra| extra.reason.as_ref());
            if !matches!(reason, Some(CloseReason::MemoryLimit | CloseReason::Moved))
                && !conn.transform_is_pending()
                && let Some(saved) = conn.extra.as_mut().and_then(|it| it.input_for_close.as_mut())
            {
                saved.extend_from_slice(kept.bytes());
            }
            self.recycle_input(env, kept);
        }
    }

    fn recycle_input(&mut self, env: &mut Env, mut kept: Box<Kept>) {
        env.buffers.give(mem::take(&mut *kept).buffer);
        self.spare_inputs.give(kept);
    }
}
