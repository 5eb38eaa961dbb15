//! Short connections through a proxy, one at a time, each with a PROXY header that must be passed on.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::meter::Meter;
use super::pattern::Pattern;
use super::target::CONNECT_TIMEOUT;
use super::{Driver, Load, Loopback, Target, Upstream};

/// These are not the connection's own addresses, so a proxy can only have them from the header.
const HEADER: &[u8] = b"PROXY TCP4 127.0.0.2 127.0.0.3 40000 443\r\n";

pub struct Proxied {
    server: Loopback,
    upstream: Upstream,
    /// The header and one message.
    request: Vec<u8>,
}

impl Proxied {
    pub fn new(load: &Load, target: Target) -> Result<Self> {
        Ok(Self {
            server: target.server,
            upstream: target.upstream.context("a relay needs --upstream")?,
            request: [HEADER, Pattern::new(load.size).chunk(0, load.size as u64)].concat(),
        })
    }
}

impl Driver for Proxied {
    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        let mut arrived = vec![0; self.request.len()];
        loop {
            let (start, mut front) = (Instant::now(), self.server.connect()?);
            front.write_all(&self.request)?;
            let mut back = self.upstream.accept()?;
            back.set_read_timeout(Some(CONNECT_TIMEOUT))?;
            back.read_exact(&mut arrived).context("the request did not arrive")?;
            ensure!(arrived == self.request, "the upstream got `{}`", arrived.escape_ascii());
            // The upstream closes first, so that no dialling port stays in TIME_WAIT.
            pass_end(&back, &front).and_then(|()| pass_end(&front, &back))?;
            if !meter.lap(start, 1)? {
                return Ok(());
            }
        }
    }
}

fn pass_end(from: &TcpStream, mut to: &TcpStream) -> Result<()> {
    from.shutdown(Shutdown::Write)?;
    to.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    ensure!(to.read(&mut [0]).context("a close was not passed on")? == 0, "too many bytes arrived");
    Ok(())
}
