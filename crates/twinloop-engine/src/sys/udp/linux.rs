//! `recvmmsg` with GRO, and `sendmsg` with GSO. Only the control messages that are needed are sent,
//! so that the socket's own options, such as `IP_TOS`, apply.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::mem::{self, MaybeUninit};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{array, ptr};

use socket2::{MsgHdr, SockAddr, SockAddrStorage, SockRef};

use super::{Left, Segments};
use crate::sys::set_int_option;

/// The most messages of one read.
pub const BATCH: usize = 32;

/// `UDP_MAX_SEGMENTS` of the oldest kernels that have GSO.
const MAX_SEGMENTS: usize = 64;

/// GRO is turned on after this many datagrams. For a machine's first such socket, and again when its
/// last one closes, the kernel patches its own code on every core. A socket for one query is spared that.
const DATAGRAMS_BEFORE_GRO: usize = 16;

/// Room for one datagram's control messages. The kernel cuts off those that do not fit, and ours
/// come after the ones that the program may have asked for, such as timestamps.
#[repr(C, align(8))]
struct Control([u8; 512]);

/// What a socket has been set up for.
#[derive(Debug)]
pub struct Offloads {
    max_segments: usize,
    /// The address of every datagram, if the socket is bound to one. The kernel is not asked then.
    only_address: Option<IpAddr>,
    /// How many more datagrams it takes to turn GRO on, until that has been done.
    until_gro: Cell<Option<usize>>,
}

impl Offloads {
    /// Makes the socket non-blocking, and turns on what [`receive`](Self::receive) needs.
    pub fn new(socket: &UdpSocket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let turn_on = |level, name| set_int_option(&SockRef::from(socket), level, name, 1);
        let bound = socket.local_addr()?.ip();
        // A transparent proxy's socket gets datagrams for other addresses too.
        let gets_others = bound.to_canonical().is_unspecified()
            || SockRef::from(socket).ip_transparent_v4().unwrap_or(true);
        let only_address = (!gets_others).then(|| bound.to_canonical());
        match bound {
            _ if only_address.is_some() => {}
            IpAddr::V6(_) => turn_on(libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO)?,
            IpAddr::V4(_) => turn_on(libc::IPPROTO_IP, libc::IP_PKTINFO)?,
        }
        let max_segments = if has_gso(socket) { MAX_SEGMENTS } else { 1 };
        Ok(Self { max_segments, only_address, until_gro: Cell::new(Some(DATAGRAMS_BEFORE_GRO)) })
    }

    #[inline]
    fn count_received(&self, socket: &UdpSocket, count: usize) {
        match self.until_gro.take() {
            Some(left) if left > count => self.until_gro.set(Some(left - count)),
            // A kernel with no GRO refuses, and goes on delivering each datagram by itself.
            Some(_) => _ = set_int_option(&SockRef::from(socket), libc::SOL_UDP, libc::UDP_GRO, 1),
            None => {}
        }
    }

    /// The most datagrams of one send.
    pub fn max_segments(&self) -> usize {
        self.max_segments
    }

    /// Sends all of `segments`, or none.
    pub fn send(&self, socket: &UdpSocket, segments: &Segments<'_>) -> io::Result<()> {
        let mut control = ControlWriter { bytes: [0; 96], len: 0 };
        if segments.bytes.len() > segments.size {
            control.push(
                libc::SOL_UDP,
                libc::UDP_SEGMENT,
                &[&(segments.size as u16).to_ne_bytes()],
            );
        }
        // These are `in_pktinfo` and `in6_pktinfo`, with no interface chosen.
        match segments.local.filter(|ip| Some(*ip) != self.only_address) {
            Some(IpAddr::V4(ip)) => {
                control.push(libc::IPPROTO_IP, libc::IP_PKTINFO, &[&[0; 4], &ip.octets(), &[0; 4]]);
            }
            Some(IpAddr::V6(ip)) => {
                control.push(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, &[&ip.octets(), &[0; 4]]);
            }
            None => {}
        }
        let (peer, slices) = (SockAddr::from(segments.peer), [IoSlice::new(segments.bytes)]);
        let message = MsgHdr::new().with_addr(&peer).with_buffers(&slices);
        SockRef::from(socket).sendmsg(&message.with_control(&control.bytes[..control.len]), 0)?;
        Ok(())
    }

