//! The way of input from the engine to a handler, through a transform or to a relay.

use std::io;

use crate::buffers::MIN_WINDOW;
use crate::conn::{Progress, Slot, State};
use crate::{CloseReason, ConnId, Input, Leftover, Loop, Phase};

impl Loop {
    #[inline]
    pub(super) fn on_read(&mut self, slot: Slot, mut buffer: Vec<u8>) {
        if buffer.len() < MIN_WINDOW {
            self.on_data(slot, &buffer);
        } else {
            buffer = self.on_large_read(slot, buffer);
        }
        self.cx.engine.recycle(buffer);
    }

    /// Returns the buffer, or another if writes have kept it.
    fn on_large_read(&mut self, slot: Slot, buffer: Vec<u8>) -> Vec<u8> {
        let loan = self.cx.buffers.lend(buffer);
        self.on_data(slot, &loan);
        self.cx.buffers.end_loan(loan).unwrap_or_else(|kept| {
            let replacement = self.cx.buffers.replacement(kept.capacity());
            self.cx.buffers.adopt(&kept);
            // The budget may drop the last window, which must then be the last holder.
            drop(kept);
            self.cx.within_budget();
            replacement
        })
    }

    #[inline]
    fn on_data(&mut self, slot: Slot, bytes: &[u8]) {
        self.cx.stats.reads += 1;
        self.cx.stats.bytes_read += bytes.len() as u64;
        let conn = &mut self.cx.conns[slot];
        conn.bytes_read += bytes.len() as u64;
        conn.active = self.cx.time;
        if conn.is(State::LAYER_PENDING) {
            // These bytes came after the transform was set, so they are no leftover.
            self.start_layer(self.cx.conns.id(slot));
        }
        if self.cx.conns[slot].is(State::LAYERED) {
            self.decode(slot, bytes);
        } else {
            self.deliver(slot, bytes);
            self.cx.consider_splicing(slot, bytes.len());
        }
    }

    /// Hands a transform the input that had arrived before it, or refuses that.
    pub(super) fn start_layer(&mut self, id: ConnId) {
        let Some(leftover) = self.cx.engage_layer(id) else { return };
        let kept = self.cx.conns[id.slot].input.take();
        match (kept.as_ref().map_or(&[][..], |kept| kept.bytes()), leftover) {
            (early, Leftover::Feed) | (early @ [], _) => self.decode(id.slot, early),
            (_, Leftover::Refuse) => {
                let why = "the peer sent plain bytes after the point where the transform begins";
                self.cx.break_layer(id.slot, CloseReason::Protocol(io::Error::other(why)));
            }
        }
        kept.into_iter().for_each(|kept| self.cx.recycle_input(kept));
        if self.cx.conns[id.slot].is(State::INPUT_ENDED) {
            self.on_input_ended(id.slot, Ok(()));
        }
    }

    fn decode(&mut self, slot: Slot, wire: &[u8]) {
        let Some((plain, outcome)) = self.cx.decode(slot, wire) else { return };
        let established = matches!(outcome, Ok(Phase::Open | Phase::Ended)) || !plain.is_empty();
        if established && self.cx.conns[slot].lower(State::HANDSHAKING) {
            self.cx.mark_dirty(slot);
            self.cx.review(slot);
            self.cx.refresh(slot);
            self.announce(self.cx.conns.id(slot));
            self.call(slot, |handler, cx, conn| handler.on_secured(cx, conn));
        }
        let plain = self.cx.buffers.lend(plain);
        if !plain.is_empty() {
            self.deliver(slot, &plain);
        }
        self.cx.buffers.end_loan(plain).into_iter().for_each(|plain| self.cx.buffers.give(plain));
        match outcome {
            Ok(Phase::Ended) => self.on_input_ended(slot, Ok(())),
            Ok(_) => {}
            Err(error) => self.cx.break_layer(slot, CloseReason::Protocol(error)),
        }
    }

    /// Offers bytes in place if it can, and keeps what is not consumed.
    #[inline]
    fn deliver(&mut self, slot: Slot, bytes: &[u8]) {
        let conn = &mut self.cx.conns[slot];
        if conn.is(State::CLOSING | State::DEAD) {
            return;
        }
        if conn.input.is_some() || conn.is(State::BLOCKED) {
            conn.raise(State::UNOFFERED);
            self.cx.keep_input(slot, bytes);
            self.advance_input(slot);
            // A held connection may have reached the input limit.
            self.cx.refresh(slot);
        } else if let Some((left, progress)) = self.offer(slot, bytes, Progress::default()) {
            self.cx.keep_rest(slot, &bytes[bytes.len() - left..], progress);
        } else {
            return;
        }
        self.cx.within_budget();
    }

