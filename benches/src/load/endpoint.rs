//! One socket of the generator, and how far it has come in each direction.

use std::io::{ErrorKind, Read, Write};

use anyhow::{Context, Result, ensure};

use super::pattern::Pattern;
use super::stream::Stream;

/// Sends a stretch of the pattern, and expects that same stretch. Counts are in bytes.
pub struct Endpoint {
    stream: Stream,
    origin: u64,
    queued: u64,
    sent: u64,
    expected: u64,
    received: u64,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Open,
    Closing,
    Closed,
}

impl Endpoint {
    pub fn new(stream: Stream, origin: u64) -> Self {
        Self { stream, origin, queued: 0, sent: 0, expected: 0, received: 0, state: State::Open }
    }

    /// Allows `bytes` more to arrive. Anything beyond is an error.
    pub fn expect(&mut self, bytes: u64) {
        self.expected += bytes;
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// Expected bytes that have not arrived.
    pub fn missing(&self) -> u64 {
        self.expected - self.received
    }

    /// Ends the output, after which the server may close.
    pub fn shutdown(&mut self) -> Result<()> {
        self.state = State::Closing;
        self.stream.shutdown_write().context("cannot shut down writing")
    }

    /// Whether the server has answered a shutdown with its own.
    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Queues `bytes` more, then writes as much as the socket takes, in pieces up to `piece` long.
    pub fn send(&mut self, bytes: u64, piece: u64, pattern: &Pattern) -> Result<()> {
        self.queued += bytes;
        let mut write = || {
            while self.sent < self.queued {
                let len = piece.min(self.queued - self.sent);
                self.sent += self.stream.write(pattern.chunk(self.origin + self.sent, len))? as u64;
            }
            self.stream.flush()
        };
        match write() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            result => result.context("cannot write"),
        }
    }

    /// Reads and checks what has arrived. Returns how many bytes that was.
    pub fn receive(&mut self, hung_up: bool, buffer: &mut [u8], pattern: &Pattern) -> Result<u64> {
        let before = self.received;
        loop {
            let len = match self.stream.read(buffer) {
                Ok(len) => len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot read"),
            };
            let missing = self.missing();
            if len == 0 {
                ensure!(
                    self.state != State::Open,
                    "the server closed with {missing} bytes missing"
                );
                self.state = State::Closed;
                break;
            }
            ensure!(len as u64 <= missing, "{} bytes too many arrived", len as u64 - missing);
            pattern.check(self.origin, self.received, &buffer[..len])?;
            self.received += len as u64;
            // A short read has drained the socket, unless the end of input is still to be read.
            if len < buffer.len() && !hung_up && self.stream.short_read_drains() {
                break;
            }
        }
        Ok(self.received - before)
    }
}
