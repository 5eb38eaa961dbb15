//! Seeing where a loop's time goes.

use std::io;
use std::time::Duration;

use super::Loop;

/// Seeing inside. Both are off by default, and do nothing in a simulation.
impl Loop {
    /// Logs a warning when a turn of this loop has run for `threshold`. It names the handler, the
    /// callback and the connection that the loop is busy with, and does not wait for them to return.
    ///
    /// A thread looks four times in each `threshold` while the loop is busy, and sleeps while it is
    /// idle. A turn shorter than 1.5 times `threshold` may go unreported.
    ///
    /// # Errors
    ///
    /// If that thread cannot start.
    pub fn warn_of_stalls(&mut self, threshold: Duration) -> io::Result<()> {
        match self.engine_name() {
            "sim" => Ok(()),
            _ => self.cx.watchdog.start(threshold, self.cx.loop_index()),
        }
    }

    /// Fills the histograms in this loop's [`stats`](Self::stats) from now on.
    pub fn measure_times(&mut self) {
        self.cx.env.measures_times = self.engine_name() != "sim";
    }
}
