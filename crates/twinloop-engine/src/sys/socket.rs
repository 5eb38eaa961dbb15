use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::{Address, Close, SocketOptions};

/// A non-blocking, close-on-exec stream socket of the family of `address`.
pub(crate) fn stream_socket(address: &Address, options: &SocketOptions) -> io::Result<Socket> {
    let domain = address.as_tcp().map_or(Domain::UNIX, Domain::for_address);
    let socket = Socket::new(domain, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    configure(&socket, address, options)?;
    Ok(socket)
}

/// A socket that is ready to connect to `address`.
pub(crate) fn client_socket(
    address: &Address,
    source: Option<&Address>,
    options: &SocketOptions,
) -> io::Result<Socket> {
    let socket = stream_socket(address, options)?;
    if let Some(source) = source {
        socket.bind(&source.to_os()?)?;
    }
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
        Some(idle) => socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle)),
        None => socket.set_keepalive(false),
    }
}

/// Decides what the peer sees when the descriptor closes.
pub(crate) fn prepare_close(socket: &Socket, how: Close) {
    if how == Close::Reset {
        // This fails only on a socket that is dead already.
        let _ = socket.set_linger(Some(Duration::ZERO));
    }
}

/// The length of the kernel's send queue.
pub(crate) fn unacknowledged(socket: &Socket) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one int through the pointer.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } {
        0 => Ok(bytes.max(0) as usize),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Replaces the contents of `buffer` with one read of at most its capacity.
#[cfg(feature = "nio")]
pub(crate) fn receive(socket: &Socket, buffer: &mut Vec<u8>) -> io::Result<usize> {
    buffer.clear();
    let len = socket.recv(buffer.spare_capacity_mut())?;
    // SAFETY: `recv` initialised the first `len` bytes of the spare capacity.
    unsafe { buffer.set_len(len) };
    Ok(len)
}
