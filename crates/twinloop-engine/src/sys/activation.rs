use std::os::fd::FromRawFd;
use std::{env, io, process};

use socket2::Socket;

/// The first descriptor that a service manager passes.
const FIRST: i32 = 3;

/// The sockets that systemd passed to this process, each with its `FileDescriptorName`. It is empty
/// if there are none.
///
/// These are duplicates. The originals stay open, but child processes no longer inherit them.
pub fn activated_sockets() -> io::Result<Vec<(String, Socket)>> {
    let var = |name| env::var(name).unwrap_or_default();
    if var("LISTEN_PID").parse() != Ok(process::id()) {
        return Ok(Vec::new());
    }
    let (count, names) = (var("LISTEN_FDS"), var("LISTEN_FDNAMES"));
    let count: u16 = count.parse().map_err(|_| {
        io::Error::new(io::ErrorKind::InvalidInput, format!("LISTEN_FDS is {count:?}, not a count"))
    })?;
    // All are checked first, or a duplicate could fill a gap and pass for an original.
    let originals = FIRST..FIRST + i32::from(count);
    for fd in originals.clone() {
        fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC)?;
    }
    let mut names = names.split(':');
    let duplicate = |fd| {
        let copy = fcntl(fd, libc::F_DUPFD_CLOEXEC, FIRST)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok((names.next().unwrap_or_default().to_owned(), unsafe { Socket::from_raw_fd(copy) }))
    };
    originals.map(duplicate).collect()
}

fn fcntl(fd: i32, command: i32, argument: i32) -> io::Result<i32> {
    // SAFETY: both commands take an integer, and neither reads, writes or closes the descriptor.
    match unsafe { libc::fcntl(fd, command, argument) } {
        -1 => {
            let cause = io::Error::last_os_error();
            Err(io::Error::new(cause.kind(), format!("descriptor {fd} of LISTEN_FDS: {cause}")))
        }
        result => Ok(result),
    }
}
