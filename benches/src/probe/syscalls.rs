//! Counts a process's system calls with `perf stat`. That slows it, so it gets a pass of its own.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Probe;
use crate::process::Process;

const EVENT: &str = "raw_syscalls:sys_enter";

pub struct SyscallProbe {
    perf: Process,
    control: ChildStdin,
    acks: BufReader<ChildStdout>,
}

impl SyscallProbe {
    /// Fails if `perf` is absent or may not use the tracepoint.
    pub fn check() -> Result<()> {
        let output = perf_stat().arg("true").output().context("cannot run perf")?;
        ensure!(output.status.success(), "perf may not count {EVENT} here");
        parse_count(&String::from_utf8_lossy(&output.stderr)).map(drop)
    }

    /// Attaches with the counter off. The window's edges switch it through perf's control pipe.
    pub fn attach(pid: Pid) -> Result<Self> {
        let mut perf = Process::spawn(
            perf_stat()
                .args(["--delay=-1", "--control=fd:0,1", "--pid", &pid.to_string()])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
        )?;
        let control = perf.child.stdin.take().expect("piped above");
        let acks = BufReader::new(perf.child.stdout.take().expect("piped above"));
        let mut probe = Self { perf, control, acks };
        // Waits until perf has started, so that the window does not have to.
        probe.command("disable\n")?;
        Ok(probe)
    }

    /// The system calls made in the window.
    pub fn finish(mut self) -> Result<u64> {
        kill(self.perf.pid(), Signal::SIGINT)?;
        let mut report = String::new();
        self.perf.child.stderr.take().expect("piped at the start").read_to_string(&mut report)?;
        parse_count(&report)
    }

    fn command(&mut self, line: &str) -> Result<()> {
        self.control.write_all(line.as_bytes()).context("perf ended early")?;
        ensure!(self.acks.skip_until(b'\n')? > 0, "perf ended early");
        Ok(())
    }
}

impl Probe for SyscallProbe {
    fn open(&mut self) -> Result<()> {
        self.command("enable\n")
    }

    fn close(&mut self) -> Result<()> {
        self.command("disable\n")
    }
}

fn perf_stat() -> Command {
    let mut command = Command::new("perf");
    command.args(["stat", "-x,", "--event", EVENT]);
    command
}

fn parse_count(report: &str) -> Result<u64> {
    let line = report.lines().find(|line| line.contains(EVENT));
    line.and_then(|line| line.split(',').next()?.parse().ok())
        .with_context(|| format!("perf gave no count: {}", report.trim()))
}
