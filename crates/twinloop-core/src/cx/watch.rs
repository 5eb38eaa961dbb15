//! `Cx`: descriptors that are not connections.

use std::io;
use std::rc::Rc;

use twinloop_engine::sys::{self, AsDescriptor};
use twinloop_engine::{Socket, VirtualUdp};

use super::{Cx, Handler, Stage};
use crate::error::Error;
use crate::watch::{Ticket, Trigger};

/// A descriptor that the loop watches; see [`Cx::watch`]. Dropping it ends that.
#[derive(Debug)]
#[must_use = "dropping a watch ends it"]
pub struct FdWatch(pub(super) Rc<Ticket>);

impl FdWatch {
    /// Asks for one call when `trigger` holds, as it may already.
    pub fn arm(&self, cx: &mut Cx, trigger: Trigger) {
        cx.watches.arm(&mut cx.env, &self.0, trigger);
    }

    /// Like `arm` with [`Trigger::Readable`], after a read in this same callback has failed with
    /// `WouldBlock`. It saves the system call that asks whether input is there already. A short read
    /// is not enough: more input, or its end, could be left and never be reported.
    pub fn arm_drained(&self, cx: &mut Cx) {
        cx.watches.arm_drained(&mut cx.env, &self.0);
    }
}

impl Cx {
    /// Watches a descriptor such as a pipe, an eventfd or another library's socket, and calls `run`
    /// with the current handler once for each time that the watch is [armed](FdWatch::arm).
    ///
    /// The loop holds a duplicate of the descriptor, which it never changes, and keeps running while
    /// it does, unless it is stopped. A regular file is always ready, and is refused.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn watch<H: Handler>(
        &mut self,
        descriptor: impl AsDescriptor,
        run: impl FnMut(&mut H, &mut Cx, Trigger) + 'static,
    ) -> io::Result<FdWatch> {
        self.watch_duplicate(sys::duplicate_for_watching(descriptor)?, run)
    }

    /// A UDP socket of the engine's own, not yet bound. Only a simulated engine has them.
    pub fn virtual_udp(&mut self) -> Option<Box<dyn VirtualUdp>> {
        self.env.engine.virtual_udp()
    }

    /// Like [`watch`](Self::watch), for a socket from [`virtual_udp`](Self::virtual_udp).
    #[track_caller]
    pub fn watch_virtual<H: Handler>(
        &mut self,
        socket: &dyn VirtualUdp,
        run: impl FnMut(&mut H, &mut Cx, Trigger) + 'static,
    ) -> io::Result<FdWatch> {
        self.watch_duplicate(socket.for_watching(), run)
    }

    #[track_caller]
    fn watch_duplicate<H: Handler>(
        &mut self,
        duplicate: Socket,
        run: impl FnMut(&mut H, &mut Cx, Trigger) + 'static,
    ) -> io::Result<FdWatch> {
        let callback = self.repeated(run);
        if self.stage == Stage::Over {
            return Err(Error::Stopped.into());
        }
        self.watches.add(&mut self.env, duplicate, callback).map(FdWatch)
    }
}
