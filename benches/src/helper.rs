//! The harness's own child processes, which it talks to in lines of JSON.
//!
//! A helper ends what it has started when its input closes, so nothing is left behind however the
//! harness ends.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// The harness's end.
pub struct Helper {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Helper {
    /// Runs one of the harness's hidden commands.
    pub fn start(command: &str) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .arg(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start a {command}"))?;
        let replies = BufReader::new(child.stdout.take().expect("piped above"));
        Ok(Self { child, replies })
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        send(self.child.stdin.as_mut().expect("piped at the start"), request)?;
        let reply: Option<Result<T, String>> = receive(&mut self.replies)?;
        reply.context("the helper process ended early")?.map_err(Error::msg)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // This closes the child's input, at which it ends its server and itself.
        let _ = self.child.wait();
    }
}

/// The first thing that a helper calls.
pub fn first_request<T: DeserializeOwned>() -> Result<T> {
    // Ctrl-C ends the harness, and that closes the input. Dying at once would leave things behind.
    // The signals are caught and not blocked, as `perf` would inherit the block and never stop.
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    next_request()?.context("only the harness runs this command")
}

/// Returns `None` when it is time to end.
pub fn next_request<T: DeserializeOwned>() -> Result<Option<T>> {
    receive(&mut io::stdin().lock())
}

pub fn reply<T: Serialize>(result: Result<T>) -> Result<()> {
    send(&mut io::stdout(), &result.map_err(|error| format!("{error:#}")))
}

fn send(pipe: &mut impl Write, message: &impl Serialize) -> Result<()> {
    Ok(pipe.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> Result<Option<T>> {
    pipe.lines().next().map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
}
