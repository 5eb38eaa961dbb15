use std::io;
use std::net::UdpSocket;

use socket2::SockRef;

use super::set_int_option;

/// Lets the kernel fragment datagrams that are above the path's MTU, as it does by default.
pub fn allow_fragments(socket: &UdpSocket) -> io::Result<()> {
    let ipv6 = socket.local_addr()?.is_ipv6();
    let applicable = OPTIONS.iter().filter(|(level, ..)| (*level == IPV6) == ipv6 || DUAL && ipv6);
    applicable.into_iter().try_for_each(|&(level, name, value)| {
        set_int_option(&SockRef::from(socket), level, name, value)
    })
}

/// `IPPROTO_IP` and `IPPROTO_IPV6`, which are the same everywhere.
const IPV4: i32 = 0;
const IPV6: i32 = 41;

/// Whether an IPv6 socket takes the IPv4 options too, for the IPv4 peers that it serves.
const DUAL: bool = cfg!(target_os = "linux");

#[cfg(target_os = "linux")]
const OPTIONS: &[(i32, i32, i32)] = &[
    (IPV4, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_WANT),
    (IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_WANT),
    (IPV6, libc::IPV6_DONTFRAG, 0),
];

#[cfg(all(unix, not(target_os = "linux")))]
const OPTIONS: &[(i32, i32, i32)] = &[(IPV4, libc::IP_DONTFRAG, 0), (IPV6, libc::IPV6_DONTFRAG, 0)];

/// `IP_DONTFRAGMENT` and `IPV6_DONTFRAG` are both 14.
#[cfg(windows)]
const OPTIONS: &[(i32, i32, i32)] = &[(IPV4, 14, 0), (IPV6, 14, 0)];
