use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

/// Lets the kernel fragment datagrams that are above the path's MTU, as it does by default.
pub fn allow_fragments(socket: &UdpSocket) -> io::Result<()> {
    let set = |level, name, value: libc::c_int| {
        let (fd, len) = (socket.as_raw_fd(), size_of_val(&value) as libc::socklen_t);
        // SAFETY: the descriptor is open, and the pointer is to an int of the stated length.
        match unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), len) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    if socket.local_addr()?.is_ipv6() {
        set(libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG, 0)?;
        set(libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_WANT)?;
    }
    set(libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_WANT)
}
