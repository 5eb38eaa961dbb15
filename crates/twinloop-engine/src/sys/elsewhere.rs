//! What only Linux has. Relays and files are copied instead.

use std::convert::Infallible;
use std::fs::File;
use std::io;

use socket2::Socket;

fn needs_linux<T>(what: &str) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("{what} needs Linux")))
}

/// Fails with `Unsupported`.
pub fn send_file(_: &Socket, _: &File, _offset: u64, _len: usize) -> io::Result<usize> {
    needs_linux("sendfile")
}

/// Fails with `Unsupported`.
pub fn set_read_threshold(_: &Socket, _bytes: i32) -> io::Result<()> {
    needs_linux("pacing a splice")
}

/// A pipe to splice through, which cannot be made here.
#[derive(Debug)]
pub struct Pipe(Infallible);

#[allow(missing_docs)]
impl Pipe {
    pub fn new(_capacity: usize) -> io::Result<Self> {
        needs_linux("splice")
    }

    pub fn fill_from(&self, _: &Socket, _len: usize) -> io::Result<usize> {
        match self.0 {}
    }

    pub fn drain_into(&self, _: &Socket, _len: usize) -> io::Result<usize> {
        match self.0 {}
    }

    pub fn read(&self, _: &mut [u8]) -> io::Result<usize> {
        match self.0 {}
    }
}

/// A set of cores, which cannot be had here.
#[derive(Clone, Copy, Debug)]
pub struct Cores(Infallible);

#[allow(missing_docs)]
impl Cores {
    pub fn of_this_thread() -> io::Result<Self> {
        needs_linux("pinning loops to cores")
    }

    pub fn nth(self, _index: usize) -> Self {
        self
    }

    pub fn apply(self) -> io::Result<()> {
        match self.0 {}
    }
}
