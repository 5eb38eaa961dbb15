//! What a handler implements to take part in upgrades.

use std::io;
use std::sync::mpsc;

use crate::{ConnId, Cx, Handler};

/// A handler whose connections can cross to a new process; see [`Upgrade::join`](super::Upgrade::join).
///
/// A connection crosses as it would [move to another loop](Cx::detach). Each side of a relay is
/// saved and restored, and the relay goes on.
pub trait Upgradable: Handler {
    /// Whether the connection is to cross. If not, this process serves it until it ends. One with a
    /// transform, such as TLS, never crosses.
    fn may_cross(&mut self, _cx: &mut Cx, _conn: ConnId) -> bool {
        true
    }

    /// Returns the handler's own state for a connection that has just been detached. `on_close`
    /// follows.
    fn save(&mut self, cx: &mut Cx, conn: ConnId) -> Vec<u8>;

    /// Restores the state that [`save`](Self::save) returned. It is called after the connection's
    /// `on_open` and before any input. This also happens in the old process, if the upgrade fails
    /// while the connection is on its way.
    fn restore(&mut self, cx: &mut Cx, conn: ConnId, saved: &[u8]);

    /// Takes what only one process can have, such as a locked log. It is called before this process
    /// serves any client, and again if an upgrade fails after [`release`](Self::release).
    ///
    /// During an upgrade, it is retried if it fails with `ResourceBusy` or `WouldBlock`, as it will
    /// while the other process has the lock. The new process retries for half of the
    /// [timeout](super::Upgrade::timeout). Any other error in the new process fails the upgrade. An
    /// error at the first start, or in the old process, fails the loop.
    fn acquire(&mut self, _cx: &mut Cx) -> io::Result<()> {
        Ok(())
    }

    /// Gives up what [`acquire`](Self::acquire) took. It is called in the old process once the new
    /// one is ready. Drop `released` when the resource is free. Connections cross only after that,
    /// so meanwhile [hold](Cx::hold) those that need the resource.
    fn release(&mut self, _cx: &mut Cx, released: Released) {
        drop(released);
    }
}

/// Keeps the new process from [acquiring](Upgradable::acquire) until it is dropped.
#[derive(Debug)]
pub struct Released {
    pub(super) _waiter: mpsc::Sender<()>,
}

/// A task's state cannot be saved, so only the listeners pass, and its streams are served until they end.
#[cfg(feature = "task")]
impl Upgradable for crate::task::Tasks {
    fn may_cross(&mut self, _: &mut Cx, _: ConnId) -> bool {
        false
    }

    fn save(&mut self, _: &mut Cx, _: ConnId) -> Vec<u8> {
        Vec::new()
    }

    fn restore(&mut self, _: &mut Cx, _: ConnId, _: &[u8]) {}
}
