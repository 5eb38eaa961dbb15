//! The pipes that carry spliced bytes. A connection holds one only while it has bytes in it.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use socket2::Socket;

/// A pipe's size, and so the most that one splice moves.
const CAPACITY: usize = 256 << 10;

/// The most pipes that a loop has, and the most empty ones that it keeps.
const MAX_PIPES: usize = 64;
const MAX_SPARE: usize = 16;

pub(crate) struct Pipe {
    read_end: OwnedFd,
    write_end: OwnedFd,
    _counted: Rc<()>,
}

impl Pipe {
    pub fn fill_from(&self, socket: &Socket) -> io::Result<usize> {
        Ok(splice(socket, None, &self.write_end, None, CAPACITY, SpliceFlags::NONBLOCK)?)
    }

    pub fn drain_into(&self, socket: &Socket, len: usize) -> io::Result<usize> {
        Ok(splice(&self.read_end, None, socket, None, len, SpliceFlags::NONBLOCK)?)
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&self.read_end, buffer)?)
    }
}

#[derive(Default)]
pub(crate) struct Pipes {
    spare: Vec<Pipe>,
    /// Each pipe holds a clone, so one that is dropped with bytes in it is counted out too.
    count: Rc<()>,
    /// How many connections are relayed. With none, no pipe is kept.
    users: usize,
}

impl Pipes {
    /// An empty pipe, unless a limit here or in the system forbids one of full size.
    pub fn take(&mut self) -> Option<Pipe> {
        if self.spare.is_empty() && Rc::strong_count(&self.count) <= MAX_PIPES {
            let (read_end, write_end) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            fcntl_setpipe_size(&write_end, CAPACITY).ok()?;
            return Some(Pipe { read_end, write_end, _counted: self.count.clone() });
        }
        self.spare.pop()
    }

    pub fn give(&mut self, empty: Pipe) {
        if self.users > 0 && self.spare.len() < MAX_SPARE {
            self.spare.push(empty);
        }
    }

    pub fn add_user(&mut self) {
        self.users += 1;
    }

    pub fn remove_user(&mut self) {
        self.users -= 1;
        if self.users == 0 {
            self.spare.clear();
        }
    }
}
