//! Floors: bare system-call loops that show what the kernel alone costs.
//!
//! They are not servers. Writes block, so one client that stops reading stops them all.

mod pipe;
mod reactor;

use std::io::{Read, Result, Write};
use std::net::{SocketAddr, TcpStream};

use reactor::Reactor;

const BUFFER_BYTES: usize = 256 * 1024;

#[derive(clap::Subcommand)]
enum Service {
    /// Write back whatever is read.
    Echo {
        /// Never sleep.
        #[arg(long)]
        spin: bool,
    },
    /// Write whatever is read to every other client.
    FanOut,
    /// Relay each connection to an upstream server.
    Relay {
        #[arg(long)]
        upstream: SocketAddr,
        /// Move bytes through a pipe instead of copying them.
        #[arg(long)]
        splice: bool,
    },
}

fn main() -> anyhow::Result<()> {
    let (service, listener) = twinloop_peers::start("epoll")?;
    let reactor = Reactor::new(listener, matches!(service, Service::Echo { spin: true }))?;
    let mut buffer = vec![0; BUFFER_BYTES];
    match service {
        Service::Echo { .. } => {
            reactor.run(None, |from, _| copy(&from.stream, [&from.stream], &mut buffer))
        }
        Service::FanOut => reactor.run(None, |from, all| {
            let others = all.iter().filter(|other| other.key() != from.key());
            copy(&from.stream, others.map(|other| &other.stream), &mut buffer)
        }),
        Service::Relay { upstream, splice: false } => reactor
            .run(Some(upstream), |from, all| copy(&from.stream, [all.partner(from)], &mut buffer)),
        Service::Relay { upstream, splice: true } => {
            let mut pipe = pipe::Pipe::new()?;
            reactor.run(Some(upstream), |from, all| pipe.splice(&from.stream, all.partner(from)))
        }
    }
}

/// One read, and one write to each target. Returns the bytes read.
fn copy<'a>(
    mut from: &TcpStream,
    targets: impl IntoIterator<Item = &'a TcpStream>,
    buffer: &mut [u8],
) -> Result<usize> {
    let len = from.read(buffer)?;
    for mut target in targets {
        // A dead target is removed when its own event arrives.
        let _ = target.write_all(&buffer[..len]);
    }
    Ok(len)
}
