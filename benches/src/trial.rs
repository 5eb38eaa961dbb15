//! One contender's server and connections, kept alive from one slice to the next.
//!
//! Each trial is a process of its own, since one process has too few descriptors for every
//! contender's connections. The harness talks to it in lines of JSON.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::host::{self, Cores};
use crate::launch::Launch;
use crate::load::{Generator, Load, Timing};
use crate::probe::{Paused, SyscallProbe, UsageProbe};
use crate::process::Process;
use crate::sample::Sample;

#[derive(Deserialize, Serialize)]
pub struct Setup {
    pub load: Load,
    pub loops: usize,
    pub launch: Launch,
    pub cores: Cores,
}

#[derive(Deserialize, Serialize)]
enum Request {
    Measure(Timing),
    CountSyscalls(Timing),
}

/// The harness's end. The server is stopped between calls, so it takes no time from the others.
pub struct Trial {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Trial {
    pub fn start(setup: &Setup) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .arg("trial")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a generator")?;
        let replies = BufReader::new(child.stdout.take().expect("piped above"));
        let mut trial = Self { child, replies };
        trial.ask(setup).map(|()| trial)
    }

    pub fn measure(&mut self, timing: Timing) -> Result<Sample> {
        self.ask(&Request::Measure(timing))
    }

    pub fn syscalls_per_op(&mut self, timing: Timing) -> Result<f64> {
        self.ask(&Request::CountSyscalls(timing))
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        send(self.child.stdin.as_mut().expect("piped at the start"), request)?;
        let reply: Option<Result<T, String>> = receive(&mut self.replies)?;
        reply.context("the generator ended early")?.map_err(Error::msg)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        // This closes the child's input, at which it ends its server and itself.
        let _ = self.child.wait();
    }
}

/// The trial's end: answers requests until its input closes.
pub fn serve() -> Result<()> {
    // Ctrl-C ends the harness, and that closes the input. Dying at once would leave things behind.
    // The signals are caught and not blocked, as `perf` would inherit the block and never stop.
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    let mut requests = io::stdin().lock();
    let setup = receive(&mut requests)?.context("only the harness runs this command")?;
    let mut bench = match Bench::start(setup) {
        Ok(bench) => reply(Ok(())).map(|()| bench)?,
        Err(error) => return reply::<()>(Err(error)),
    };
    while let Some(request) = receive(&mut requests)? {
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
    fn start(Setup { load, loops, launch, cores }: Setup) -> Result<Self> {
        host::reserve_descriptors(&load)?;
        let files = TempDir::new().context("cannot make a temporary directory")?;
        let (server, target) =
            cores.on_server_cores(loops, || launch.start(&load, files.path()))?;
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

fn reply<T: Serialize>(result: Result<T>) -> Result<()> {
    send(&mut io::stdout(), &result.map_err(|error| format!("{error:#}")))
}

fn send(pipe: &mut impl Write, message: &impl Serialize) -> Result<()> {
    Ok(pipe.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> Result<Option<T>> {
    pipe.lines().next().map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
}