    /// Calls `on_data`. Returns how many bytes are left and what is known of them, if there is
    /// anything to keep.
    #[inline]
    fn offer(&mut self, slot: Slot, bytes: &[u8], progress: Progress) -> Option<(usize, Progress)> {
        self.cx.conns[slot].lower(State::UNOFFERED);
        if let Some(partner) = self.cx.conns[slot].partner() {
            self.cx.write(partner, bytes);
            return None;
        }
        let mut input = Input::resume(bytes, progress);
        self.call(slot, |handler, cx, conn| handler.on_data(cx, conn, &mut input));
        let (left, progress) = input.finish();
        let conn = &self.cx.conns[slot];
        if (left == 0 && progress.need <= 1) || conn.discards_input() {
            return None;
        }
        // A handler that stopped for a pause has not yet had its chance at the rest.
        let refused = if conn.is(State::BLOCKED | State::UNOFFERED) { 0 } else { left };
        if refused.max(progress.need) > conn.limits.max_input {
            self.cx.close_because(slot, CloseReason::InputLimit);
            return None;
        }
        Some((left, progress))
    }

    /// Offers kept input and then the end of input, as far as pauses allow.
    pub(super) fn advance_input(&mut self, slot: Slot) {
        let conn = &mut self.cx.conns[slot];
        if !conn.is(State::BLOCKED)
            && conn.lower(State::UNOFFERED)
            && let Some(mut kept) = conn.input.take_if(|kept| kept.suffices())
        {
            let (loan, start) = kept.lend(&mut self.cx.buffers);
            let outcome = self.offer(slot, &loan[start..], kept.progress);
            kept.keep_last(loan, outcome.map_or(0, |(left, _)| left), &mut self.cx.buffers);
            match outcome {
                Some((_, progress)) if self.cx.conns[slot].input.is_some() => {
                    self.cx.keep_rest(slot, kept.bytes(), progress);
                    self.cx.recycle_input(kept);
                }
                Some((_, progress)) => {
                    kept.progress = progress;
                    self.cx.conns[slot].input = Some(kept);
                }
                None => self.cx.recycle_input(kept),
            }
            self.cx.refresh(slot);
        }
        if self.cx.conns[slot].is(State::INPUT_ENDED) {
            self.end_input(slot);
        } else {
            self.cx.splice_in(slot, false);
        }
    }

    fn end_input(&mut self, slot: Slot) {
        let conn = &mut self.cx.conns[slot];
        if conn.is(State::CLOSING | State::DEAD | State::END_TOLD) || !conn.is(State::ANNOUNCED) {
            self.cx.close_if_finished(slot);
        } else if conn.is(State::BLOCKED | State::UNOFFERED) {
            if conn.holds > 0 && conn.is(State::FAILED) {
                self.cx.close(self.cx.conns.id(slot));
            } else if conn.holds > 0 && conn.raise(State::HANGUP_TOLD) {
                self.call(slot, |handler, cx, conn| handler.on_hangup(cx, conn));
            }
        } else {
            conn.raise(State::END_TOLD);
            if conn.is(State::FAILED) {
                // The end of input is never reported after an error.
            } else if conn.is(State::TRUNCATED) {
                self.cx.finish(self.cx.conns.id(slot));
            } else if let Some(partner) = conn.partner() {
                self.cx.shutdown_write(partner);
                self.cx.review(slot);
            } else {
                let kept = conn.input.take();
                let rest = kept.as_ref().map_or(&[][..], |kept| kept.bytes());
                self.call(slot, |handler, cx, conn| handler.on_end(cx, conn, rest));
                // A transfer or a relay has made the end untold, and takes the rest with it.
                if !self.cx.conns[slot].is(State::END_TOLD) {
                    self.cx.unread(self.cx.conns.id(slot), rest);
                }
                kept.into_iter().for_each(|kept| self.cx.recycle_input(kept));
            }
            self.cx.close_if_finished(slot);
        }
    }

    pub(super) fn on_input_ended(&mut self, slot: Slot, result: io::Result<()>) {
        self.cx.conns[slot].raise(State::INPUT_ENDED);
        match result {
            Ok(()) => self.cx.check_truncation(slot),
            Err(error) => self.cx.fail(slot, error),
        }
        self.advance_input(slot);
    }
}
