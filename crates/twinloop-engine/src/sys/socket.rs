use std::io;
use std::time::Duration;

use rustix::net::SendFlags;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::AsDescriptor;
use crate::{Address, Close, SocketOptions};

/// The flags of every send: a closed peer is an error, and never a SIGPIPE.
#[cfg(unix)]
pub(crate) const SEND_FLAGS: i32 = libc::MSG_NOSIGNAL;
#[cfg(not(unix))]
pub(crate) const SEND_FLAGS: i32 = 0;

/// Sends what the socket takes now.
#[inline]
pub fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    // rustix goes round the C library, whose wrappers pay for thread cancellation on every call.
    Ok(rustix::net::send(socket, bytes, SendFlags::from_bits_retain(SEND_FLAGS as u32))?)
}

/// Sends what the socket takes now of the first slices.
#[inline]
pub fn send_vectored(socket: &Socket, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
    match slices {
        [only] => send(socket, only),
        _ => {
            let first = &slices[..slices.len().min(crate::Batch::MAX_SLICES)];
            socket.send_vectored_with_flags(first, SEND_FLAGS)
        }
    }
}

/// Adds one read to `into`, whose free space need not be initialised.
#[inline]
pub fn receive_into(socket: &Socket, into: &mut impl bytes::BufMut) -> io::Result<usize> {
    // SAFETY: `recv` writes only initialised bytes, and reads none.
    let len = socket.recv(unsafe { into.chunk_mut().as_uninit_slice_mut() })?;
    // SAFETY: `recv` initialised the first `len` bytes of that chunk.
    unsafe { into.advance_mut(len) };
    Ok(len)
}

/// A duplicate of `descriptor` that an engine can adopt and watch. A regular file is always ready,
/// so it is refused.
pub fn duplicate_for_watching(descriptor: impl AsDescriptor) -> io::Result<crate::Socket> {
    let duplicate = socket2::SockRef::from(&descriptor).try_clone()?;
    #[cfg(unix)]
    if let rustix::fs::FileType::RegularFile | rustix::fs::FileType::Directory =
        rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&duplicate)?.st_mode)
    {
        let message = "a regular file or a directory cannot be watched: it is always ready";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    Ok(crate::Socket::Os(duplicate))
}

/// Whether a poller refused a descriptor because its kind never blocks, as with `/dev/null`.
pub(crate) fn is_unpollable(error: &io::Error) -> bool {
    // epoll gives the first code, and kqueue one of the others.
    cfg!(unix) && matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENODEV | libc::EINVAL))
}

/// A non-blocking, close-on-exec stream socket of the family of `address`.
pub(crate) fn stream_socket(address: &Address, options: &SocketOptions) -> io::Result<Socket> {
    let domain = address.as_tcp().map_or(Domain::UNIX, Domain::for_address);
    #[cfg(target_os = "linux")]
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    #[cfg(not(target_os = "linux"))]
    let socket = Socket::new(domain, Type::STREAM, None)?;
    #[cfg(not(target_os = "linux"))]
    socket.set_nonblocking(true)?;
    configure(&socket, address, options)?;
    Ok(socket)
}

/// Applies the options that the family of `address` has.
pub(crate) fn configure(
    socket: &Socket,
    address: &Address,
    options: &SocketOptions,
) -> io::Result<()> {
    /// Linux refuses a longer keepalive time.
    const LONGEST: Duration = Duration::from_secs(i16::MAX as u64);

    bound_blocking_reads(socket)?;
    if let Some(bytes) = options.send_buffer {
        socket.set_send_buffer_size(bytes.min(i32::MAX as usize))?;
    }
    if let Some(bytes) = options.recv_buffer {
        socket.set_recv_buffer_size(bytes.min(i32::MAX as usize))?;
    }
    if let Address::Unix(_) = address {
        return Ok(());
    }
    socket.set_tcp_nodelay(options.nodelay)?;
    match options.keepalive.map(|idle| idle.clamp(Duration::from_secs(1), LONGEST)) {
        Some(idle) => {
            let keepalive = TcpKeepalive::new().with_time(idle);
            // Windows sets both at once, and would send its probes with no time between them.
            #[cfg(windows)]
            let keepalive = keepalive.with_interval(Duration::from_secs(75));
            socket.set_tcp_keepalive(&keepalive)
        }
        None => socket.set_keepalive(false),
    }
}

/// Makes a connected socket from elsewhere fit for any engine.
pub fn prepare_for_adoption(socket: &Socket) -> io::Result<()> {
    if socket.r#type()? != Type::STREAM {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a stream socket"));
    }
    socket.set_nonblocking(true)?;
    bound_blocking_reads(socket)
}

/// A peer can wake a ring's receive for nothing, with urgent bytes, until the kernel gives it to a
/// worker thread. There it blocks despite `O_NONBLOCK`, holding one of the shared buffers.
fn bound_blocking_reads(socket: &Socket) -> io::Result<()> {
    match cfg!(aio) {
        true => socket.set_read_timeout(Some(Duration::from_millis(1))),
        false => Ok(()),
    }
}

/// Sets an option that socket2 has no method for.
#[cfg(any(target_os = "linux", feature = "udp"))]
pub(crate) fn set_int_option(socket: &Socket, level: i32, name: i32, value: i32) -> io::Result<()> {
    #[cfg(unix)]
    let raw = std::os::fd::AsRawFd::as_raw_fd(socket);
    #[cfg(windows)]
    let raw = std::os::windows::io::AsRawSocket::as_raw_socket(socket) as _;
    let len = size_of_val(&value) as _;
    // SAFETY: the socket is open, and the pointer is to an int of the stated length.
    match unsafe { libc::setsockopt(raw, level, name, (&raw const value).cast(), len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Decides what the peer sees when the descriptor closes.
pub(crate) fn prepare_close(socket: &Socket, how: Close) {
    if how == Close::Reset {
        // This fails only on a socket that is dead already.
        let _ = socket.set_linger(Some(Duration::ZERO));
    }
}

/// Replaces the contents of `buffer` with one read of at most its capacity. Returns its length, and
/// whether it ended for want of more bytes.
#[cfg(feature = "nio")]
pub(crate) fn receive(
    socket: &Socket,
    buffer: &mut Vec<u8>,
    is_unix: bool,
) -> io::Result<(usize, bool)> {
    buffer.clear();
    let (len, was_stopped) = match is_unix {
        #[cfg(target_os = "linux")]
        true => super::linux::receive_from_unix(socket, buffer.spare_capacity_mut())?,
        _ => {
            let flags = rustix::net::RecvFlags::empty();
            let ((filled, _), _) = rustix::net::recv(socket, buffer.spare_capacity_mut(), flags)?;
            (filled.len(), is_unix)
        }
    };
    // SAFETY: the read initialised the first `len` bytes of the spare capacity.
    unsafe { buffer.set_len(len) };
    Ok((len, len < buffer.capacity() && !was_stopped))
}
