//! The way of input from the engine to a handler, through a transform or to a relay.

use std::io;

use super::Loop;
use crate::buffers::MIN_WINDOW;
use crate::conn::{CloseReason, Conn, EndOfInput, Input, Leftover, Phase, Progress};
use crate::cx::Cx;
use crate::id::Slot;
use crate::watchdog::Doing;

impl Loop {
    #[inline]
    pub(super) fn on_read(&mut self, slot: Slot, mut buffer: Vec<u8>) {
        if buffer.len() < MIN_WINDOW {
            self.on_wire_bytes(slot, &buffer);
        } else {
            buffer = self.on_large_read(slot, buffer);
        }
        self.cx.env.engine.recycle(buffer);
    }

    /// Returns the buffer, or another if writes have kept it.
    fn on_large_read(&mut self, slot: Slot, buffer: Vec<u8>) -> Vec<u8> {
        let loan = self.cx.env.buffers.lend(buffer);
        self.on_wire_bytes(slot, &loan);
        let Cx { env, conns, .. } = &mut self.cx;
        env.buffers.end_loan(loan).unwrap_or_else(|kept| {
            let replacement = env.buffers.replacement(kept.capacity());
            env.buffers.adopt(&kept);
            // The budget may drop the last window, which must then be the last holder.
            drop(kept);
            conns.keep_to_budget(env);
            replacement
        })
    }

    #[inline]
    fn on_wire_bytes(&mut self, slot: Slot, bytes: &[u8]) {
        self.cx.env.stats.reads += 1;
        self.cx.env.stats.bytes_read += bytes.len() as u64;
        if self.cx.conns[slot].has_transform() {
            // These bytes came after the transform was set, so they are no leftover.
            self.start_transform(slot);
            self.decode(slot, bytes);
        } else {
            self.deliver(slot, bytes);
            let Cx { env, conns, relays, .. } = &mut self.cx;
            relays.on_read(env, conns, slot, bytes.len());
        }
    }

    /// Hands a pending transform the input that had arrived before it, or refuses that.
    pub(super) fn start_transform(&mut self, slot: Slot) {
        let Cx { env, conns, relays, .. } = &mut self.cx;
        if !conns[slot].transform_is_pending() || !conns[slot].is_connected() {
            return;
        }
        relays.stop_splicing(env, conns, slot);
        let (leftover, early) = conns.start_transform(env, slot);
        if early.is_empty() || leftover == Leftover::Feed {
            self.decode(slot, &early);
        } else {
            let why = "the peer sent plain bytes after the point where the transform begins";
            conns.break_transform(env, slot, CloseReason::Protocol(io::Error::other(why)));
        }
        if self.cx.conns[slot].input_has_ended() {
            self.on_input_ended(slot, Ok(()));
        }
    }

    fn decode(&mut self, slot: Slot, wire: &[u8]) {
        let Cx { env, conns, .. } = &mut self.cx;
        let Some((plain, outcome)) = conns.decode(env, slot, wire) else { return };
        let established = matches!(outcome, Ok(Phase::Open | Phase::Ended)) || !plain.is_empty();
        if established && conns[slot].is_handshaking() {
            conns.update(env, slot, Conn::end_handshake);
            self.announce(slot);
        }
        let plain = self.cx.env.buffers.lend(plain);
        if !plain.is_empty() {
            self.deliver(slot, &plain);
        }
        let Cx { env, conns, .. } = &mut self.cx;
        if let Ok(plain) = env.buffers.end_loan(plain) {
            env.buffers.give(plain);
        }
        conns.keep_to_budget(env);
        match outcome {
            Ok(Phase::Ended) => self.on_input_ended(slot, Ok(())),
            Ok(_) => {}
            Err(error) => conns.break_transform(env, slot, CloseReason::Protocol(error)),
        }
    }

