//! Turning events and notices into callbacks.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use twinloop_engine::{Close, Event, Token};

use crate::conn::{Progress, Slot, State};
use crate::handler::HandlerId;
use crate::notice::Notice;
use crate::{CloseReason, ConnId, Cx, Ending, Error, Handler, Input, Loop, OnPanic};

impl Loop {
    /// Runs code with a handler as the current one.
    #[inline]
    pub(crate) fn enter<T>(
        &mut self,
        id: HandlerId,
        run: impl FnOnce(&mut dyn Handler, &mut Cx) -> T,
    ) -> T {
        self.cx.current = id;
        run(&mut *self.handlers[usize::from(id)], &mut self.cx)
    }

    /// Runs a callback of one connection, which alone pays for a panic.
    #[inline]
    pub(crate) fn call(&mut self, slot: Slot, run: impl FnOnce(&mut dyn Handler, &mut Cx, ConnId)) {
        self.call_as(self.cx.conns[slot].handler, self.cx.conns.id(slot), run);
    }

    #[inline]
    pub(crate) fn call_as(
        &mut self,
        handler: HandlerId,
        id: ConnId,
        run: impl FnOnce(&mut dyn Handler, &mut Cx, ConnId),
    ) {
        let callback = || self.enter(handler, |handler, cx| run(handler, cx, id));
        if let Err(payload) = catch_unwind(AssertUnwindSafe(callback)) {
            self.contain(id, Error::panicked(&*payload));
        }
    }

    #[cold]
    pub(crate) fn contain(&mut self, conn: ConnId, error: Error) {
        tracing::error!(%conn, error = ?error.to_string(), "aborting the connection");
        self.cx.stats.panics += 1;
        self.cx.kill(conn.slot, CloseReason::Panicked, Close::Reset);
        if self.cx.config.on_panic == OnPanic::StopLoop {
            self.failure.get_or_insert(error);
        }
    }

    #[inline]
    pub(crate) fn on_event(&mut self, event: Event) {
        match event {
            Event::Data(slot, buffer) => {
                self.on_data(slot, &buffer);
                self.cx.engine.recycle(buffer);
            }
            Event::Sent(slot, batch, result) => self.cx.on_sent(slot, batch, result),
            Event::InputEnded(slot, result) => self.on_input_ended(slot, result),
            Event::Closed(slot) => self.on_closed(slot),
            Event::Accepted(listener, socket, peer) => {
                if let Some(conn) = self.cx.on_accepted(listener, socket, peer) {
                    self.announce_client(conn, listener);
                }
            }
            Event::AcceptFailed(listener, error) => self.cx.on_accept_failed(listener, &error),
            Event::Connected(attempt, result) => {
                if let Some(conn) = self.cx.on_connected(attempt, result) {
                    self.announce(conn);
                }
            }
            Event::ReadStopped(_) | Event::Ready(..) => {}
        }
    }

    pub(crate) fn on_notice(&mut self, notice: Notice) {
        let attended = |conn| self.cx.conns.get(conn).filter(|conn| conn.is(State::ANNOUNCED));
        match notice {
            Notice::Flushed(conn) => {
                if attended(conn).is_some_and(|conn| conn.backlog == 0) {
                    self.call(conn.slot, |handler, cx, conn| handler.on_flushed(cx, conn));
                }
            }
            Notice::Writable(conn) => {
                if attended(conn).is_some() && self.cx.writable(conn) {
                    self.call(conn.slot, |handler, cx, conn| handler.on_writable(cx, conn));
                }
            }
            Notice::Resume(conn) => {
                if attended(conn).is_some() {
                    self.advance_input(conn.slot);
                }
            }
            Notice::Opened(conn) => self.announce(conn),
            Notice::DialFailed(conn, error) => {
                self.call(conn.slot, |handler, cx, conn| handler.on_dial_failed(cx, conn, *error));
                self.cx.forget(conn.slot);
            }
            Notice::Release(conn, effect) => self.cx.release_guard(conn, effect),
            Notice::Job(handler, run) => self.enter(handler, run),
        }
    }

