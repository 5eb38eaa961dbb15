//! Moving bytes without copying them, and pinning threads.

mod credentials;
mod sigpipe;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use socket2::Socket;

pub use self::credentials::peer_credentials;
use self::sigpipe::without_sigpipe;

/// Sends up to `len` bytes of `file`, from `offset`.
pub fn send_file(socket: &Socket, file: &File, mut offset: u64, len: usize) -> io::Result<usize> {
    without_sigpipe(len, || Ok(rustix::fs::sendfile(socket, file, Some(&mut offset), len)?))
}

/// Reads, and tells whether the read met descriptors or credentials, at which it stops. They are dropped.
#[cfg(feature = "nio")]
pub(super) fn receive_from_unix(
    socket: &Socket,
    into: &mut [std::mem::MaybeUninit<u8>],
) -> io::Result<(usize, bool)> {
    let mut slice = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    // SAFETY: all zeros is a valid, empty `msghdr`.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (&raw mut slice, 1);
    // SAFETY: the socket is open, and the header points only to `into`, with its true length.
    let len = unsafe { libc::recvmsg(std::os::fd::AsRawFd::as_raw_fd(socket), &raw mut header, 0) };
    let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
    Ok((len, header.msg_flags & libc::MSG_CTRUNC != 0))
}

/// Has the socket count as readable only with `bytes` waiting, or at its end.
pub fn set_read_threshold(socket: &Socket, bytes: i32) -> io::Result<()> {
    super::set_int_option(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, bytes)
}

/// A non-blocking pipe, to splice through.
#[derive(Debug)]
pub struct Pipe {
    read_end: OwnedFd,
    write_end: OwnedFd,
}

impl Pipe {
    /// A pipe that holds `capacity` bytes.
    pub fn new(capacity: usize) -> io::Result<Self> {
        let (read_end, write_end) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        fcntl_setpipe_size(&write_end, capacity)?;
        Ok(Self { read_end, write_end })
    }

    /// Moves up to `len` bytes in from `socket`.
    pub fn fill_from(&self, socket: &Socket, len: usize) -> io::Result<usize> {
        Ok(splice(socket, None, &self.write_end, None, len, SpliceFlags::NONBLOCK)?)
    }

    /// Moves up to `len` bytes out to `socket`.
    pub fn drain_into(&self, socket: &Socket, len: usize) -> io::Result<usize> {
        without_sigpipe(len, || {
            Ok(splice(&self.read_end, None, socket, None, len, SpliceFlags::NONBLOCK)?)
        })
    }

    /// Copies bytes out.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&self.read_end, buffer)?)
    }
}

/// A set of cores that a thread may run on.
#[derive(Clone, Copy, Debug)]
pub struct Cores(CpuSet);

impl Cores {
    /// The calling thread's set.
    pub fn of_this_thread() -> io::Result<Self> {
        Ok(Self(sched_getaffinity(None)?))
    }

    /// One of these cores, counting round from the first.
    pub fn nth(self, index: usize) -> Self {
        let mut one = CpuSet::new();
        let allowed = (0..CpuSet::MAX_CPU).filter(|&core| self.0.is_set(core));
        allowed.cycle().skip(index).take(1).for_each(|core| one.set(core));
        Self(one)
    }

    /// Makes this the calling thread's set.
    pub fn apply(self) -> io::Result<()> {
        Ok(sched_setaffinity(None, &self.0)?)
    }
}
