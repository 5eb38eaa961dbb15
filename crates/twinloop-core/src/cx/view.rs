//! Inspecting and adjusting one connection.

use std::io;
use std::rc::Rc;

use twinloop_engine::{Address, SocketOptions};

use super::Cx;
use crate::conn::{Conn, ConnInfo, Transform};
use crate::id::ConnId;
use crate::limits::Limits;

/// Inspects and adjusts one connection. Get it from [`Cx::conn`].
#[derive(Debug)]
pub struct ConnView<'a> {
    cx: &'a mut Cx,
    id: ConnId,
}

impl<'a> ConnView<'a> {
    pub(super) fn new(cx: &'a mut Cx, id: ConnId) -> Self {
        Self { cx, id }
    }

    fn conn(&self) -> &Conn {
        &self.cx.conns[self.id.slot]
    }

    /// The other end's address; `None` until a dial has connected.
    pub fn peer_addr(&self) -> Option<Address> {
        self.conn().peer()
    }

    /// This end's address. It fails while dialling and once the socket is closed.
    pub fn local_addr(&self) -> io::Result<Address> {
        self.cx.conns.local_addr(&self.cx.env, self.id.slot)
    }

    /// Replaces the addresses that this view and listings give, with those that a proxy in between
    /// has reported. The socket is unchanged. It does nothing while dialling.
    pub fn set_addresses(&mut self, peer: Address, local: Address) {
        if let Some(via) = self.peer_addr() {
            tracing::debug!(conn = %self.id, %peer, %via, "proxied");
            let report = |conn: &mut Conn| conn.report_addresses(peer, local);
            self.cx.conns.update(&mut self.cx.env, self.id.slot, report);
        }
    }

    /// Whether [`Cx::connections`] includes it, as it does by default. A
    /// [wrapper](crate::Handler::wrapped) turns this off until the wrapped handler has heard of it.
    pub fn set_listed(&mut self, listed: bool) {
        self.cx.conns.update(&mut self.cx.env, self.id.slot, |conn| conn.set_listed(listed));
    }

    /// Bytes written and not yet handed to the kernel.
    pub fn queued(&self) -> usize {
        self.conn().unsent()
    }

    /// Bytes read and not yet consumed, apart from any that `on_data` has now.
    pub fn unconsumed(&self) -> usize {
        self.conn().kept_len()
    }

    /// Whether another handler could use it now: it is open both ways and [writable](Cx::writable),
    /// no guard stops its input, and no input is unconsumed or in the hands of a callback.
    #[inline]
    pub fn is_at_rest(&self) -> bool {
        self.cx.conns.is_at_rest(self.id.slot)
    }

    /// Whether it has [`max_reserved`](Limits::max_reserved) replies due. That lasts until half of them
    /// are completed, and [`on_writable`](crate::Handler::on_writable) follows.
    pub fn has_too_many_replies_due(&self) -> bool {
        self.conn().has_too_many_reservations()
    }

    /// Whether it has a transform, such as TLS.
    pub fn has_transform(&self) -> bool {
        self.conn().has_transform()
    }

    /// Its transform, if that is a `T`.
    pub fn transform<T: Transform>(&self) -> Option<&T> {
        self.conn().transform()?.downcast_ref()
    }

    /// Everything that is known of it.
    pub fn info(&mut self) -> ConnInfo {
        self.cx.conns.info(&mut self.cx.env, self.id.slot, self.cx.index)
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        self.conn().limits()
    }

    /// Replaces all the limits. Many connections can share one `Rc<Limits>`.
    pub fn set_limits(&mut self, limits: impl Into<Rc<Limits>>) {
        self.cx.conns.update(&mut self.cx.env, self.id.slot, |conn| conn.set_limits(limits.into()));
    }

    /// Changes some limits and keeps the rest, as in `adjust_limits(|limits| limits.max_input(1024))`.
    pub fn adjust_limits(&mut self, change: impl FnOnce(Limits) -> Limits) {
        self.set_limits(change(self.limits().clone()));
    }

    /// Says how much memory the program now holds for this connection, such as an open transaction.
    /// It counts towards [`max_buffered`](crate::Builder::max_buffered) until the connection ends, so
    /// this call can reset the connection.
    pub fn set_held(&mut self, bytes: usize) {
        self.cx.conns.set_held(&mut self.cx.env, self.id.slot, bytes);
    }

    /// If `keep` is set, input that is unconsumed when the connection closes or fails is passed to
    /// `on_close` in [`Ending::unconsumed`](crate::Ending::unconsumed), instead of being discarded.
    /// This is off by default, and a transfer turns it off.
    pub fn keep_input_for_close(&mut self, keep: bool) {
        self.cx
            .conns
            .update(&mut self.cx.env, self.id.slot, |conn| conn.keep_input_for_close(keep));
    }

    /// The socket, for any option. Do not read or write it, or make it blocking. There is none in a
    /// simulation, while dialling and once it is closed.
    pub fn socket(&self) -> Option<socket2::SockRef<'_>> {
        self.cx.env.engine.os_socket(self.id.slot)
    }

    /// Changes the socket's options. It fails while dialling and once the socket is closed.
    pub fn set_options(&mut self, options: &SocketOptions) -> io::Result<()> {
        self.cx.env.engine.configure(self.id.slot, options)
    }
}
