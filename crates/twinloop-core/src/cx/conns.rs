//! `Cx`: a connection's input, its handler and its end.

use std::io;

use twinloop_engine::{Socket, sys};

use super::{ConnView, Cx, Handler, Key, Stage};
use crate::conn::{CloseReason, Conns, Guard, Input, Leftover, Role, Transform};
use crate::env::Env;
use crate::error::{BoxError, Error};
use crate::id::{ConnId, Slot};
use crate::notice::{Effect, Notice};

/// Beginning and ending. On a stale id, each call does nothing.
impl Cx {
    /// Passes a call on, unless the connection is gone or only its last callback remains.
    #[inline]
    pub(super) fn on_live<T>(
        &mut self,
        conn: ConnId,
        call: impl FnOnce(&mut Conns, &mut Env, Slot) -> T,
    ) -> Option<T> {
        self.conns.get(conn).filter(|state| !state.has_ended())?;
        Some(call(&mut self.conns, &mut self.env, conn.slot))
    }

    /// Looks at or adjusts a connection, unless the id is stale.
    #[inline]
    pub fn conn(&mut self, conn: ConnId) -> Option<ConnView<'_>> {
        self.conns.get(conn)?;
        Some(ConnView::new(self, conn))
    }

    /// The current handler's connections and dials, except those that are closing or relayed.
    pub fn connections(&self) -> Vec<ConnId> {
        let current = self.registry.current;
        self.conns.select(|conn| {
            conn.handler() == current
                && conn.is_listed()
                && !conn.is_closing()
                && conn.partner().is_none()
        })
    }

    /// Makes a connected stream socket, such as a `TcpStream` or a `UnixStream`, a connection of
    /// the current handler. As with an accepted connection, reading stops while its own output is
    /// above the high watermark.
    pub fn adopt(&mut self, socket: impl Into<socket2::Socket>) -> io::Result<ConnId> {
        if self.stage == Stage::Over {
            return Err(Error::Stopped.into());
        }
        let (socket, settings) =
            (socket.into(), (self.registry.current, Role::Uncounted, self.limits.clone()));
        let peer = socket.peer_addr()?.into();
        sys::prepare_for_adoption(&socket)?;
        self.env.tick();
        let conn = self.conns.open(&mut self.env, settings, Socket::Os(socket), peer)?;
        self.env.notices.push(Notice::Opened(conn));
        Ok(conn)
    }

    /// Gives the connection to another handler, with its buffered input, queued output and guards.
    ///
    /// That handler gets `on_open` and every later callback; the present one gets no more. Returns
    /// `false` if the id is stale, or if the connection has ended and only its last callback
    /// remains.
    ///
    /// # Panics
    ///
    /// If `to` is not a key of this loop.
    #[track_caller]
    #[must_use = "if it returns `false`, the present handler still gets the connection's `on_close`"]
    pub fn transfer<H: Handler>(&mut self, conn: ConnId, to: Key<H>) -> bool {
        let handler = self.registry.check(to);
        self.on_live(conn, |conns, env, slot| conns.transfer(env, slot, handler)).is_some()
    }

    /// Gives the connection a new id, which later callbacks use. The old id becomes stale, and the
    /// connection's remote writers are closed. Its guards stay in force. Returns `None` if the
    /// connection has ended. A pool does this between two borrowers.
    #[must_use = "the old id is stale"]
    pub fn renew_id(&mut self, conn: ConnId) -> Option<ConnId> {
        self.on_live(conn, Conns::renew_id)
    }

    /// Sends FIN after the queued output, and keeps reading. The connection closes when the peer
    /// has finished too.
    pub fn shutdown_write(&mut self, conn: ConnId) {
        self.on_live(conn, Conns::shutdown_write);
    }

    /// Closes without losing output: discards input, sends what is queued and then FIN, and waits
    /// for the peer to finish. A dial with nothing queued is cancelled.
    pub fn close(&mut self, conn: ConnId) {
        self.on_live(conn, Conns::close);
    }

    /// Discards input, and [closes](Self::close) once no more output is due. It waits for offloaded
    /// results, for [reserved](Self::reserve) replies, for [`on_writable`](Handler::on_writable) if
    /// the output has passed the high watermark, and for any [`RemoteWriter`](crate::RemoteWriter).
    pub fn finish(&mut self, conn: ConnId) {
        self.on_live(conn, Conns::finish);
    }

    /// [Finishes](Self::finish) each of the current handler's [connections](Self::connections) once
    /// it is not in use. [`on_shutdown`](Handler::on_shutdown) calls this by default.
    ///
    /// A connection is in use while it is paused, held or linked to another. Dialled connections are
    /// in use until the clients have all been finished.
    pub fn wind_down(&mut self) {
        self.conns.wind_down(&mut self.env, self.registry.current);
    }

    /// Resets the connection at once, dropping its output, or cancels the dial.
    pub fn abort(&mut self, conn: ConnId) {
        self.on_live(conn, |conns, env, slot| conns.end(env, slot, CloseReason::Aborted));
    }

    /// Like [`close`](Self::close), for output that is incomplete: what is queued is still sent,
    /// and once the peer has acknowledged it, a reset takes the place of FIN.
    pub fn cut(&mut self, conn: ConnId) {
        self.on_live(conn, |conns, env, slot| conns.cut(env, slot, CloseReason::Aborted));
    }

    /// [Closes](Self::close) because the peer broke the protocol. The connection ends with
    /// [`CloseReason::Protocol`], and the peer can still read what was written to it.
    pub fn reject(&mut self, conn: ConnId, why: impl Into<BoxError>) {
        self.on_live(conn, |conns, env, slot| {
            let error = why.into().downcast().map(|error| *error);
            let error = error.unwrap_or_else(|why| io::Error::new(io::ErrorKind::InvalidData, why));
            conns.close_because(env, slot, CloseReason::Protocol(error));
        });
    }

    /// Passes the rest of the connection, in both directions, through `transform`.
    ///
    /// Output that is queued already stays plain. Later writes wait for the handshake, after which
    /// [`on_secured`](Handler::on_secured) is called. Inside `on_data`, consume the plain bytes and
    /// return: `leftover` says what becomes of the others.
    ///
    /// Returns `false` if the connection takes no more writes. It can have only one transform: a
    /// second aborts it.
    #[must_use = "if it returns `false`, input stays plain; `set_transform_or_abort` sees to that"]
    pub fn set_transform(
        &mut self,
        conn: ConnId,
        transform: impl Transform,
        leftover: Leftover,
    ) -> bool {
        match self.conns.get(conn).filter(|state| state.takes_writes()) {
            None => return false,
            Some(state) if state.has_transform() => self.abort(conn),
            Some(_) => {
                self.conns.set_transform(&mut self.env, conn.slot, Box::new(transform), leftover)
            }
        }
        self.is_open(conn)
    }

    /// Like [`set_transform`](Self::set_transform), but a connection that cannot have the transform
    /// is aborted, so that it never goes on plain.
    pub fn set_transform_or_abort(
        &mut self,
        conn: ConnId,
        transform: impl Transform,
        leftover: Leftover,
    ) {
        if !self.set_transform(conn, transform, leftover) {
            self.abort(conn);
        }
    }
}

