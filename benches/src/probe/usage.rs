//! A process's CPU time and resident memory.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;

use super::Probe;

/// What a server used in the measured window.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu: Duration,
    /// Growth of resident anonymous memory, in bytes.
    pub anonymous_growth: f64,
    /// All resident memory at the window's end, in bytes.
    pub resident: f64,
}

pub struct UsageProbe {
    pid: Pid,
    cpu_at_open: Duration,
    anonymous_at_open: f64,
    pub usage: Usage,
}

impl UsageProbe {
    pub fn new(pid: Pid) -> Self {
        Self { pid, cpu_at_open: Duration::ZERO, anonymous_at_open: 0.0, usage: Usage::default() }
    }

    /// The process's CPU clock covers every thread, io_uring's workers and ended ones too.
    fn cpu(&self) -> Result<Duration> {
        let time = ClockId::pid_cpu_clock_id(self.pid).and_then(ClockId::now);
        Ok(time
            .with_context(|| format!("cannot read the CPU clock of process {}", self.pid))?
            .into())
    }

    /// `smaps_rollup` walks the page tables; the counters in `status` are only approximate.
    fn memory(&self, field: &str) -> Result<f64> {
        let path = format!("/proc/{}/smaps_rollup", self.pid);
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let kib = text
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")?.trim().parse().ok());
        kib.map(|kib: f64| kib * 1024.0).with_context(|| format!("{path} has no {field} line"))
    }
}

impl Probe for UsageProbe {
    fn open(&mut self) -> Result<()> {
        self.anonymous_at_open = self.memory("Anonymous:")?;
        self.cpu_at_open = self.cpu()?;
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.usage = Usage {
            anonymous_growth: self.memory("Anonymous:")? - self.anonymous_at_open,
            resident: self.memory("Rss:")?,
            cpu: self.cpu()? - self.cpu_at_open,
        };
        Ok(())
    }
}
