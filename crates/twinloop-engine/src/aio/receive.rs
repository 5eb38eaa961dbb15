//! Receiving, into buffers that the kernel picks. A socket that has input gets one read a turn. One
//! that waits for more gets a multishot receive, which saves arming a poll for each message and ends
//! after a bufferful.

use std::collections::VecDeque;
use std::ptr;

use io_uring::{cqueue, opcode, squeue};
use rustix::event::PollFlags;

use super::ring::{Completion, Op};
use super::socket::{Slot, State, open};
use super::{Aio, buffers};
use crate::read_queue::{ReadQueue, is_bulk};
use crate::{Event, Token, sys};

/// `IORING_RECVSEND_POLL_FIRST`: wait for input before trying to read.
const POLL_FIRST: u16 = 1;

/// Sockets whose next receive starts with the next `enter`, by when a pause has had its say.
#[derive(Default)]
pub(super) struct Queues {
    drained: VecDeque<Token>,
    /// Sockets known to have input. They take turns, as many at a time as there are buffers.
    with_input: ReadQueue,
    pub multishot: bool,
}

impl Queues {
    pub fn push(&mut self, id: Token, slot: &mut Slot, has_input: bool) {
        if !slot.state.contains(State::QUEUED) {
            slot.state.insert(State::QUEUED);
            match has_input {
                true => self.with_input.push(id, slot.state.contains(State::BULK)),
                false => self.drained.push_back(id),
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Input,
    /// No input yet, and no buffer to spare in this turn. A multishot receive would fail, as it
    /// asks for a buffer before it looks for input.
    NoBuffer,
    Nothing,
}

impl Aio {
    /// Starts the queued receives, and tells whether some had to stay behind.
    pub(super) fn arm_receives(&mut self) -> bool {
        self.buffers.replenish();
        let scarce = self.receives.with_input.len() >= self.buffers.available();
        self.receives.with_input.begin_turn();
        for _ in 0..self.buffers.available() {
            let Some(id) = self.receives.with_input.pop() else { break };
            self.start_receive(id, Expect::Input);
        }
        while let Some(id) = self.receives.drained.pop_front() {
            self.start_receive(id, if scarce { Expect::NoBuffer } else { Expect::Nothing });
        }
        !self.receives.with_input.is_empty()
    }

    fn start_receive(&mut self, id: Token, expect: Expect) {
        // The token may have been closed, or even reused, since it was queued.
        let Some(slot) = open(&mut self.sockets, id) else { return };
        let due = slot.state.contains(State::QUEUED | State::READING);
        slot.state.remove(State::QUEUED);
        if due {
            debug_assert!(!slot.state.contains(State::RECEIVING));
            slot.state.insert(State::RECEIVING);
            // A connection with a single request is spared the check that a multishot one needs.
            let lasts = self.receives.multishot && slot.state.contains(State::HAS_READ);
            let entry = if lasts && expect == Expect::Nothing {
                slot.state.insert(State::UNCHECKED);
                let budget = self.buffers.size() as u32;
                opcode::RecvMulti::new(slot.fd(), buffers::GROUP).total_len(budget).build()
            } else {
                let hint = if expect == Expect::Input { 0 } else { POLL_FIRST };
                let receive = opcode::Recv::new(slot.fd(), ptr::null_mut(), 0).ioprio(hint);
                receive.buf_group(buffers::GROUP).build()
            };
            // SAFETY: the buffer comes from the buffer ring, which outlives every receive, and
            // RECEIVING keeps the descriptor open.
            unsafe { self.ring.start(Op::Receive, id, entry.flags(squeue::Flags::BUFFER_SELECT)) };
        }
    }

    pub(super) fn on_receive(&mut self, done: Completion) -> Option<Event> {
        let id = done.id;
        let len = done.result.max(0) as usize;
        // SAFETY: this completion, which is seen once, names the buffer and the length.
        let buffer =
            cqueue::buffer_select(done.flags).map(|b| unsafe { self.buffers.take(b, len) });
        let goes_on = cqueue::more(done.flags);
        let over = if goes_on { State::empty() } else { State::RECEIVING };
        let is_open = self.settle(id, over).is_some();
        let data = match buffer {
            Some(buffer) if is_open && len > 0 => Some(Event::Data(id, buffer)),
            Some(unused) => {
                self.buffers.recycle(unused);
                None
            }
            None => None,
        };
        let slot = open(&mut self.sockets, id)?;
        if len > 0 {
            slot.state.set(State::BULK, is_bulk(len, self.buffers.size()));
        }
        if goes_on {
            if slot.state.contains(State::UNCHECKED) {
                slot.state.remove(State::UNCHECKED);
                // Data and a hang-up that both come while the kernel arms its poll are one wake-up,
                // which the data uses. The next receive finds the end.
                if sys::may_have(&slot.socket, PollFlags::RDHUP) {
                    self.ring.cancel(Op::Receive, id);
                }
            }
            return data;
        }
        let has_input = match -done.result {
            ..0 => {
                slot.state.insert(State::HAS_READ);
                cqueue::sock_nonempty(done.flags)
            }
            libc::ENOBUFS => true,
            libc::ECANCELED | libc::EAGAIN | libc::EINTR => false,
            _ => {
                slot.state.insert(State::INPUT_ENDED);
                return Some(Event::InputEnded(id, done.outcome().map(drop)));
            }
        };
        if slot.state.contains(State::READING) {
            self.receives.push(id, slot, has_input);
        } else {
            self.events.push_back(Event::ReadStopped(id));
        }
        data
    }
}
