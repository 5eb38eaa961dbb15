//! A socket's slot, its life, and the calls that start operations on it.

use std::io;
use std::os::fd::AsRawFd;

use io_uring::{opcode, types};
use socket2::SockRef;

use super::Aio;
use super::ring::{Op, Ring};
use super::send::Gather;
use crate::table::Table;
use crate::{Address, Batch, Close, Event, Interest, Socket, SocketWR, Token, sys};

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq)]
    pub(super) struct State: u16 {
        /// These four each stand for an operation that is under way.
        const RECEIVING = 1;
        const SENDING = 1 << 1;
        const POLLING_READ = 1 << 2;
        const POLLING_WRITE = 1 << 3;
        const UNDER_WAY = 0b1111;

        const READING = 1 << 4;
        /// The socket is in one of the receive queues.
        const QUEUED = 1 << 5;
        const INPUT_ENDED = 1 << 6;
        /// The socket is in the side poller: it is watched, or it waits for room.
        const IN_SIDE = 1 << 7;
        const WATCH_WRITE = 1 << 8;
        const CLOSING = 1 << 9;
        const HAS_READ = 1 << 10;
        /// Its multishot receive has not been checked for a missed hang-up.
        const UNCHECKED = 1 << 11;
        /// The descriptor is a duplicate of the program's, and must not be changed.
        const WATCHED = 1 << 12;
        const WATCH_READ = 1 << 13;
        /// Its last read was a large one.
        const BULK = 1 << 14;
    }
}

pub(super) struct Slot {
    pub socket: socket2::Socket,
    pub state: State,
    /// The batch that is being sent, or that waits for room.
    pub batch: Option<Box<Batch>>,
    pub gather: Option<Box<Gather>>,
}

const _: () = assert!(size_of::<Option<Slot>>() <= 24);

impl Slot {
    pub fn new(socket: socket2::Socket, state: State) -> Self {
        Self { socket, state, batch: None, gather: None }
    }

    pub fn fd(&self) -> types::Fd {
        types::Fd(self.socket.as_raw_fd())
    }

    /// Starts a one-shot poll, unless one is under way in that direction.
    pub fn poll(&mut self, ring: &mut Ring, id: Token, interest: Interest) {
        let (op, flag, busy, mask) = match interest {
            Interest::Read => (Op::PollRead, State::POLLING_READ, State::empty(), libc::POLLIN),
            Interest::Write => (Op::PollWrite, State::POLLING_WRITE, State::IN_SIDE, libc::POLLOUT),
        };
        if !self.state.intersects(flag | busy) {
            self.state.insert(flag);
            // SAFETY: no memory is named, and the flag keeps the descriptor open.
            unsafe { ring.start(op, id, opcode::PollAdd::new(self.fd(), mask as u32).build()) };
        }
    }

    fn cancel_polls(&self, ring: &mut Ring, id: Token) {
        for (flag, op) in
            [(State::POLLING_READ, Op::PollRead), (State::POLLING_WRITE, Op::PollWrite)]
        {
            if self.state.contains(flag) {
                ring.cancel(op, id);
            }
        }
    }
}

/// The slot of a socket that still takes requests.
pub(super) fn open(sockets: &mut Table<Slot>, id: Token) -> Option<&mut Slot> {
    sockets.get_mut(id).filter(|slot| !slot.state.contains(State::CLOSING))
}

impl Aio {
    /// Notes that an operation is over. Returns the slot unless the socket is closing, in which
    /// case the last operation to end closes it.
    #[inline]
    pub(super) fn settle(&mut self, id: Token, over: State) -> Option<&mut Slot> {
        let slot = self.sockets.get_mut(id)?;
        slot.state.remove(over);
        if slot.state & (State::CLOSING | State::UNDER_WAY) == State::CLOSING {
            let unsent = self.sockets.remove(id)?.batch;
            self.events.extend(unsent.map(|batch| Event::Sent(id, batch, Ok(0))));
            self.events.push_back(Event::Closed(id));
        }
        open(&mut self.sockets, id)
    }

    pub(super) fn on_poll_read(&mut self, id: Token) -> Option<Event> {
        self.settle(id, State::POLLING_READ).map(|_| Event::Ready(id, Interest::Read))
    }
}

