//! A layer between a connection's handler and its socket, such as TLS.
//!
//! Writes queue as plain bytes, so the watermarks and the barrier need not know of it. They are
//! encoded when they are due to be sent, into a batch of their own.

use std::any::Any;
use std::io::{self, IoSlice};
use std::panic::{AssertUnwindSafe, catch_unwind};

use twinloop_engine::{Batch, Close};

use super::deadline::Verdict;
use super::{CloseReason, Conn, ConnId, Encoder, Slot, State};
use crate::notice::Notice;
use crate::thread::Collect;
use crate::timer::Time;
use crate::{Cx, Error};

/// The most plain bytes encoded for one send, chosen so that the result fits a pooled buffer.
const ENCODE_BYTES: usize = 112 << 10;

/// The most slices encoded for one send.
const ENCODE_SLICES: usize = 16;

/// Bytes in and bytes out, between a handler and its socket; see [`Cx::set_transform`].
///
/// An error closes the connection with [`CloseReason::Protocol`]. `encode` is then called once
/// more, with nothing, so that the transform can tell the peer why.
pub trait Transform: Any {
    /// Takes all of `wire`, which may be empty, and appends what it yields to `plain`.
    fn decode(&mut self, wire: &[u8], plain: &mut Encoder<'_>) -> io::Result<()>;

    /// Appends to `wire` any messages of its own, and the encoding of all of `plain`. During the
    /// handshake `plain` is empty.
    fn encode(&mut self, plain: &[IoSlice<'_>], wire: &mut Encoder<'_>) -> io::Result<()>;

    /// Appends its end marker, if it has one. Nothing is encoded afterwards.
    fn finish(&mut self, _wire: &mut Encoder<'_>) -> io::Result<()> {
        Ok(())
    }

    /// How far it has got.
    fn phase(&self) -> Phase {
        Phase::Open
    }

    /// Whether it has messages of its own for `encode` to send.
    fn has_output(&self) -> bool {
        false
    }

    /// Whether the input would be incomplete if it ended here.
    fn expects_more(&self) -> bool {
        false
    }
}

/// How far a [`Transform`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It cannot carry data yet. Writes wait.
    Handshake,
    /// It carries data.
    Open,
    /// It has read the peer's end marker, and still carries writes.
    Ended,
}

/// What becomes of input that is unconsumed when a transform is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftover {
    /// It is the transform's first input. This suits a new connection, and MySQL, whose client
    /// starts the handshake without waiting.
    Feed,
    /// It closes the connection. This suits SMTP and Postgres, where it would be an injection.
    Refuse,
}

pub(crate) struct Layer {
    transform: Box<dyn Transform>,
    leftover: Leftover,
    /// The place in the output stream before which bytes stay plain.
    pub(super) starts_at: u64,
    /// Encoded bytes that a short send left, and how many plain bytes the whole batch stands for.
    wire: Option<Box<Batch>>,
    carried: usize,
    wire_written: u64,
    handshake_until: Time,
    broken: bool,
    /// What the transform said of itself after its last call.
    phase: Phase,
    has_output: bool,
    expects_more: bool,
    finished: bool,
}

impl Layer {
    pub fn transform(&self) -> &dyn Any {
        &*self.transform
    }

    /// A transform is the program's code, and its panic is that connection's alone.
    fn run(&mut self, call: impl FnOnce(&mut dyn Transform) -> io::Result<()>) -> io::Result<()> {
        let call_and_ask = || {
            let outcome = call(&mut *self.transform);
            (self.phase, self.has_output) = (self.transform.phase(), self.transform.has_output());
            self.expects_more = self.transform.expects_more();
            outcome
        };
        catch_unwind(AssertUnwindSafe(call_and_ask))
            .unwrap_or_else(|payload| Err(Error::panicked(&*payload).into()))
    }
}

impl Conn {
    fn layer(&mut self) -> Option<&mut Layer> {
        self.extra.as_mut()?.layer.as_mut()
    }

    /// Whether the last plain byte has just been sent.
    #[inline]
    pub(super) fn is_at_transform(&mut self) -> bool {
        let sent = self.bytes_written;
        self.layer().is_some_and(|layer| layer.starts_at == sent)
    }

    /// A count that grows whenever the kernel takes bytes.
    pub(super) fn handed_to_kernel(&mut self) -> u64 {
        self.bytes_written + self.layer().map_or(0, |layer| layer.wire_written)
    }
}

