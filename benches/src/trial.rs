//! One contender's server and connections, kept alive from one slice to the next.
//!
//! Each trial is a process of its own, since one process has too few descriptors for every
//! contender's connections.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::helper::{self, Helper, reply};
use crate::host::{self, Cores};
use crate::launch::Launch;
use crate::load::{Generator, Load, Loopback, Timing};
use crate::probe::{Paused, SyscallProbe, UsageProbe};
use crate::process::Process;
use crate::sample::Sample;

#[derive(Deserialize, Serialize)]
pub struct Setup {
    pub load: Load,
    pub loops: usize,
    pub launch: Launch,
    pub cores: Cores,
    /// The server behind a MySQL proxy.
    pub database: Option<Loopback>,
}

#[derive(Deserialize, Serialize)]
enum Request {
    Measure(Timing),
    CountSyscalls(Timing),
}

/// The harness's end. The server is stopped between calls, so it takes no time from the others.
pub struct Trial(Helper);

impl Trial {
    pub fn start(setup: &Setup) -> Result<Self> {
        let mut helper = Helper::start("trial")?;
        helper.ask(setup).map(|()| Self(helper))
    }

    pub fn measure(&mut self, timing: Timing) -> Result<Sample> {
        self.0.ask(&Request::Measure(timing))
    }

    pub fn syscalls_per_op(&mut self, timing: Timing) -> Result<f64> {
        self.0.ask(&Request::CountSyscalls(timing))
    }
}

/// The trial's end: answers requests until its input closes.
pub fn serve() -> Result<()> {
    let mut bench = match Bench::start(helper::first_request()?) {
        Ok(bench) => reply(Ok(())).map(|()| bench)?,
        Err(error) => return reply::<()>(Err(error)),
    };
    while let Some(request) = helper::next_request()? {
        match request {
            Request::Measure(timing) => reply(bench.measure(timing)),
            Request::CountSyscalls(timing) => reply(bench.syscalls_per_op(timing)),
        }?;
    }
    Ok(())
}

struct Bench {
    load: Load,
    // Dropped first, so that its resets leave no port in TIME_WAIT.
    generator: Generator,
    server: Process,
    _files: TempDir,
}

impl Bench {
    fn start(Setup { load, loops, launch, cores, database }: Setup) -> Result<Self> {
        host::reserve_descriptors(&load)?;
        let files = TempDir::new().context("cannot make a temporary directory")?;
        let (server, target) =
            cores.on_server_cores(loops, || launch.start(&load, database, files.path()))?;
        let generator = load.open(target)?;
        server.pause()?;
        Ok(Self { load, generator, server, _files: files })
    }

    fn measure(&mut self, timing: Timing) -> Result<Sample> {
        let mut probe = UsageProbe::new(self.server.pid());
        self.server.resume()?;
        let tally = self.generator.run(timing, &mut Paused(&self.server, &mut probe))?;
        Ok(Sample::new(&self.load, &tally, probe.usage))
    }

    fn syscalls_per_op(&mut self, timing: Timing) -> Result<f64> {
        let mut probe = SyscallProbe::attach(self.server.pid())?;
        self.server.resume()?;
        let tally = self.generator.run(timing, &mut Paused(&self.server, &mut probe))?;
        Ok(probe.finish()? as f64 / self.load.ops(tally.messages))
    }
}
