//! Pinning threads to cores.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The cores that a thread was allowed before any pinning.
#[derive(Clone, Copy)]
pub(crate) struct Cores(CpuSet);

impl Cores {
    pub fn of_this_thread() -> io::Result<Self> {
        Ok(Self(sched_getaffinity(None)?))
    }

    /// Keeps this thread on one of the cores, counting round from the first, until the result is
    /// dropped.
    pub fn pin(self, index: usize) -> io::Result<Pinned> {
        let mut one = CpuSet::new();
        let allowed = (0..CpuSet::MAX_CPU).filter(|&core| self.0.is_set(core));
        allowed.cycle().skip(index).take(1).for_each(|core| one.set(core));
        sched_setaffinity(None, &one)?;
        Ok(Pinned(self))
    }

    /// Lets this thread use all the cores again.
    pub fn restore(self) {
        if let Err(error) = sched_setaffinity(None, &self.0) {
            tracing::warn!(%error, "cannot unpin the thread");
        }
    }
}

pub(crate) struct Pinned(Cores);

impl Drop for Pinned {
    fn drop(&mut self) {
        self.0.restore();
    }
}
