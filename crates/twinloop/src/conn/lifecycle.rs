//! How a connection begins, changes hands and ends.

use std::io;
use std::rc::Rc;

use twinloop_engine::{Close, Socket};

use super::{CloseReason, Conn, ConnId, Peer, Slot, State};
use crate::handler::HandlerId;
use crate::notice::Notice;
use crate::thread::Collect;
use crate::{Address, BoxError, Cx, Error, Handler, Key, Limits};

impl Conn {
    /// Records a reason. The first one stands, except that a clean one gives way to a fault.
    pub(crate) fn blame(&mut self, reason: CloseReason) {
        if self.reason.as_ref().is_none_or(|first| first.is_clean() && !reason.is_clean()) {
            self.reason = Some(Box::new(reason));
        }
    }
}

/// Beginning and ending. On a stale id, each call does nothing.
impl Cx {
    /// Makes a connected stream socket, such as a `TcpStream` or a `UnixStream`, a connection of
    /// the current handler. Like an accepted one, it feeds itself.
    pub fn adopt(&mut self, socket: impl Into<socket2::Socket>) -> io::Result<ConnId> {
        self.adopt_as(socket.into(), State::SELF_FEED)
    }

    pub(crate) fn adopt_as(&mut self, socket: socket2::Socket, state: State) -> io::Result<ConnId> {
        let peer = socket.peer_addr()?.into();
        twinloop_engine::sys::prepare_for_adoption(&socket)?;
        self.tick();
        let id = self.open(self.current, self.limits.clone(), state, Socket::Os(socket), peer)?;
        self.notices.push(Notice::Opened(id));
        Ok(id)
    }

    /// Enters a connected socket in the table. The caller sees to it that the handler is told.
    pub(crate) fn open(
        &mut self,
        handler: HandlerId,
        limits: Rc<Limits>,
        state: State,
        socket: Socket,
        peer: Address,
    ) -> io::Result<ConnId> {
        self.hand_to_engine(socket, &peer)?;
        let id = self.conns.insert(Conn::new(handler, limits, state, self.time));
        self.connected(id, peer);
        Ok(id)
    }

    /// Gives the engine the socket of the connection that is about to be inserted.
    pub(crate) fn hand_to_engine(&mut self, socket: Socket, peer: &Address) -> io::Result<()> {
        if self.over {
            return Err(Error::Stopped.into());
        }
        self.engine.adopt(self.conns.next_slot(), socket, peer)
    }

    /// Completes a connection whose socket the engine has adopted.
    pub(crate) fn connected(&mut self, id: ConnId, peer: Address) {
        tracing::debug!(conn = %id, %peer, "opened");
        let conn = &mut self.conns[id.slot];
        conn.lower(State::DIALLING);
        conn.peer = Peer::new(peer);
        conn.active = self.time;
        if conn.watch.is_some() || conn.limits.idle_timeout.is_some() {
            self.review(id.slot);
        }
        if self.conns[id.slot].is(State::RELAYED) {
            self.notices.push(Notice::Relayed(id));
        }
    }

    /// Gives the connection to another handler, with its buffered input, queued output and guards.
    ///
    /// That handler gets `on_open` and every later callback; the present one gets no more. Returns
    /// `false` if the connection is gone, or so far gone that only its last callback remains.
    ///
    /// # Panics
    ///
    /// If `to` is not a key of this loop.
    #[track_caller]
    pub fn transfer<H: Handler>(&mut self, conn: ConnId, to: Key<H>) -> bool {
        let handler = self.check(to);
        let Some(state) = self.conns.unless(conn, State::DEAD) else { return false };
        state.handler = handler;
        if state.lower(State::ANNOUNCED) {
            state.lower(State::END_TOLD | State::HANGUP_TOLD);
            self.notices.push(Notice::Opened(conn));
            self.refresh(conn.slot);
        }
        true
    }

    /// Sends FIN after the queued output, and keeps reading. The connection closes when the peer
    /// has finished too.
    pub fn shutdown_write(&mut self, conn: ConnId) {
        if let Some(state) = self.conns.unless(conn, State::FIN_QUEUED) {
            state.raise(State::FIN_QUEUED);
            self.collect_remote(conn.slot, Collect::Last);
            self.blame_clean(conn.slot);
            self.mark_dirty(conn.slot);
        }
    }

    /// Closes without losing output: discards input, sends what is queued and then FIN, and waits
    /// for the peer to finish. A dial with nothing queued is cancelled.
    pub fn close(&mut self, conn: ConnId) {
        self.shutdown_write(conn);
        let Some(state) = self.conns.unless(conn, State::CLOSING | State::DEAD) else { return };
        if state.is(State::DIALLING) && state.backlog == 0 {
            return self.abort(conn);
        }
        state.raise(State::CLOSING);
        let fin_sent = state.is(State::FIN_SENT);
        if state.is(State::HANDSHAKING) {
            // With nothing to send, FIN need no longer wait for the handshake.
            self.mark_dirty(conn.slot);
        }
        if self.conns[conn.slot].discards_input() {
            self.discard_input(conn.slot);
        }
        if !self.close_if_finished(conn.slot) {
            self.refresh(conn.slot);
            if fin_sent {
                self.review(conn.slot);
            }
        }
    }

