//! Stopping on the system's request.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io;

pub(crate) use self::system::Signals;
use crate::handler::{HOUSE, House};
use crate::{Builder, Key, Loop};

impl Builder {
    /// Makes SIGINT and SIGTERM, or Ctrl-C on Windows, stop the loops with a drain, and a second
    /// signal stop them at once. Off by default.
    ///
    /// The signals' default action, ending the process, does not come back afterwards.
    pub fn stop_on_signals(mut self, stop: bool) -> Self {
        self.stop_on_signals = stop;
        self
    }

    /// Every loop listens for itself, as any of them may be the last one running.
    pub(crate) fn watch_signals(&self, lp: &mut Loop) -> io::Result<()> {
        if !self.stop_on_signals {
            return Ok(());
        }
        let house = Key::<House>::new(HOUSE);
        lp.with(house, |house, cx| house.signals.register(cx))
    }
}
