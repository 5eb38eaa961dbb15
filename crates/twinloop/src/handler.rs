use std::any::Any;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::{fmt, io};

use crate::{Address, ConnId, Cx, Ending, Error, Input};

/// The callbacks of a set of connections. A handler lives on one loop, so it needs no locks.
///
/// No callback runs inside another: whatever a call on [`Cx`] causes arrives later. A panic in a
/// callback that names a connection aborts that connection alone; any other stops the loop.
#[allow(unused_variables)]
pub trait Handler: Any {
    /// Bytes have arrived. What you leave unconsumed comes back with the next bytes.
    ///
    /// Check [`Cx::ready`] between messages and return when it says no: the rest is offered again
    /// as soon as the connection is ready. The default, for a handler that expects no input,
    /// [rejects](Cx::reject) the connection.
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        cx.reject(conn, "the handler takes no input");
    }

    /// A connection was accepted, dialled, adopted or transferred to this handler.
    fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {}

    /// Comes in place of [`on_open`](Self::on_open) for a client of the listener that is bound to
    /// `listener`, and by default calls it.
    fn on_accept(&mut self, cx: &mut Cx, conn: ConnId, listener: &Address) {
        self.on_open(cx, conn);
    }

    /// The handshake of the connection's [transform](Cx::set_transform) is complete. None of its
    /// input comes before this.
    fn on_secured(&mut self, cx: &mut Cx, conn: ConnId) {}

    /// A dial ended without a connection. No other callback follows. By default it is logged.
    fn on_dial_failed(&mut self, cx: &mut Cx, conn: ConnId, error: Error) {
        tracing::warn!(%conn, %error, "dial failed");
    }

    /// The peer has finished sending; `rest` is what you left unconsumed. The connection can still
    /// be written to. By default it is [finished](Cx::finish).
    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, rest: &[u8]) {
        cx.finish(conn);
    }

    /// The peer finished sending while the connection was [held](Cx::hold), or before. Each
    /// spell of holding hears of it once.
    ///
    /// It may have gone, or may be waiting for replies. Close here to cancel a blocked request;
    /// otherwise the buffered input and [`on_end`](Self::on_end) follow when the hold ends.
    fn on_hangup(&mut self, cx: &mut Cx, conn: ConnId) {}

    /// The queued output, having passed the high watermark, has fallen to the low one.
    fn on_writable(&mut self, cx: &mut Cx, conn: ConnId) {}

    /// The socket has failed, so nothing more will be sent. Input that had arrived is still offered
    /// before [`on_close`](Self::on_close), which is why a pause or a link can put that off.
    fn on_write_failed(&mut self, cx: &mut Cx, conn: ConnId, error: &io::Error) {}

    /// The kernel has taken everything that was written.
    fn on_flushed(&mut self, cx: &mut Cx, conn: ConnId) {}

    /// The connection is over. This is its last callback, and the last time [`Cx::conn`] knows it.
    ///
    /// After a close it can come as late as the linger time; [`Cx::is_open`] says no at once.
    fn on_close(&mut self, cx: &mut Cx, conn: ConnId, ending: &Ending) {}

    /// The loop is about to send this turn's output and wait.
    ///
    /// Output leaves only after a call that began after it was written has returned `Ok`, so this
    /// is where a database syncs its log. An error stops the loop, and that output is never sent.
    fn before_sleep(&mut self, cx: &mut Cx) -> io::Result<()> {
        Ok(())
    }

    /// The wait is over, and events are about to be delivered.
    fn after_sleep(&mut self, cx: &mut Cx) {}

    /// The loop is stopping and its listeners are closed. It runs on until its connections have
    /// closed or the drain time is over. By default this handler's connections are
    /// [finished](Cx::finish), and its relays go on until they end or fall silent.
    fn on_shutdown(&mut self, cx: &mut Cx) {
        for conn in cx.connections() {
            cx.finish(conn);
        }
    }
}

/// A handler's place on its loop.
pub(crate) type HandlerId = u16;

/// The loop's own handler, for refused clients and signals.
pub(crate) const HOUSE: HandlerId = 0;

/// The first of the program's handlers.
pub(crate) const FIRST: HandlerId = 1;

#[derive(Default)]
pub(crate) struct House {
    #[cfg(feature = "signal")]
    pub signals: crate::signal::Signals,
}

impl Handler for House {
    fn on_data(&mut self, _cx: &mut Cx, _conn: ConnId, input: &mut Input) {
        #[cfg(feature = "signal")]
        self.signals.on_data(_cx, _conn, input.len());
        input.consume_all();
    }
}

/// Names a handler of type `H` on a loop, or its twin on any loop that was set up the same way.
pub struct Key<H> {
    pub(crate) id: HandlerId,
    handler: PhantomData<fn() -> H>,
}

impl<H> Key<H> {
    pub(crate) fn new(id: HandlerId) -> Self {
        Self { id, handler: PhantomData }
    }
}

impl<H> Clone for Key<H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Key<H> {}

impl<H> PartialEq for Key<H> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<H> Eq for Key<H> {}

impl<H> Hash for Key<H> {
    fn hash<S: Hasher>(&self, state: &mut S) {
        self.id.hash(state);
    }
}

impl<H> fmt::Debug for Key<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key<{}>({})", std::any::type_name::<H>(), self.id)
    }
}

/// Code that runs later with a handler.
pub(crate) type Job = Box<dyn FnOnce(&mut dyn Handler, &mut Cx)>;

pub(crate) fn job<H: Handler>(run: impl FnOnce(&mut H, &mut Cx) + 'static) -> Job {
    Box::new(move |handler, cx| run(downcast(handler), cx))
}

pub(crate) fn downcast<H: Handler>(handler: &mut dyn Handler) -> &mut H {
    (handler as &mut dyn Any).downcast_mut().expect("keys are checked before use")
}
