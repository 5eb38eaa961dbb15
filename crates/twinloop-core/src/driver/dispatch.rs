//! Passing events, notices and alarms to the parts, and calling handlers for what comes of them.

use twinloop_engine::{Event, Interest, Token};

use super::Loop;
use crate::conn::{Conn, Role};
use crate::cx::{Cx, Handler};
use crate::id::{ConnId, Slot};
use crate::notice::Notice;
use crate::relay::Relays;
use crate::timer::Alarm;
use crate::watch::Trigger;
use crate::watchdog::Doing;

impl Loop {
    #[inline]
    pub(super) fn call(
        &mut self,
        slot: Slot,
        callback: Doing,
        run: impl FnOnce(&mut dyn Handler, &mut Cx, ConnId),
    ) {
        self.handlers.call(&mut self.cx, slot, callback, run);
    }

    #[inline]
    pub(super) fn on_event(&mut self, event: Event) {
        let Cx { env, conns, listeners, dials, relays, watches, .. } = &mut self.cx;
        match event {
            Event::Data(slot, buffer) => self.on_read(slot, buffer),
            Event::Sent(slot, batch, result) => conns.on_sent(env, slot, batch, result),
            Event::InputEnded(slot, result) => self.on_input_ended(slot, result),
            Event::Ready(token, interest) if watches.contains(token) => {
                self.trigger(token, interest.into())
            }
            Event::Closed(token) if watches.contains(token) => watches.on_closed(env, token),
            Event::Closed(slot) => self.on_closed(slot),
            Event::Accepted(listener, socket, peer) => {
                listeners.on_accepted(env, conns, listener, socket, peer);
                self.admit(listener, 1);
            }
            Event::AcceptFailed(listener, error) => {
                listeners.on_accept_failed(env, listener, &error)
            }
            Event::Connected(attempt, result) => {
                if let Some(slot) = dials.on_connected(env, conns, attempt, result) {
                    self.announce(slot);
                }
            }
            Event::ReadStopped(slot) => {
                relays.on_read_stopped(env, conns, slot);
                conns.on_read_stopped(env, slot);
            }
            Event::Ready(slot, Interest::Read) => {
                relays.on_readable(env, conns, slot);
                self.offer_direct_reads(slot);
            }
            Event::Ready(slot, Interest::Write) => conns.update(env, slot, Conn::note_room),
        }
    }

    pub(super) fn on_notice(&mut self, notice: Notice) {
        let Cx { env, conns, jobs, watches, .. } = &mut self.cx;
        let is = |id, holds: fn(&Conn) -> bool| {
            conns.find(id).is_some_and(|conn| conn.is_announced() && holds(conn))
        };
        match notice {
            Notice::Flushed(id) if is(id, |conn| conn.unsent() == 0) => {
                self.call(id.slot, Doing::OnFlushed, |handler, cx, conn| {
                    handler.on_flushed(cx, conn)
                });
            }
            Notice::Writable(id) if conns.find(id).is_some() => self.on_writable(id.slot),
            Notice::WriteFailed(id, error) if conns.find(id).is_some() => {
                jobs.withdraw(id.slot);
                if is(id, |conn| !conn.has_ended()) {
                    self.call(id.slot, Doing::OnWriteFailed, |handler, cx, conn| {
                        handler.on_write_failed(cx, conn, &error)
                    });
                }
            }
            Notice::Offer(id) if is(id, |_| true) => self.advance_input(id.slot),
            Notice::Opened(id) if conns.find(id).is_some() => self.announce(id.slot),
            Notice::StartTransform(id) if conns.find(id).is_some() => self.start_transform(id.slot),
            Notice::StartRelay(id) => Relays::start(env, conns, id),
            Notice::DialFailed(id) => self.on_dial_failed(id.slot),
            Notice::Release(id, effect) => conns.end_effect(env, id, effect),
            Notice::Unwatch(token) => watches.close_if_dropped(env, token),
            Notice::Deferred => {
                if let Some(run) = self.cx.next_deferred() {
                    self.handlers
                        .noting(&mut self.cx, Doing::Deferred, |all, cx| run.call(all, cx));
                }
            }
            // The connection has gone or changed since.
            _ => {}
        }
    }

