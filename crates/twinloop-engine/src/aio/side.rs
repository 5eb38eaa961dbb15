//! What the ring hears of indirectly: wake-ups, through an eventfd, and the far timer and three kinds
//! of readiness, through an epoll descriptor.
//!
//! Listeners and watched descriptors are in the epoll set because an operation on one keeps its port
//! bound for some milliseconds after `kill -9`. Half-closed sockets that wait for room are there
//! because the ring's own poll reports the peer's FIN whatever it is asked, and would spin.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::task::{Wake, Waker};

use io_uring::{cqueue, opcode, types};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use socket2::Socket;

use super::Aio;
use super::ring::{Completion, Op, Ring};
use crate::far_timer::FarTimer;
use crate::{Event, Token};

/// These mark a listener's token in the epoll set, and a watched descriptor's.
const LISTENER: u64 = 1 << 32;
const WATCHED: u64 = 1 << 33;
/// The whole mark of the far timer.
const TIMER: u64 = LISTENER | WATCHED;

const WATCHED_INPUT: EventFlags = EventFlags::IN.union(EventFlags::PRI).union(EventFlags::ET);

pub(super) struct Side {
    epoll: OwnedFd,
    epoll_armed: bool,
    bell: Arc<Bell>,
    bell_armed: bool,
    pub far_timer: FarTimer,
}

impl Side {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let bell = Arc::new(Bell(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?));
        let far_timer = FarTimer::new()?;
        epoll::add(&epoll, &far_timer, EventData::new_u64(TIMER), EventFlags::IN | EventFlags::ET)?;
        Ok(Self { epoll, epoll_armed: false, bell, bell_armed: false, far_timer })
    }

    pub fn waker(&self) -> Waker {
        self.bell.clone().into()
    }

    pub fn add_listener(&self, id: Token, socket: &Socket) -> io::Result<()> {
        let data = EventData::new_u64(LISTENER | u64::from(id.0));
        Ok(epoll::add(&self.epoll, socket, data, EventFlags::IN | EventFlags::ET)?)
    }

    pub fn add_writer(&self, id: Token, socket: &Socket) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(id.0.into()), EventFlags::OUT)?)
    }

    pub fn add_watched(&self, id: Token, socket: &Socket) -> io::Result<()> {
        let data = EventData::new_u64(WATCHED | u64::from(id.0));
        Ok(epoll::add(&self.epoll, socket, data, WATCHED_INPUT)?)
    }

    /// Turns reports of room on or off for a watched descriptor. Room that it has now is reported.
    pub fn watch_writes(&self, id: Token, socket: &Socket, on: bool) -> io::Result<()> {
        let flags = if on { WATCHED_INPUT | EventFlags::OUT } else { WATCHED_INPUT };
        let data = EventData::new_u64(WATCHED | u64::from(id.0));
        Ok(epoll::modify(&self.epoll, socket, data, flags)?)
    }

    pub fn remove(&self, socket: &Socket) {
        // This fails only if the socket is not in the set.
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Notes that the ring's polls have all been cancelled.
    pub fn note_cancelled(&mut self) {
        (self.epoll_armed, self.bell_armed) = (false, false);
    }

    /// Has the ring poll both descriptors, where it does not already.
    pub fn arm(&mut self, ring: &mut Ring) {
        let poll =
            |fd: &OwnedFd| opcode::PollAdd::new(types::Fd(fd.as_raw_fd()), libc::POLLIN as _);
        if !std::mem::replace(&mut self.epoll_armed, true) {
            // SAFETY: no memory is named, and the descriptor is open until the ring is drained.
            unsafe { ring.start(Op::Side, Token(0), poll(&self.epoll).multi(true).build()) };
        }
        if !std::mem::replace(&mut self.bell_armed, true) {
            // A multishot poll completes on every write, so the counter is never read.
            // SAFETY: as above.
            unsafe { ring.start(Op::Wake, Token(0), poll(&self.bell.0).multi(true).build()) };
        }
    }
}

impl Aio {
    pub(super) fn on_wake(&mut self, done: Completion) -> Option<Event> {
        self.side.bell_armed = cqueue::more(done.flags);
        None
    }

    /// Takes one batch from the epoll set. The poll completes only for news, so if more may be ready
    /// it is ended, and the next one completes at once.
    pub(super) fn on_side(&mut self, done: Completion) -> Option<Event> {
        self.side.epoll_armed = cqueue::more(done.flags);
        let mut space = [MaybeUninit::uninit(); 64];
        let taken = epoll::wait(&self.side.epoll, &mut space, Some(&Timespec::default()));
        if self.side.epoll_armed && !matches!(taken, Ok((_, [_, ..]))) {
            self.ring.cancel(Op::Side, Token(0));
        }
        let (ready, _) = taken.ok()?;
        for &mut epoll::Event { flags, data, .. } in ready {
            let id = Token(data.u64() as u32);
            match data.u64() & (LISTENER | WATCHED) {
                LISTENER => self.listeners.set_ready(id),
                WATCHED => self.on_watched(id, flags),
                TIMER => {}
                _ => self.on_side_writable(id),
            }
        }
        None
    }
}

struct Bell(OwnedFd);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // This fails only after 2^64 wake-ups.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}
