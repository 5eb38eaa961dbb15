use std::mem::MaybeUninit;
use std::{io, ptr};

/// Runs a write of `len` bytes that has no `MSG_NOSIGNAL`, such as `splice` or `sendfile`, so that
/// a closed peer gives an error and never a SIGPIPE.
pub(super) fn without_sigpipe(
    len: usize,
    write: impl FnOnce() -> io::Result<usize>,
) -> io::Result<usize> {
    let (mut sigpipe, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both pointers are to signal sets, which the calls fill in before reading them.
    let was_blocked = unsafe {
        libc::sigemptyset(sigpipe.as_mut_ptr());
        libc::sigaddset(sigpipe.as_mut_ptr(), libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, sigpipe.as_ptr(), before.as_mut_ptr());
        libc::sigismember(before.as_ptr(), libc::SIGPIPE) == 1
    };
    let result = write();
    // A write that fails part-way returns its count, and has raised the signal all the same.
    let raised = match &result {
        Ok(written) => *written < len,
        Err(error) => error.kind() == io::ErrorKind::BrokenPipe,
    };
    if raised {
        // SAFETY: the set is initialised, all zeros is a valid `timespec`, and no details are
        // asked for. With no time to wait, the call only takes a pending signal.
        unsafe { libc::sigtimedwait(sigpipe.as_ptr(), ptr::null_mut(), &std::mem::zeroed()) };
    }
    if !was_blocked {
        // SAFETY: the set is initialised, and the old mask is not asked for.
        unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, sigpipe.as_ptr(), ptr::null_mut()) };
    }
    result
}
