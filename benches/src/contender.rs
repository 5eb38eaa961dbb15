//! The table of servers.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// Whose server a contender is.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    Twinloop,
    Peer,
    Floor,
}

/// A server and its arguments. The harness adds `--listen`, and `--upstream` for a relay.
#[derive(Clone, Copy)]
pub struct Contender {
    pub name: &'static str,
    pub side: Side,
    /// The executable: an absolute path, or one from cargo's target directory.
    program: &'static str,
    /// Separated by spaces.
    args: &'static str,
}

impl Contender {
    /// Parses `NAME=PROGRAM ARGS`.
    pub fn extra(text: &str) -> Result<Self> {
        let text: &'static str = text.to_owned().leak();
        let (name, command) = text.split_once('=').context("give NAME=PROGRAM ARGS")?;
        let (program, args) = command.split_once(' ').unwrap_or((command, ""));
        let path = which::which(program).with_context(|| format!("cannot find `{program}`"))?;
        Ok(ours(name, std::path::absolute(path)?.display().to_string().leak(), args))
    }

    /// The executable, if it has been built.
    pub fn path(&self) -> Option<PathBuf> {
        let path = env::current_exe().ok()?.ancestors().nth(2)?.join(self.program);
        path.is_file().then_some(path)
    }

    pub fn args(&self) -> Vec<String> {
        self.args.split_whitespace().map(String::from).collect()
    }
}

const fn ours(name: &'static str, program: &'static str, args: &'static str) -> Contender {
    Contender { name, side: Side::Twinloop, program, args }
}

const fn peer(name: &'static str, program: &'static str, args: &'static str) -> Contender {
    Contender { name, side: Side::Peer, program, args }
}

const fn floor(name: &'static str, args: &'static str) -> Contender {
    Contender { name, side: Side::Floor, program: "peers/release/floor", args }
}

const TWINLOOP: &str = "release/twinloop";
const LINES: &str = "release/examples/lines";
const CHAT: &str = "release/examples/chat";
const TOKIO: &str = "peers/release/tokio-peer";

type C = Contender;

pub const NIO_ECHO: C = ours("nio", TWINLOOP, "echo --engine=nio");
pub const AIO_ECHO: C = ours("aio", TWINLOOP, "echo --engine=aio");
pub const NIO_BUSY: C = ours("nio-busy", TWINLOOP, "echo --engine=nio --busy-poll=200");
pub const AIO_BUSY: C = ours("aio-busy", TWINLOOP, "echo --engine=aio --busy-poll=200");
pub const TOKIO_ECHO: C = peer("tokio", TOKIO, "echo");
pub const TOKIO_ECHO_LARGE: C = peer("tokio", TOKIO, "echo --buffer=131072");
pub const TOKIO_LEAN: C = peer("tokio-lean", TOKIO, "echo-lean");
pub const FLOOR_ECHO: C = floor("floor", "echo");
pub const FLOOR_SPIN: C = floor("floor-spin", "echo --spin");

pub const NIO_LINES: C = ours("nio", LINES, "--engine=nio");
pub const AIO_LINES: C = ours("aio", LINES, "--engine=aio");
pub const TOKIO_SEND: C = peer("tokio-send", TOKIO, "lines-send");
pub const TOKIO_FORWARD: C = peer("tokio-forward", TOKIO, "lines-forward");
pub const TOKIO_BYTES: C = peer("tokio-bytes", TOKIO, "lines-bytes");

pub const NIO_CHAT: C = ours("nio", CHAT, "--engine=nio");
pub const AIO_CHAT: C = ours("aio", CHAT, "--engine=aio");
pub const TOKIO_BROADCAST: C = peer("tokio-broadcast", TOKIO, "chat --batch=none");
pub const TOKIO_BATCHED: C = peer("tokio-batched", TOKIO, "chat --batch=writes");
pub const TOKIO_CHUNKED: C = peer("tokio-chunked", TOKIO, "chat --batch=reads");
pub const FLOOR_FAN_OUT: C = floor("floor", "fan-out");

pub const NIO_PROXY: C = ours("nio", TWINLOOP, "proxy --engine=nio");
pub const AIO_PROXY: C = ours("aio", TWINLOOP, "proxy --engine=aio");
pub const TOKIO_RELAY: C = peer("tokio", TOKIO, "relay");
pub const FLOOR_SPLICE: C = floor("floor-splice", "relay --splice");
pub const FLOOR_COPY: C = floor("floor-copy", "relay");
