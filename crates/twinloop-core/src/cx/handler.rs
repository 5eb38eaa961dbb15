//! What a program implements.

use std::any::Any;
use std::io;

use twinloop_engine::Address;

use super::Cx;
use crate::conn::{Ending, Input};
use crate::error::Error;
use crate::id::ConnId;

/// The callbacks of a set of connections. A handler lives on one loop, so it needs no locks.
///
/// No callback runs inside another: whatever a call on [`Cx`] causes arrives later. A panic in a
/// callback that names a connection aborts that connection alone, unless
/// [`on_panic`](crate::Builder::on_panic) says otherwise. A panic in any other callback stops the
/// loop.
pub trait Handler: Any {
    /// The handler that this one wraps, if any. It must be the same one at every call.
    ///
    /// Each callback that a wrapper does not implement goes to the wrapped handler, in place of its
    /// default. That handler's timers, jobs and keys work as if it were alone.
    ///
    /// ```
    /// use twinloop::{Address, ConnId, Cx, Handler};
    ///
    /// struct Logged<H>(H);
    ///
    /// impl<H: Handler> Handler for Logged<H> {
    ///     fn wrapped(&mut self) -> Option<&mut dyn Handler> {
    ///         Some(&mut self.0)
    ///     }
    ///
    ///     // A wrapper hears of clients here, and of other connections in `on_open`.
    ///     fn on_accept(&mut self, cx: &mut Cx, conn: ConnId, listener: &Address) {
    ///         println!("{conn} came in on {listener}");
    ///         self.0.on_accept(cx, conn, listener);
    ///     }
    /// }
    /// ```
    fn wrapped(&mut self) -> Option<&mut dyn Handler> {
        None
    }

    /// Bytes have arrived. What you leave unconsumed comes back with the next bytes.
    ///
    /// Check [`Cx::ready`] between messages and return when it says no: the rest is offered again
    /// as soon as the connection is ready. The default, for a handler that expects no input,
    /// [rejects](Cx::reject) the connection.
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        match self.wrapped() {
            Some(inner) => inner.on_data(cx, conn, input),
            None => cx.reject(conn, "the handler takes no input"),
        }
    }

    /// A connection was accepted, dialled, adopted, attached or transferred to this handler.
    fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
        if let Some(inner) = self.wrapped() {
            inner.on_open(cx, conn);
        }
    }

    /// Called in place of [`on_open`](Self::on_open) for an accepted client. `listener` is the
    /// bound address of the listener that accepted it. By default it calls `on_open`, except in a
    /// [wrapper](Self::wrapped).
    fn on_accept(&mut self, cx: &mut Cx, conn: ConnId, listener: &Address) {
        match self.wrapped() {
            Some(inner) => inner.on_accept(cx, conn, listener),
            None => self.on_open(cx, conn),
        }
    }

    /// The handshake of the connection's [transform](Cx::set_transform) is complete. No decoded
    /// input is offered before this call.
    fn on_secured(&mut self, cx: &mut Cx, conn: ConnId) {
        if let Some(inner) = self.wrapped() {
            inner.on_secured(cx, conn);
        }
    }

    /// A dial ended without a connection. No other callback follows. By default it is logged.
    fn on_dial_failed(&mut self, cx: &mut Cx, conn: ConnId, error: Error) {
        match self.wrapped() {
            Some(inner) => inner.on_dial_failed(cx, conn, error),
            None if cx.may_warn() => tracing::warn!(%conn, %error, "dial failed"),
            None => {}
        }
    }

    /// The peer has finished sending; `rest` is what you left unconsumed. The connection can still
    /// be written to. By default it is [finished](Cx::finish).
    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, rest: &[u8]) {
        match self.wrapped() {
            Some(inner) => inner.on_end(cx, conn, rest),
            None => cx.finish(conn),
        }
    }

    /// The connection is [held](Cx::hold), and its peer has finished sending, during the hold or
    /// before it. It is called at most once for each hold, or for several that overlap.
    ///
    /// The peer may have gone, or may be waiting for replies. Close here to cancel a blocked request;
    /// otherwise the buffered input and [`on_end`](Self::on_end) follow when the hold ends.
    fn on_hangup(&mut self, cx: &mut Cx, conn: ConnId) {
        if let Some(inner) = self.wrapped() {
            inner.on_hangup(cx, conn);
        }
    }

    /// The queued output, having passed the high watermark, has fallen to the low one. It is also
    /// called when a connection stops having too many [reserved](Cx::reserve) replies due.
    fn on_writable(&mut self, cx: &mut Cx, conn: ConnId) {
        if let Some(inner) = self.wrapped() {
            inner.on_writable(cx, conn);
        }
    }

    /// The socket has failed, so nothing more will be sent. Input that had arrived is still offered
    /// before [`on_close`](Self::on_close), so a pause or a link can delay `on_close`.
    fn on_write_failed(&mut self, cx: &mut Cx, conn: ConnId, error: &io::Error) {
        if let Some(inner) = self.wrapped() {
            inner.on_write_failed(cx, conn, error);
        }
    }

    /// The kernel has taken everything that was written.
    fn on_flushed(&mut self, cx: &mut Cx, conn: ConnId) {
        if let Some(inner) = self.wrapped() {
            inner.on_flushed(cx, conn);
        }
    }

    /// The connection is over. This is its last callback, and the last time [`Cx::conn`] knows it.
    ///
    /// After [`Cx::close`], it comes only once the output has been sent and the peer has closed
    /// too, or an error or a timeout has ended the wait. [`Cx::is_open`] returns `false` from the
    /// moment of the close.
    fn on_close(&mut self, cx: &mut Cx, conn: ConnId, ending: &Ending) {
        if let Some(inner) = self.wrapped() {
            inner.on_close(cx, conn, ending);
        }
    }

    /// The loop is about to send this turn's output and wait.
    ///
    /// Output leaves only after a call that began after it was written has returned `Ok`, so this
    /// is where a database syncs its log. An error stops the loop, and that output is never sent.
    fn before_sleep(&mut self, cx: &mut Cx) -> io::Result<()> {
        self.wrapped().map_or(Ok(()), |inner| inner.before_sleep(cx))
    }

    /// The wait is over, and events are about to be delivered.
    fn after_sleep(&mut self, cx: &mut Cx) {
        if let Some(inner) = self.wrapped() {
            inner.after_sleep(cx);
        }
    }

    /// The loop is stopping and its listeners are closed. It runs on until its connections have
    /// closed or the drain time is over, and then resets the rest. By default this handler's
    /// connections are [wound down](Cx::wind_down), and its relays go on until they end.
    fn on_shutdown(&mut self, cx: &mut Cx) {
        match self.wrapped() {
            Some(inner) => inner.on_shutdown(cx),
            None => cx.wind_down(),
        }
    }
}