    /// Tells a connection's handler of it, unless that has been done.
    pub(crate) fn announce(&mut self, id: ConnId) {
        self.announce_by(id, |handler, cx, conn| handler.on_open(cx, conn));
    }

    pub(crate) fn announce_client(&mut self, id: ConnId, listener: Token) {
        if let Some(address) = self.cx.listeners.address(listener) {
            self.announce_by(id, |handler, cx, conn| handler.on_accept(cx, conn, &address));
        }
    }

    fn announce_by(&mut self, id: ConnId, tell: impl FnOnce(&mut dyn Handler, &mut Cx, ConnId)) {
        let Some(conn) = self.cx.conns.unless(id, State::ANNOUNCED) else { return };
        conn.raise(State::ANNOUNCED);
        if let Some(kept) = &mut conn.input {
            kept.progress = Progress::default();
        }
        self.cx.refresh(id.slot);
        self.call(id.slot, tell);
    }

    #[inline]
    fn on_data(&mut self, slot: Slot, bytes: &[u8]) {
        self.cx.stats.reads += 1;
        self.cx.stats.bytes_read += bytes.len() as u64;
        let conn = &mut self.cx.conns[slot];
        conn.bytes_read += bytes.len() as u64;
        conn.active = self.cx.time;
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
            self.cx.keep_input(slot, &bytes[bytes.len() - left..]).progress = progress;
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
        let mut input = Input::resume(bytes, progress);
        self.call(slot, |handler, cx, conn| handler.on_data(cx, conn, &mut input));
        let (left, progress) = input.finish();
        let conn = &self.cx.conns[slot];
        if (left == 0 && progress.need <= 1) || conn.is(State::CLOSING | State::DEAD) {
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
    fn advance_input(&mut self, slot: Slot) {
        let conn = &mut self.cx.conns[slot];
        if !conn.is(State::BLOCKED)
            && conn.lower(State::UNOFFERED)
            && let Some(mut kept) = conn.input.take_if(|kept| kept.suffices())
        {
            match self.offer(slot, kept.bytes(), kept.progress) {
                Some((left, progress)) => {
                    kept.keep_last(left, &mut self.cx.buffers);
                    kept.progress = progress;
                    self.cx.conns[slot].input = Some(kept);
                }
                None => self.cx.recycle_input(kept),
            }
            self.cx.refresh(slot);
        }
        if self.cx.conns[slot].is(State::INPUT_ENDED) {
            self.end_input(slot);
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
            if !conn.is(State::FAILED) {
                let kept = conn.input.take();
                let rest = kept.as_ref().map_or(&[][..], |kept| kept.bytes());
                self.call(slot, |handler, cx, conn| handler.on_end(cx, conn, rest));
                kept.into_iter().for_each(|kept| self.cx.recycle_input(kept));
            }
            self.cx.close_if_finished(slot);
        }
    }

    fn on_input_ended(&mut self, slot: Slot, result: io::Result<()>) {
        self.cx.conns[slot].raise(State::INPUT_ENDED);
        if let Err(error) = result {
            self.cx.fail(slot, error);
        }
        self.advance_input(slot);
    }

    fn on_closed(&mut self, slot: Slot) {
        let id = self.cx.conns.id(slot);
        self.announce(id);
        let conn = &mut self.cx.conns[slot];
        let reason = conn.reason.take().map_or(CloseReason::Closed, |reason| *reason);
        let ending = Ending { reason, unsent: conn.backlog };
        tracing::debug!(conn = %id, %ending, conn.bytes_read, conn.bytes_written, "closed");
        self.cx.stats.closed += u64::from(!conn.is(State::BACKGROUND));
        self.call(slot, |handler, cx, conn| handler.on_close(cx, conn, &ending));
        self.cx.forget(slot);
    }
}