impl Cx {
    /// Passes the rest of the connection, in both directions, through `transform`.
    ///
    /// Output that is queued already stays plain. Later writes wait for the handshake, after which
    /// [`on_secured`](crate::Handler::on_secured) is called. Inside `on_data`, consume the plain
    /// bytes and return: `leftover` says what becomes of the others.
    ///
    /// Returns `false` if the connection takes no more writes. It can have only one transform: a
    /// second aborts it.
    pub fn set_transform(
        &mut self,
        conn: ConnId,
        transform: impl Transform,
        leftover: Leftover,
    ) -> bool {
        if !self.is_open(conn) {
            return false;
        }
        self.conns[conn.slot].remote().into_iter().for_each(|remote| remote.forbid_direct());
        self.collect_remote(conn.slot, Collect::BeforeWrite);
        let state = &mut self.conns[conn.slot];
        if state.layer().is_some() {
            self.abort(conn);
            return false;
        }
        state.extra().layer = Some(Layer {
            transform: Box::new(transform),
            leftover,
            starts_at: state.write_offset(),
            wire: None,
            carried: 0,
            wire_written: 0,
            handshake_until: Time::NEVER,
            broken: false,
            phase: Phase::Handshake,
            has_output: false,
            expects_more: false,
            finished: false,
        });
        state.raise(State::LAYER_PENDING | State::HANDSHAKING);
        self.notices.push(Notice::Layered(conn));
        self.mark_dirty(conn.slot);
        self.refresh(conn.slot);
        true
    }

    /// Sends the input through the transform from now on.
    pub(crate) fn engage_layer(&mut self, id: ConnId) -> Option<Leftover> {
        let conn = self.conns.unless(id, State::DEAD | State::LAYERED)?;
        conn.lower(State::LAYER_PENDING);
        conn.raise(State::LAYERED);
        let leftover = conn.layer()?.leftover;
        self.stop_splicing(id.slot);
        self.tick();
        self.review(id.slot);
        self.refresh(id.slot);
        Some(leftover)
    }

    /// Decodes into a buffer that the caller gives back to the pool.
    pub(crate) fn decode(
        &mut self,
        slot: Slot,
        wire: &[u8],
    ) -> Option<(Vec<u8>, io::Result<Phase>)> {
        let conn = Some(&mut self.conns[slot]).filter(|conn| !conn.is(State::DEAD))?;
        let layer = conn.layer().filter(|l| !l.broken && l.phase != Phase::Ended)?;
        let mut plain = self.buffers.take(wire.len());
        let mut encoder = Encoder::new(&mut plain, &mut self.buffers);
        let outcome = layer.run(|transform| transform.decode(wire, &mut encoder));
        encoder.commit();
        let outcome = outcome.map(|()| layer.phase);
        if layer.has_output {
            self.mark_dirty(slot);
        }
        Some((plain, outcome))
    }

    /// Gives up the transform, and closes once its last words have been sent.
    pub(crate) fn break_layer(&mut self, slot: Slot, reason: CloseReason) {
        let conn = &mut self.conns[slot];
        conn.lower(State::HANDSHAKING);
        conn.layer().into_iter().for_each(|layer| layer.broken = true);
        self.mark_dirty(slot);
        self.close_because(slot, reason);
    }

    /// Called when the socket's input has ended.
    pub(crate) fn check_truncation(&mut self, slot: Slot) {
        let conn = &mut self.conns[slot];
        // A peer that answers our close with a bare FIN has cut nothing that we wanted.
        let wanted = !conn.is(State::CLOSING) || (conn.is(State::HANDSHAKING) && conn.backlog > 0);
        if !conn.is(State::LAYERED) || conn.is(State::DEAD) || !wanted {
            return;
        }
        if conn.is(State::HANDSHAKING) {
            self.break_layer(slot, CloseReason::Truncated);
        } else if conn.layer().is_some_and(|layer| layer.expects_more) {
            conn.raise(State::TRUNCATED);
            conn.blame(CloseReason::Truncated);
        }
    }