    /// Reads up to [`BATCH`] messages, each into an equal share of `buffer`.
    pub fn receive(
        &self,
        socket: &UdpSocket,
        buffer: &mut [u8],
        mut deliver: impl FnMut(Segments<'_>),
    ) -> io::Result<Left> {
        let share = buffer.len() / BATCH;
        let mut controls = [const { MaybeUninit::<Control>::uninit() }; BATCH];
        let mut peers: [_; BATCH] = array::from_fn(|_| SockAddrStorage::zeroed());
        let start = buffer.as_mut_ptr();
        let mut slices: [_; BATCH] = array::from_fn(|index| libc::iovec {
            iov_base: start.wrapping_add(index * share).cast(),
            iov_len: share,
        });
        // SAFETY: all zeros is a valid, empty `mmsghdr`.
        let mut headers: [libc::mmsghdr; BATCH] = unsafe { mem::zeroed() };
        let places = slices.iter_mut().zip(&mut peers).zip(&mut controls);
        for (libc::mmsghdr { msg_hdr, .. }, ((slice, peer), control)) in
            headers.iter_mut().zip(places)
        {
            (msg_hdr.msg_iov, msg_hdr.msg_iovlen) = (slice, 1);
            msg_hdr.msg_namelen = peer.size_of();
            msg_hdr.msg_name = ptr::from_mut(peer).cast();
            msg_hdr.msg_control = control.as_mut_ptr().cast();
            msg_hdr.msg_controllen = size_of::<Control>() as _;
        }
        // SAFETY: each header points to a share of `buffer`, an address and a control buffer of its
        // own, with their true lengths, and they all outlive the call.
        let count = unsafe {
            libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), BATCH as _, 0, ptr::null_mut())
        };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        self.count_received(socket, count);
        for (index, (header, peer)) in headers.iter().zip(peers).enumerate().take(count) {
            // SAFETY: the kernel has written an address of this length.
            let peer = unsafe { SockAddr::new(peer, header.msg_hdr.msg_namelen) };
            let Some(peer) = peer.as_socket() else { continue };
            let bytes = &buffer[index * share..][..share.min(header.msg_len as usize)];
            let mut segments =
                Segments { bytes, size: bytes.len(), peer, local: self.only_address };
            // SAFETY: the kernel has filled in this header, and its control buffer is alive.
            unsafe { read_control(&header.msg_hdr, &mut segments) };
            deliver(segments.canonical());
        }
        // If an error has cut the batch short, that error wakes the poller.
        Ok(if count < BATCH { Left::Nothing } else { Left::Unknown })
    }
}

/// A kernel with no GSO would ignore the segment size, and send one long datagram.
fn has_gso(socket: &UdpSocket) -> bool {
    let (mut size, mut len) = (0i32, size_of::<i32>() as libc::socklen_t);
    let (raw, size) = (socket.as_raw_fd(), (&raw mut size).cast());
    // SAFETY: the socket is open, and the pointer is to an int of the stated length.
    unsafe { libc::getsockopt(raw, libc::SOL_UDP, libc::UDP_SEGMENT, size, &raw mut len) == 0 }
}

/// Notes the segment size and the local address.
///
/// # Safety
///
/// `header` must be as `recvmsg` left it, with its control buffer.
unsafe fn read_control(header: &libc::msghdr, segments: &mut Segments<'_>) {
    // SAFETY: the macros stay within what the kernel wrote, and `payload` checks the length.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while let Some(&libc::cmsghdr { cmsg_level, cmsg_type, .. }) = next.as_ref() {
            match (cmsg_level, cmsg_type) {
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    segments.size = payload(next).map_or(segments.size, |size: i32| size as usize);
                }
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    segments.local = payload(next).map(|info: libc::in_pktinfo| {
                        Ipv4Addr::from(info.ipi_addr.s_addr.to_ne_bytes()).into()
                    });
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    segments.local =
                        payload(next).map(|info: libc::in6_pktinfo| info.ipi6_addr.s6_addr.into());
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
}

/// The data of a control message, unless it was cut short.
///
/// # Safety
///
/// `message` must be one that the kernel wrote, of a kind that carries a `T`.
unsafe fn payload<T>(message: *const libc::cmsghdr) -> Option<T> {
    // SAFETY: the caller's promise, and the length is checked first.
    unsafe {
        let whole = (*message).cmsg_len >= libc::CMSG_LEN(size_of::<T>() as u32) as _;
        whole.then(|| libc::CMSG_DATA(message).cast::<T>().read_unaligned())
    }
}

/// Control messages as the kernel lays them out: a length, a level, a type and padded data.
struct ControlWriter {
    bytes: [u8; 96],
    len: usize,
}

impl ControlWriter {
    fn push(&mut self, level: i32, kind: i32, data: &[&[u8]]) {
        let len = size_of::<libc::cmsghdr>() + data.iter().map(|field| field.len()).sum::<usize>();
        let header: [&[u8]; 3] = [&len.to_ne_bytes(), &level.to_ne_bytes(), &kind.to_ne_bytes()];
        for field in header.iter().chain(data) {
            self.bytes[self.len..][..field.len()].copy_from_slice(field);
            self.len += field.len();
        }
        self.len = self.len.next_multiple_of(size_of::<usize>());
    }
}