    pub(super) fn on_alarm(&mut self, alarm: Alarm) {
        let Cx { env, conns, listeners, dials, relays, .. } = &mut self.cx;
        match alarm {
            Alarm::Conn(slot) => conns.review(env, slot),
            Alarm::UnconfirmedSends => conns.begin_confirming(),
            Alarm::Dial(slot) => dials.advance(env, conns, slot),
            Alarm::Accept => listeners.end_rest(env),
            Alarm::Pace(slot) => relays.on_pace_alarm(env, slot),
            Alarm::ReadRate(slot) => conns.on_read_rate_alarm(env, slot),
            Alarm::WriteRate(slot) => conns.on_write_rate_alarm(env, slot),
            Alarm::SparePipes => relays.close_unused_pipes(env),
            Alarm::TrimMemory => {
                self.trim_timer = None;
                env.buffers.trim();
            }
            Alarm::EndOfDrain => {}
        }
    }

    pub(super) fn trigger(&mut self, token: Token, trigger: Trigger) {
        if let Some(callback) = self.cx.watches.callback(token).cloned() {
            self.handlers.noting(&mut self.cx, Doing::Watch, |handlers, cx| {
                callback.borrow_mut()(handlers, cx, trigger)
            });
        }
    }

    /// Takes on up to `most` of the clients that wait for this loop.
    pub(super) fn admit(&mut self, listener: Token, most: usize) {
        for _ in 0..most {
            let Cx { env, conns, listeners, .. } = &mut self.cx;
            let Some((slot, address)) = listeners.admit(env, conns, listener) else { break };
            conns.update(env, slot, Conn::announce);
            self.call(slot, Doing::OnAccept, |handler, cx, conn| {
                handler.on_accept(cx, conn, &address)
            });
        }
        self.cx.listeners.come_back_for_more(listener);
    }

    pub(super) fn admit_dealt_clients(&mut self, most: usize) {
        for listener in self.cx.listeners.tokens() {
            self.admit(listener, most);
        }
    }

    /// Tells a connection's handler of it, and of its handshake, unless that has been done.
    pub(super) fn announce(&mut self, slot: Slot) {
        if !self.cx.conns[slot].is_announced()
            && self.cx.conns.update(&mut self.cx.env, slot, Conn::announce)
        {
            self.call(slot, Doing::OnOpen, |handler, cx, conn| handler.on_open(cx, conn));
        }
        if self.cx.conns[slot].has_news_of_handshake() {
            self.cx.conns.update(&mut self.cx.env, slot, Conn::handshake_was_told);
            self.call(slot, Doing::OnSecured, |handler, cx, conn| handler.on_secured(cx, conn));
        }
    }

    fn on_writable(&mut self, slot: Slot) {
        // A handler that has just been given the connection may be the producer now.
        self.announce(slot);
        if self.cx.conns[slot].is_announced() && self.cx.conns[slot].is_writable() {
            self.call(slot, Doing::OnWritable, |handler, cx, conn| handler.on_writable(cx, conn));
        }
        self.cx.conns.update(&mut self.cx.env, slot, Conn::writable_was_told);
    }

    fn on_dial_failed(&mut self, slot: Slot) {
        let error = self.cx.dials.take_error(&mut self.cx.env, &mut self.cx.conns, slot);
        tracing::debug!(conn = %self.cx.conns.id(slot), %error, "not connected");
        self.call(slot, Doing::OnDialFailed, |handler, cx, conn| {
            handler.on_dial_failed(cx, conn, error)
        });
        self.remove(slot, false);
    }

    fn on_closed(&mut self, slot: Slot) {
        self.announce(slot);
        let Cx { env, conns, .. } = &mut self.cx;
        let (ending, (bytes_read, bytes_written)) = (conns.take_ending(slot), conns[slot].totals());
        tracing::debug!(conn = %conns.id(slot), %ending, bytes_read, bytes_written, "closed");
        if conns[slot].role() != Role::Refused {
            env.stats.closed += 1;
            env.stats.closes.count(&ending.reason);
        }
        self.call(slot, Doing::OnClose, |handler, cx, conn| handler.on_close(cx, conn, &ending));
        self.remove(slot, ending.reason.is_clean());
    }

    /// Takes a connection out of every part, after its last callback.
    fn remove(&mut self, slot: Slot, clean: bool) {
        let Cx { env, conns, listeners, relays, jobs, .. } = &mut self.cx;
        jobs.forget(env, slot);
        relays.end(env, conns, slot, clean);
        let role = conns.remove(env, slot);
        listeners.on_removed(env, role);
    }
}