    pub(super) fn judge_handshake(&mut self, slot: Slot) -> Verdict {
        let conn = &mut self.conns[slot];
        let running = conn.is(State::HANDSHAKING) && !conn.is(State::DIALLING | State::FIN_SENT);
        let latest = self.time + conn.limits.handshake_timeout;
        let Some(layer) = conn.layer().filter(|_| running) else {
            return Verdict::LookAgain(Time::NEVER);
        };
        layer.handshake_until = layer.handshake_until.min(latest);
        match layer.handshake_until {
            until if until <= self.time => {
                Verdict::End(CloseReason::HandshakeTimeout, Close::Reset)
            }
            until => Verdict::LookAgain(until),
        }
    }

    /// How many more bytes go out plain.
    #[inline]
    pub(super) fn plain_left(&mut self, slot: Slot) -> usize {
        let conn = &mut self.conns[slot];
        let sent = conn.bytes_written;
        conn.layer().map_or(usize::MAX, |layer| layer.starts_at.saturating_sub(sent) as usize)
    }

    /// Encodes and sends what is due. `Some(0)` means that only FIN remains.
    pub(super) fn send_transformed(&mut self, id: ConnId) -> Option<usize> {
        let layer = self.conns[id.slot].layer()?;
        let wire = match layer.wire.take() {
            Some(rest) => rest,
            None if layer.finished => return Some(0),
            None => self.encode(id.slot)?,
        };
        if !wire.tail.is_empty() {
            self.start_send(id, wire, usize::MAX);
            return None;
        }
        self.recycle_batch(wire);
        // A transform may hold back all that it was given.
        self.on_transformed_sent(id.slot, 0, true, None);
        self.conns[id.slot].layer()?.finished.then_some(0)
    }

    fn encode(&mut self, slot: Slot) -> Option<Box<Batch>> {
        let broken = self.conns[slot].layer()?.broken;
        if broken {
            self.discard_queue(slot);
        }
        let handshaking = self.conns[slot].is(State::HANDSHAKING);
        let due = if handshaking { 0 } else { self.next_in_memory(slot, false)? };
        let conn = &mut self.conns[slot];
        let mut plain = conn.output.take();
        let (mut slices, mut count, mut len) = ([IoSlice::new(&[]); ENCODE_SLICES], 0, 0);
        if let Some(plain) = &mut plain {
            plain.limit = due.min(ENCODE_BYTES);
            for (place, slice) in slices.iter_mut().zip(plain.slices()) {
                (*place, count, len) = (IoSlice::new(slice), count + 1, len + slice.len());
            }
        }
        let may_end = !handshaking || conn.is(State::CLOSING);
        let ends = conn.is(State::FIN_RELEASED) && conn.released == len && may_end;
        let marks_end = ends && !broken && !conn.is(State::RESET_AFTER);

        let mut wire = self.spare_batches.take();
        let mut encoder = Encoder::new(&mut wire.tail, &mut self.buffers);
        encoder.reserve(len + len / 64);
        let layer = conn.layer()?;
        let outcome = layer.run(|transform| {
            transform.encode(&slices[..count], &mut encoder)?;
            if marks_end { transform.finish(&mut encoder) } else { Ok(()) }
        });
        encoder.commit();
        let carried = if outcome.is_ok() { len } else { 0 };
        (layer.carried, layer.finished) = (carried, ends && (broken || outcome.is_ok()));
        conn.output = plain;
        if self.queue(slot).advance(carried)
            && let Some(empty) = self.conns[slot].output.take()
        {
            self.recycle_batch(empty);
        }
        if let Err(error) = outcome
            && !broken
        {
            self.break_layer(slot, CloseReason::Protocol(error));
        }
        Some(wire)
    }

    /// Plain bytes count as sent once the whole batch that carries them is.
    pub(super) fn on_transformed_sent(
        &mut self,
        slot: Slot,
        len: usize,
        emptied: bool,
        rest: Option<Box<Batch>>,
    ) {
        let Some(layer) = self.conns[slot].layer() else { return };
        layer.wire_written += len as u64;
        layer.wire = rest;
        let carried = if emptied { std::mem::take(&mut layer.carried) } else { 0 };
        if len > 0 && (!emptied || layer.has_output) {
            self.mark_dirty(slot);
        }
        if len > 0 || carried > 0 {
            self.count_sent(slot, carried);
        }
    }

    pub(super) fn discard_wire(&mut self, slot: Slot) {
        if let Some(wire) = self.conns[slot].layer().and_then(|layer| layer.wire.take()) {
            self.recycle_batch(wire);
        }
    }
}
