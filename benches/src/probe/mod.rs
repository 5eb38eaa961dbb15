//! Watching a server from outside while the generator measures.

mod syscalls;
mod usage;

use anyhow::Result;

pub use syscalls::SyscallProbe;
pub use usage::{Usage, UsageProbe};

/// Told when the measured window opens and closes.
pub trait Probe {
    fn open(&mut self) -> Result<()>;
    fn close(&mut self) -> Result<()>;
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
