//! Watching a server from outside while the generator measures.

mod syscalls;
mod usage;

use anyhow::Result;

use crate::process::Process;
pub use syscalls::SyscallProbe;
pub use usage::{Usage, UsageProbe};

/// Told when the measured window opens and closes.
pub trait Probe {
    fn open(&mut self) -> Result<()>;
    fn close(&mut self) -> Result<()>;
}

/// Stops the server at the window's edges. The CPU clock of a running process lags by up to a
/// scheduler tick, which is a large part of a short window.
pub struct Paused<'a>(pub &'a Process, pub &'a mut dyn Probe);

impl Probe for Paused<'_> {
    fn open(&mut self) -> Result<()> {
        self.0.pause()?;
        self.1.open()?;
        self.0.resume()
    }

    fn close(&mut self) -> Result<()> {
        self.0.pause()?;
        self.1.close()
    }
}

/// For a server whose process is unknown.
pub struct Unobserved;

impl Probe for Unobserved {
    fn open(&mut self) -> Result<()> {
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
