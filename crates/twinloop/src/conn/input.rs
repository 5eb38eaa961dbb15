//! Input as a handler sees it, and what is kept of it between reads.

use std::ops::Deref;
use std::{fmt, mem};

use super::{ConnId, Slot, State};
use crate::Cx;
use crate::buffers::{Buffers, Loan};
use crate::notice::Notice;

/// The bytes that a connection has received and its handler has not consumed, as one slice.
///
/// ```
/// # use twinloop::*;
/// # struct Lines;
/// # impl Handler for Lines {
/// fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
///     while cx.ready(conn) && let Some(line) = input.take_until(b'\n') {
///         cx.write(conn, line);
///     }
/// }
/// # }
/// ```
pub struct Input<'a> {
    rest: &'a [u8],
    progress: Progress,
}

/// What the handler has said or learnt about the unconsumed bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Progress {
    /// The handler is not called with fewer bytes than this.
    pub need: usize,
    /// This many bytes at the front do not contain `delimiter`.
    searched: usize,
    delimiter: u8,
}

impl<'a> Input<'a> {
    /// Wraps bytes, to test a parser with no connection.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::resume(bytes, Progress::default())
    }

    pub(crate) fn resume(bytes: &'a [u8], progress: Progress) -> Self {
        Self { rest: bytes, progress: Progress { need: 0, ..progress } }
    }

    /// How many bytes are left, and what is known of them.
    pub(crate) fn finish(self) -> (usize, Progress) {
        (self.rest.len(), self.progress)
    }

    /// The unconsumed bytes. They stay usable after [`consume`](Self::consume).
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.rest
    }

    /// Marks the first `len` bytes as handled, and returns them.
    ///
    /// # Panics
    ///
    /// If there are fewer.
    #[inline]
    #[track_caller]
    pub fn consume(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        self.progress.need = self.progress.need.saturating_sub(len);
        self.progress.searched = self.progress.searched.saturating_sub(len);
        taken
    }

    /// Marks all the bytes as handled, and returns them.
    #[inline]
    pub fn consume_all(&mut self) -> &'a [u8] {
        self.consume(self.rest.len())
    }

    /// Asks not to be called again until `len` unconsumed bytes are there. If that is more than
    /// the input limit, the connection closes now.
    #[inline]
    pub fn need(&mut self, len: usize) {
        self.progress.need = len;
    }

    /// Consumes `len` bytes, or [needs](Self::need) them if they are not all there.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        if len > self.rest.len() {
            self.need(len);
            return None;
        }
        Some(self.consume(len))
    }

    /// Consumes up to and including the next `delimiter`, if it has arrived. However many reads a
    /// message takes, no byte is searched twice.
    #[inline]
    pub fn take_until(&mut self, delimiter: u8) -> Option<&'a [u8]> {
        let from = if self.progress.delimiter == delimiter { self.progress.searched } else { 0 };
        if let Some(at) = memchr::memchr(delimiter, &self.rest[from..]) {
            return Some(self.consume(from + at + 1));
        }
        let searched = self.rest.len();
        let need = if searched == 0 { 0 } else { searched + 1 };
        self.progress = Progress { need, searched, delimiter };
        None
    }
}

impl Deref for Input<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.rest
    }
}

impl fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Input(\"{}\")", self.rest.escape_ascii())
    }
}

/// Input that waits for more bytes or for the handler.
#[derive(Default)]
pub(crate) struct Kept {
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
    pub fn suffices(&self) -> bool {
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
    pub fn lend(&mut self, buffers: &mut Buffers) -> (Loan, usize) {
        (buffers.lend(mem::take(&mut self.buffer)), mem::take(&mut self.start))
    }

    /// Ends the loan, and keeps only its last `len` bytes. They move to a smaller buffer if a
    /// window has kept this one, or if it is now mostly empty.
    pub fn keep_last(&mut self, loan: Loan, len: usize, buffers: &mut Buffers) {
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

impl Cx {
    /// Puts bytes back in front of the connection's unconsumed input, to be offered again. A
    /// handler that buffers input itself calls this before a transfer, a relay or a transform.
    pub fn unread(&mut self, conn: ConnId, bytes: &[u8]) {
        let Some(state) = self.conns.get_mut(conn).filter(|state| !state.discards_input()) else {
            return;
        };
        if !bytes.is_empty() {
            state.raise(State::UNOFFERED);
            let later = state.input.take();
            self.keep_input(conn.slot, bytes);
            if let Some(later) = later {
                self.keep_input(conn.slot, later.bytes());
                self.recycle_input(later);
            }
            self.notices.push(Notice::Resume(conn));
        }
    }

    /// Keeps what a handler has left of the bytes that it was offered.
    pub(crate) fn keep_rest(&mut self, slot: Slot, rest: &[u8], progress: Progress) {
        // If it has put bytes back, what it knew of the rest no longer holds.
        let progress =
            if self.conns[slot].input.is_some() { Progress::default() } else { progress };
        self.keep_input(slot, rest).progress = progress;
    }

    /// Adds to what a connection keeps.
    pub(crate) fn keep_input(&mut self, slot: Slot, bytes: &[u8]) -> &mut Kept {
        let kept = self.conns[slot].input.get_or_insert_with(|| self.spare_inputs.take());
        kept.append(bytes, &mut self.buffers);
        kept
    }

    pub(crate) fn discard_input(&mut self, slot: Slot) {
        if let Some(kept) = self.conns[slot].input.take() {
            self.recycle_input(kept);
        }
    }

    pub(crate) fn recycle_input(&mut self, mut kept: Box<Kept>) {
        self.buffers.give(mem::take(&mut *kept).buffer);
        self.spare_inputs.give(kept);
    }
}
