//! HTTP/1.1 requests on lasting connections, one at a time on each.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use httparse::{EMPTY_HEADER, Response, Status};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::meter::Meter;
use super::{Driver, Load, Loopback};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
/// The answer of `examples/hyper_hello.rs`, and so of its peer.
const BODY: &[u8] = b"Hello, World!";
const MAX_RESPONSE_BYTES: usize = 1024;

struct Lane {
    socket: TcpStream,
    response: Vec<u8>,
    start: Instant,
}

impl Lane {
    fn request(&mut self) -> Result<()> {
        self.response.clear();
        self.start = Instant::now();
        self.socket.write_all(REQUEST).context("cannot write")
    }

    /// Reads what has arrived. Returns whether the response is whole.
    fn receive(&mut self) -> Result<bool> {
        let mut buffer = [0; MAX_RESPONSE_BYTES];
        let len = self.socket.read(&mut buffer).context("cannot read")?;
        ensure!(len > 0, "the server closed");
        self.response.extend_from_slice(&buffer[..len]);
        ensure!(self.response.len() < MAX_RESPONSE_BYTES, "the response is too long");
        is_whole(&self.response)
    }
}

fn is_whole(bytes: &[u8]) -> Result<bool> {
    let mut headers = [EMPTY_HEADER; 8];
    let mut response = Response::new(&mut headers);
    let Status::Complete(head) = response.parse(bytes)? else { return Ok(false) };
    ensure!(response.code == Some(200), "the status is {:?}", response.code);
    let body = &bytes[head..];
    ensure!(BODY.starts_with(body), "the body is `{}`", body.escape_ascii());
    Ok(body == BODY)
}

pub struct Http {
    poll: Poll,
    lanes: Vec<Lane>,
}

impl Http {
    pub fn open(load: &Load, server: Loopback) -> Result<Self> {
        let poll = Poll::new()?;
        let open = |index| {
            let socket = server.connect()?;
            socket.set_nonblocking(true)?;
            let source = &mut SourceFd(&socket.as_raw_fd());
            poll.registry().register(source, Token(index), Interest::READABLE)?;
            Ok(Lane { socket, response: Vec::new(), start: Instant::now() })
        };
        let lanes = (0..load.connections).map(open).collect::<Result<_>>()?;
        Ok(Self { poll, lanes })
    }
}

impl Driver for Http {
    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        let mut events = Events::with_capacity(self.lanes.len());
        self.lanes.iter_mut().try_for_each(Lane::request)?;
        let mut busy = self.lanes.len();
        while busy > 0 {
            meter.time_left().context("the server stalled")?;
            self.poll.poll(&mut events, Some(Duration::ZERO))?;
            for event in &events {
                let lane = &mut self.lanes[event.token().0];
                if !lane.receive()? {
                    continue;
                }
                if meter.lap(lane.start, 1)? {
                    lane.request()?;
                } else {
                    busy -= 1;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_greeting_passes() {
        let good = [b"HTTP/1.1 200 OK\r\ndate: now\r\n\r\n", BODY].concat();
        assert!(is_whole(&good).unwrap());
        assert!((0..good.len()).all(|len| !is_whole(&good[..len]).unwrap()));
        assert!(is_whole(&[&good[..], b"!"].concat()).is_err());
        assert!(is_whole(&[b"HTTP/1.1 500 Oops\r\n\r\n", BODY].concat()).is_err());
    }
}
