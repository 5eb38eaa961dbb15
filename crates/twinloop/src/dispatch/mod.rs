//! Turning events and notices into callbacks.

mod input;

use std::panic::{AssertUnwindSafe, catch_unwind};

use twinloop_engine::{Close, Event, Interest, Token};

use crate::conn::{Progress, Slot, State};
use crate::handler::HandlerId;
use crate::notice::Notice;
use crate::{CloseReason, ConnId, Cx, Ending, Error, Handler, Loop, OnPanic};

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
        self.cx.kill(conn.slot, CloseReason::Panicked, Close::Reset);
        self.cx.count_panic(Some(conn), error);
    }

    #[inline]
    pub(crate) fn on_event(&mut self, event: Event) {
        match event {
            Event::Data(slot, buffer) => self.on_read(slot, buffer),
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
            Event::ReadStopped(slot) => self.cx.on_read_stopped(slot),
            Event::Ready(slot, interest) if self.cx.conns[slot].is(State::FOREIGN) => {
                self.trigger(slot, interest.into());
            }
            Event::Ready(slot, Interest::Read) => self.cx.on_splice_ready(slot),
            Event::Ready(slot, Interest::Write) => self.cx.on_room(slot),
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
            Notice::WriteFailed(conn, error) => {
                if attended(conn).is_some_and(|conn| !conn.is(State::DEAD)) {
                    self.call(conn.slot, |handler, cx, conn| {
                        handler.on_write_failed(cx, conn, &error)
                    });
                }
            }
            Notice::Resume(conn) => {
                if attended(conn).is_some() {
                    self.advance_input(conn.slot);
                }
            }
            Notice::Opened(conn) => self.announce(conn),
            Notice::Layered(conn) => self.start_layer(conn),
            Notice::Relayed(conn) => self.cx.start_relay(conn),
            Notice::DialFailed(conn, error) => {
                self.call(conn.slot, |handler, cx, conn| handler.on_dial_failed(cx, conn, *error));
                self.cx.end_relay(conn.slot, false);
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

    fn on_closed(&mut self, slot: Slot) {
        let id = self.cx.conns.id(slot);
        self.announce(id);
        let conn = &mut self.cx.conns[slot];
        let reason = conn.reason.take().map_or(CloseReason::Closed, |reason| *reason);
        let ending = Ending { reason, unsent: conn.backlog };
        tracing::debug!(conn = %id, %ending, conn.bytes_read, conn.bytes_written, "closed");
        self.cx.stats.closed += u64::from(!conn.is(State::BACKGROUND));
        self.call(slot, |handler, cx, conn| handler.on_close(cx, conn, &ending));
        self.cx.end_relay(slot, ending.reason.is_clean());
        self.cx.forget(slot);
    }
}

impl Cx {
    /// Reports a panic that a layer has caught, with the payload of `catch_unwind`. Like one in a
    /// connection's callback it is logged and counted, and may [stop the loop](OnPanic::StopLoop).
    pub fn report_panic(&mut self, payload: &(dyn std::any::Any + Send)) {
        self.count_panic(None, Error::panicked(payload));
    }

    fn count_panic(&mut self, conn: Option<ConnId>, error: Error) {
        // The message may quote a peer, so it is escaped.
        tracing::error!(?conn, error = ?error.to_string(), "contained a panic");
        self.stats.panics += 1;
        if self.config.on_panic == OnPanic::StopLoop {
            self.failure.get_or_insert(error);
        }
    }
}
