//! Moves bytes between sockets without copying them.

use std::io::Result;
use std::net::TcpStream;
use std::os::fd::OwnedFd;

use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, pipe, splice};

/// The largest pipe that Linux gives an unprivileged process by default.
const PIPE_BYTES: usize = 1024 * 1024;

/// One pipe serves every connection, because it is empty between calls.
pub struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

impl Pipe {
    pub fn new() -> Result<Self> {
        let (outlet, inlet) = pipe()?;
        fcntl_setpipe_size(&inlet, PIPE_BYTES)?;
        Ok(Self { outlet, inlet })
    }

    /// Moves what `from` has ready to `to`. Returns the bytes moved.
    pub fn splice(&mut self, from: &TcpStream, to: &TcpStream) -> Result<usize> {
        let len = splice(from, None, &self.inlet, None, PIPE_BYTES, SpliceFlags::MOVE)?;
        let mut left = len;
        while left > 0 {
            match splice(&self.outlet, None, to, None, left, SpliceFlags::MOVE) {
                Ok(moved) => left -= moved,
                Err(error) => {
                    // What is stranded in the pipe must not reach another connection.
                    *self = Self::new()?;
                    return Err(error.into());
                }
            }
        }
        Ok(len)
    }
}