    /// Resets the connection at once, dropping its output, or cancels the dial.
    pub fn abort(&mut self, conn: ConnId) {
        if self.conns.get(conn).is_some() {
            self.kill(conn.slot, CloseReason::Aborted, Close::Reset);
        }
    }

    /// [Closes](Self::close) because the peer broke the protocol. The connection ends with
    /// [`CloseReason::Protocol`], and the peer can still read what was written to it.
    pub fn reject(&mut self, conn: ConnId, why: impl Into<BoxError>) {
        if self.conns.unless(conn, State::DEAD).is_some() {
            let error = why.into().downcast().map(|error| *error);
            let error = error.unwrap_or_else(|why| io::Error::new(io::ErrorKind::InvalidData, why));
            self.close_because(conn.slot, CloseReason::Protocol(error));
        }
    }

    /// Closes without losing output, for a reason of the loop's own.
    pub(crate) fn close_because(&mut self, slot: Slot, reason: CloseReason) {
        self.conns[slot].blame(reason);
        self.close(self.conns.id(slot));
    }

    fn blame_clean(&mut self, slot: Slot) {
        let conn = &mut self.conns[slot];
        conn.blame(match (conn.is(State::END_TOLD | State::HANGUP_TOLD), self.drain_until) {
            (true, _) => CloseReason::PeerClosed,
            (false, None) => CloseReason::Closed,
            (false, Some(_)) => CloseReason::Shutdown,
        });
    }

    /// Ends the output, all of which the kernel has taken.
    pub(super) fn send_fin(&mut self, slot: Slot) {
        if self.conns[slot].is(State::RESET_AFTER) {
            self.review(slot);
        } else if !self.close_if_finished(slot) {
            // This fails only after a reset, which reading reports.
            let _ = self.engine.shutdown_write(slot);
            if self.conns[slot].is(State::CLOSING) {
                self.review(slot);
            }
        }
    }

    /// Closes the socket if neither direction has anything left to do, and tells whether it did.
    pub(crate) fn close_if_finished(&mut self, slot: Slot) -> bool {
        let conn = &self.conns[slot];
        let failed = conn.state.contains(State::FAILED | State::CLOSING);
        let input_done = conn.is(State::INPUT_ENDED) && conn.is(State::CLOSING | State::END_TOLD);
        let output_done = conn.is(State::FIN_SENT | State::FAILED) && !conn.is(State::RESET_AFTER);
        let finished = failed || (input_done && output_done);
        if finished {
            self.kill(
                slot,
                CloseReason::Closed,
                if failed { Close::Reset } else { Close::Graceful },
            );
        }
        finished
    }

    /// Ends writing after a socket error. Input that has arrived is still delivered.
    pub(crate) fn fail(&mut self, slot: Slot, error: io::Error) {
        let conn = &mut self.conns[slot];
        if conn.is(State::DEAD) {
            return;
        }
        let copy = error.raw_os_error().map_or(error.kind().into(), io::Error::from_raw_os_error);
        let first = !conn.is(State::FAILED);
        conn.blame(CloseReason::Error(error));
        conn.raise(State::FAILED | State::FIN_QUEUED);
        self.collect_remote(slot, Collect::Abandon);
        self.discard_queue(slot);
        if !self.close_if_finished(slot) {
            self.check_backlog(slot);
            self.review(slot);
            let id = self.conns.id(slot);
            first.then(|| self.notices.push(Notice::WriteFailed(id, copy)));
            self.notices.push(Notice::Resume(id));
        }
    }

    /// Gives up the socket or the dial. The handler hears of it once the engine has let go.
    pub(crate) fn kill(&mut self, slot: Slot, reason: CloseReason, how: Close) {
        let conn = &mut self.conns[slot];
        if conn.is(State::DIALLING) {
            let why = match reason {
                CloseReason::Aborted => "the dial was cancelled".into(),
                other => other.to_string(),
            };
            return self.fail_dial(slot, io::Error::new(io::ErrorKind::Interrupted, why));
        }
        if !conn.is(State::DEAD) {
            conn.blame(reason);
            self.bury(slot);
            self.engine.close(slot, how);
        }
    }

    /// Releases everything that a connection holds but its slot.
    pub(crate) fn bury(&mut self, slot: Slot) {
        self.conns[slot].raise(State::DEAD | State::FIN_QUEUED | State::BLOCKED);
        self.collect_remote(slot, Collect::Abandon);
        self.discard_wire(slot);
        self.watchers.remove(slot);
        self.discard_input(slot);
        self.discard_queue(slot);
        self.unlink_all(slot);
        self.conns[slot].lower(State::CONGESTED | State::OVER_SOFT);
        self.take_watch(slot);
        self.forget_jobs(slot);
    }

    /// Frees the slot, after the last callback.
    pub(crate) fn forget(&mut self, slot: Slot) {
        if self.conns.remove(slot).is(State::COUNTED) {
            self.group.release_place();
        }
        self.resume_accepting();
    }
}