/// Input and flow control. On a stale id, each guard has no effect.
impl Cx {
    /// Whether the handler should go on with this connection's next message.
    ///
    /// It is `false` if the connection is paused, held, closing or transferred, or has too many
    /// offloaded results or reserved replies due. It is also `false` under backpressure from the
    /// connection's own output, or from that of a connection that it is [linked](Self::link) to.
    #[inline]
    pub fn ready(&self, conn: ConnId) -> bool {
        self.conns.get(conn).is_some_and(|conn| conn.is_ready())
    }

    /// Stops reading, which pushes back on the peer. Neither `on_data` nor `on_end` is called until
    /// the guard is dropped. Then any unconsumed input is offered again.
    pub fn pause(&mut self, conn: ConnId) -> Guard {
        self.conns.guard(&mut self.env, conn, Effect::Pause)
    }

    /// Stops offering input but keeps reading, up to the input limit, so that a hang-up is
    /// [reported](Handler::on_hangup) at once. Dropping the guard offers what has gathered.
    pub fn hold(&mut self, conn: ConnId) -> Guard {
        self.conns.guard(&mut self.env, conn, Effect::Hold)
    }

    /// Declares that input from `from` becomes output of `to`, so the loop stops reading `from`
    /// while the output of `to` is above its high watermark.
    ///
    /// By default, reading from an accepted connection stops while its own output is above the high
    /// watermark. A link from it replaces that rule; to keep both, also call `link(from, from)`. A
    /// link ends with its guard or with either connection.
    pub fn link(&mut self, from: ConnId, to: ConnId) -> Guard {
        self.conns.guard(&mut self.env, from, Effect::Link { to })
    }

    /// Ends a guard's effect now. Dropping the guard does so at the start of the next turn.
    pub fn release(&mut self, guard: Guard) {
        self.conns.release_guard(&mut self.env, guard);
    }

    /// Puts bytes back in front of the connection's unconsumed input, to be offered again. A
    /// handler that buffers input itself calls this before a transfer, a relay or a transform.
    pub fn unread(&mut self, conn: ConnId, bytes: &[u8]) {
        self.on_live(conn, |conns, env, slot| {
            conns.unread(env, slot, bytes);
            conns.keep_to_budget(env);
        });
    }

    /// Lets `read` consume the connection's unconsumed input outside `on_data`, paused or not.
    /// Returns `None` if there is none, or while `on_data` has it.
    pub fn with_input<T>(
        &mut self,
        conn: ConnId,
        read: impl FnOnce(&mut Cx, &mut Input<'_>) -> T,
    ) -> Option<T> {
        let lent = self.on_live(conn, Conns::lend_input)??;
        let mut input = Input::resume(lent.bytes(), lent.progress());
        self.conns.begin_reading(conn.slot);
        // The buffer is in the loop's count, so it has to come back after a panic too.
        let value =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(self, &mut input)));
        self.conns.end_reading();
        let left = input.finish();
        self.conns.return_input(&mut self.env, conn.slot, lent, left);
        Some(value.unwrap_or_else(|payload| std::panic::resume_unwind(payload)))
    }
}