    /// Offers bytes where they lie if it can, and keeps what is not consumed.
    #[inline]
    fn deliver(&mut self, slot: Slot, bytes: &[u8]) {
        let Cx { env, conns, .. } = &mut self.cx;
        conns.note_read(env, slot, bytes.len());
        if conns[slot].is_ready() && !conns[slot].keeps_input() {
            conns.begin_offer(slot);
            let (left, progress) = self.offer(slot, bytes, Progress::default());
            self.cx.conns.keep_rest(&mut self.cx.env, slot, &bytes[bytes.len() - left..], progress);
        } else if conns[slot].is_serving() {
            conns.keep(env, slot, bytes);
            self.advance_input(slot);
        }
        self.cx.conns.keep_to_budget(&mut self.cx.env);
    }

    /// Calls `on_data`, or writes to the partner. Returns how many bytes are left, and what is known
    /// of them.
    #[inline]
    fn offer(&mut self, slot: Slot, bytes: &[u8], progress: Progress) -> (usize, Progress) {
        let Cx { env, conns, jobs, .. } = &mut self.cx;
        if let Some(partner) = conns[slot].partner() {
            if conns.find(partner).is_some() {
                conns.write(env, conns.id(partner.slot), bytes);
            }
            return (0, Progress::default());
        }
        jobs.begin_offer();
        conns.begin_reading(slot);
        let mut input = Input::resume(bytes, progress);
        self.call(slot, Doing::OnData, |handler, cx, conn| handler.on_data(cx, conn, &mut input));
        self.cx.conns.end_reading();
        let (left, progress) = input.finish();
        self.cx.jobs.note_consumed(&mut self.cx.env, &mut self.cx.conns, bytes.len() - left);
        (left, progress)
    }

    /// Tells a handler that reads the socket itself that it is ready.
    pub(super) fn offer_direct_reads(&mut self, slot: Slot) {
        if self.cx.conns.update(&mut self.cx.env, slot, Conn::begin_direct_round) {
            self.call(slot, Doing::OnData, |handler, cx, conn| {
                handler.on_data(cx, conn, &mut Input::new(&[]))
            });
            self.cx.conns.end_direct_round(&mut self.cx.env, slot);
        }
    }

    /// Offers kept input and then the end of input, as far as pauses allow.
    pub(super) fn advance_input(&mut self, slot: Slot) {
        if let Some(lent) = self.cx.conns.lend_due_input(&mut self.cx.env, slot) {
            let left = self.offer(slot, lent.bytes(), lent.progress());
            self.cx.conns.return_input(&mut self.cx.env, slot, lent, left);
        }
        let Cx { env, conns, relays, .. } = &mut self.cx;
        if !conns[slot].input_has_ended() {
            return relays.splice(env, conns, slot, false);
        }
        match conns.update(env, slot, Conn::next_end_of_input) {
            None => {}
            Some(EndOfInput::Hangup) => {
                self.call(slot, Doing::OnHangup, |handler, cx, conn| handler.on_hangup(cx, conn))
            }
            Some(EndOfInput::Incomplete) if conns[slot].has_ended() => {}
            Some(EndOfInput::Incomplete) if conns[slot].partner().is_some() => {
                conns.cut(env, slot, CloseReason::Truncated);
            }
            Some(EndOfInput::Incomplete) => conns.finish(env, slot),
            Some(EndOfInput::Tell) => self.tell_end(slot),
        }
    }

    fn tell_end(&mut self, slot: Slot) {
        let Cx { env, conns, .. } = &mut self.cx;
        if let Some(partner) = conns[slot].partner() {
            if conns.find(partner).is_some() {
                conns.shutdown_write(env, partner.slot);
            }
            conns.update(env, slot, Conn::end_was_told);
            return;
        }
        let lent = conns.lend_input(env, slot);
        let rest = lent.as_ref().map_or(&[][..], |lent| lent.bytes());
        self.call(slot, Doing::OnEnd, |handler, cx, conn| handler.on_end(cx, conn, rest));
        let Cx { env, conns, .. } = &mut self.cx;
        // After a transfer or a relay, the rest goes along with the connection.
        let left = if conns.update(env, slot, Conn::end_was_told) { 0 } else { rest.len() };
        if let Some(lent) = lent {
            conns.return_input(env, slot, lent, (left, Progress::default()));
        }
    }

    pub(super) fn on_input_ended(&mut self, slot: Slot, result: io::Result<()>) {
        self.cx.conns.end_input(&mut self.cx.env, slot, result);
        self.advance_input(slot);
    }
}
