//! Sending, and waiting for room.
//!
//! A send is told not to wait. Left to wait by itself on a socket whose peer has half-closed, it
//! would end up blocking a kernel worker thread, one for each such socket.

use std::{io, mem};

use io_uring::opcode;

use super::Aio;
use super::ring::{Completion, Op, Ring};
use super::socket::{Slot, State, open};
use crate::{Batch, Event, Interest, Token, sys};

const FLAGS: i32 = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;

/// The most `Gather`s kept for reuse.
const MAX_SPARE: usize = 1024;

/// What a send of several slices points to.
pub(super) struct Gather {
    header: libc::msghdr,
    slices: Vec<libc::iovec>,
}

#[derive(Default)]
pub(super) struct Sends {
    /// Boxed, because the kernel needs them at fixed addresses.
    #[expect(clippy::vec_box)]
    spare_gathers: Vec<Box<Gather>>,
    this_turn: usize,
    /// Whether the last turn with any had just one.
    come_alone: bool,
}

impl Sends {
    pub fn end_turn(&mut self) {
        if self.this_turn > 0 {
            self.come_alone = mem::take(&mut self.this_turn) == 1;
        }
    }
}

impl Default for Gather {
    fn default() -> Self {
        // SAFETY: all zeros is a valid, empty `msghdr`.
        Self { header: unsafe { mem::zeroed() }, slices: Vec::new() }
    }
}

impl Slot {
    /// Submits the slot's batch, unless it has none or that is under way.
    fn start_send(&mut self, ring: &mut Ring, id: Token, sends: &mut Sends) {
        let fd = self.fd();
        let Some(batch) = self.batch.as_ref().filter(|_| !self.state.contains(State::SENDING))
        else {
            return;
        };
        let entry = if let Some(bytes) = batch.contiguous() {
            let len = bytes.len().min(i32::MAX as usize) as u32;
            opcode::Send::new(fd, bytes.as_ptr(), len).flags(FLAGS).build()
        } else {
            let gather = self.gather.insert(sends.spare_gathers.pop().unwrap_or_default());
            gather.slices.clear();
            gather.slices.extend(batch.slices().map(|slice| libc::iovec {
                iov_base: slice.as_ptr().cast_mut().cast(),
                iov_len: slice.len(),
            }));
            gather.header.msg_iov = gather.slices.as_mut_ptr();
            gather.header.msg_iovlen = gather.slices.len() as _;
            opcode::SendMsg::new(fd, &raw const gather.header).flags(FLAGS as u32).build()
        };
        self.state.insert(State::SENDING);
        // SAFETY: the bytes, the slices and the header are on the heap, owned by the slot, and
        // untouched while SENDING is set. That flag also keeps the descriptor open.
        unsafe { ring.start(Op::Send, id, entry) };
    }
}

impl Aio {
    pub(super) fn take_batch(&mut self, id: Token, batch: Box<Batch>) {
        let Some(slot) = open(&mut self.sockets, id).filter(|slot| slot.batch.is_none()) else {
            return self.events.push_back(Event::refused(id, batch));
        };
        self.sends.this_turn += 1;
        // With nothing to share an `enter` with, the plain system call is the shorter way.
        let alone = self.sends.come_alone && self.sends.this_turn == 1;
        match batch.contiguous().filter(|_| alone).map(|bytes| sys::send(&slot.socket, bytes)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                slot.batch = Some(batch);
                slot.poll(&mut self.ring, id, Interest::Write);
            }
            Some(result) => self.events.push_back(Event::Sent(id, batch, result)),
            None => {
                slot.batch = Some(batch);
                slot.start_send(&mut self.ring, id, &mut self.sends);
            }
        }
    }

    pub(super) fn on_send(&mut self, done: Completion) -> Option<Event> {
        let id = done.id;
        let slot = self.sockets.get_mut(id)?;
        self.sends.spare_gathers.extend(slot.gather.take());
        self.sends.spare_gathers.truncate(MAX_SPARE);
        let sent = if done.result != -libc::EAGAIN {
            slot.batch.take().map(|batch| Event::Sent(id, batch, done.outcome()))
        } else {
            if !slot.state.contains(State::CLOSING) {
                slot.poll(&mut self.ring, id, Interest::Write);
            }
            None
        };
        self.settle(id, State::SENDING);
        sent
    }

    pub(super) fn on_poll_write(&mut self, done: Completion) -> Option<Event> {
        self.settle(done.id, State::POLLING_WRITE)?;
        let slot = self.sockets.get_mut(done.id)?;
        if done.result != i32::from(libc::POLLRDHUP) {
            self.on_writable(done.id);
        } else if let Err(error) = self.side.add_writer(done.id, &slot.socket) {
            if !slot.state.contains(State::SENDING) {
                let failed = slot.batch.take().map(|batch| Event::Sent(done.id, batch, Err(error)));
                self.events.extend(failed);
            }
            self.on_writable(done.id);
        } else {
            slot.state.insert(State::IN_SIDE);
        }
        None
    }

    pub(super) fn on_side_writable(&mut self, id: Token) {
        let Some(slot) = open(&mut self.sockets, id) else { return };
        slot.state.remove(State::IN_SIDE);
        self.side.remove(&slot.socket);
        self.on_writable(id);
    }

    fn on_writable(&mut self, id: Token) {
        let Some(slot) = open(&mut self.sockets, id) else { return };
        slot.start_send(&mut self.ring, id, &mut self.sends);
        if slot.state.contains(State::WATCH_WRITE) {
            slot.state.remove(State::WATCH_WRITE);
            self.events.push_back(Event::Ready(id, Interest::Write));
        }
    }
}