impl SocketWR for Aio {
    fn adopt(&mut self, id: Token, socket: Socket, _: &Address) -> io::Result<()> {
        *self.sockets.vacancy(id)? = Some(Slot::new(socket.into_os()?, State::empty()));
        Ok(())
    }

    fn adopt_watched(&mut self, id: Token, socket: Socket) -> io::Result<()> {
        self.add_watched(id, socket.into_os()?)
    }

    fn set_reading(&mut self, id: Token, on: bool) {
        let Some(slot) = open(&mut self.sockets, id) else { return };
        if slot.state.contains(State::READING) == on || slot.state.contains(State::INPUT_ENDED) {
            return;
        }
        slot.state.set(State::READING, on);
        match (on, slot.state.contains(State::RECEIVING)) {
            (true, false) => self.receives.push(id, slot, false),
            // The receive's completion starts the next one.
            (true, true) => {}
            (false, true) => self.ring.cancel(Op::Receive, id),
            (false, false) => self.events.push_back(Event::ReadStopped(id)),
        }
    }

    fn recycle(&mut self, buffer: Vec<u8>) {
        self.buffers.recycle(buffer);
    }

    fn send(&mut self, id: Token, batch: Box<Batch>) {
        self.take_batch(id, batch);
    }

    fn recall(&mut self, id: Token) -> Option<Box<Batch>> {
        let slot = open(&mut self.sockets, id)?;
        slot.batch.take_if(|_| !slot.state.contains(State::SENDING))
    }

    fn watch(&mut self, id: Token, interest: Interest) {
        let Some(slot) = open(&mut self.sockets, id) else { return };
        if slot.state.contains(State::WATCHED) {
            return self.arm_watched(id, interest);
        }
        if interest == Interest::Write {
            slot.state.insert(State::WATCH_WRITE);
        }
        slot.poll(&mut self.ring, id, interest);
    }

    fn watch_drained(&mut self, id: Token) {
        match open(&mut self.sockets, id) {
            Some(slot) if slot.state.contains(State::WATCHED | State::IN_SIDE) => {
                slot.state.insert(State::WATCH_READ);
            }
            _ => self.watch(id, Interest::Read),
        }
    }

    fn close(&mut self, id: Token, how: Close) {
        let Some(slot) = open(&mut self.sockets, id) else { return };
        slot.state.insert(State::CLOSING);
        if !slot.state.contains(State::WATCHED) {
            sys::prepare_close(&slot.socket, how);
        }
        if slot.state.contains(State::IN_SIDE) {
            self.side.remove(&slot.socket);
        }
        // A send never waits in the kernel, so it needs no cancelling.
        if slot.state.contains(State::RECEIVING) {
            self.ring.cancel(Op::Receive, id);
        }
        slot.cancel_polls(&mut self.ring, id);
        self.settle(id, State::IN_SIDE);
    }

    fn prepare_detach(&mut self, id: Token) -> io::Result<bool> {
        let slot = open(&mut self.sockets, id).ok_or(io::ErrorKind::NotConnected)?;
        let reads = slot.state & (State::READING | State::INPUT_ENDED) == State::READING;
        if reads || slot.batch.is_some() {
            return Ok(false);
        }
        // Turning reading off has cancelled the receive.
        slot.cancel_polls(&mut self.ring, id);
        Ok(!slot.state.intersects(State::UNDER_WAY))
    }

    fn detach(&mut self, id: Token) -> Option<Socket> {
        self.prepare_detach(id).ok().filter(|ready| *ready)?;
        let slot = self.sockets.remove(id)?;
        if slot.state.contains(State::IN_SIDE) {
            self.side.remove(&slot.socket);
        }
        self.events.push_back(Event::Closed(id));
        Some(Socket::Os(slot.socket))
    }

    fn os_socket(&self, id: Token) -> Option<SockRef<'_>> {
        let slot = self.sockets.get(id).filter(|slot| !slot.state.contains(State::CLOSING))?;
        Some(SockRef::from(&slot.socket))
    }

    fn has_input(&self, id: Token) -> bool {
        let over = State::CLOSING | State::INPUT_ENDED;
        self.sockets.get(id).filter(|slot| !slot.state.intersects(over)).is_some_and(|slot| {
            sys::has_input(&slot.socket)
                || slot.state.contains(State::RECEIVING) && self.ring.may_have_received(id)
        })
    }
}
