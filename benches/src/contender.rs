//! The table of servers.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// A server and its arguments. The harness adds `--listen`, and `--upstream` for a relay.
pub struct Contender {
    pub name: &'static str,
    /// The executable, relative to cargo's target directory.
    program: &'static str,
    pub args: &'static [&'static str],
}

impl Contender {
    const fn new(name: &'static str, program: &'static str, args: &'static [&'static str]) -> Self {
        Self { name, program, args }
    }

    /// Where the executable is, if it has been built.
    pub fn path(&self) -> Result<PathBuf> {
        let harness = env::current_exe()?;
        let target =
            harness.ancestors().nth(2).context("the harness is not in a target directory")?;
        Ok(target.join(self.program))
    }
}

const TWINLOOP: &str = "release/twinloop";
const LINES: &str = "release/examples/lines";
const CHAT: &str = "release/examples/chat";
const TOKIO: &str = "peers/release/tokio-peer";
const FLOOR: &str = "peers/release/floor";

type C = Contender;

pub const NIO_ECHO: C = C::new("nio", TWINLOOP, &["echo", "--engine=nio"]);
pub const AIO_ECHO: C = C::new("aio", TWINLOOP, &["echo", "--engine=aio"]);
pub const NIO_BUSY: C = C::new("nio-busy", TWINLOOP, &["echo", "--engine=nio", "--busy-poll=200"]);
pub const AIO_BUSY: C = C::new("aio-busy", TWINLOOP, &["echo", "--engine=aio", "--busy-poll=200"]);
pub const TOKIO_ECHO: C = C::new("tokio", TOKIO, &["echo"]);
pub const TOKIO_ECHO_LARGE: C = C::new("tokio", TOKIO, &["echo", "--buffer=131072"]);
pub const TOKIO_LEAN: C = C::new("tokio-lean", TOKIO, &["echo-lean"]);
pub const FLOOR_ECHO: C = C::new("floor", FLOOR, &["echo"]);
pub const FLOOR_SPIN: C = C::new("floor-spin", FLOOR, &["echo", "--spin"]);

pub const NIO_LINES: C = C::new("nio", LINES, &["--engine=nio"]);
pub const AIO_LINES: C = C::new("aio", LINES, &["--engine=aio"]);
pub const TOKIO_SEND: C = C::new("tokio-send", TOKIO, &["lines-send"]);
pub const TOKIO_FORWARD: C = C::new("tokio-forward", TOKIO, &["lines-forward"]);
pub const TOKIO_BYTES: C = C::new("tokio-bytes", TOKIO, &["lines-bytes"]);

pub const NIO_CHAT: C = C::new("nio", CHAT, &["--engine=nio"]);
pub const AIO_CHAT: C = C::new("aio", CHAT, &["--engine=aio"]);
pub const TOKIO_BROADCAST: C = C::new("tokio-broadcast", TOKIO, &["chat", "--batch=none"]);
pub const TOKIO_BATCHED: C = C::new("tokio-batched", TOKIO, &["chat", "--batch=writes"]);
pub const TOKIO_CHUNKED: C = C::new("tokio-chunked", TOKIO, &["chat", "--batch=reads"]);
pub const FLOOR_FAN_OUT: C = C::new("floor", FLOOR, &["fan-out"]);

pub const NIO_PROXY: C = C::new("nio", TWINLOOP, &["proxy", "--engine=nio"]);
pub const AIO_PROXY: C = C::new("aio", TWINLOOP, &["proxy", "--engine=aio"]);
pub const TOKIO_RELAY: C = C::new("tokio", TOKIO, &["relay"]);
pub const FLOOR_SPLICE: C = C::new("floor-splice", FLOOR, &["relay", "--splice"]);
pub const FLOOR_COPY: C = C::new("floor-copy", FLOOR, &["relay"]);
