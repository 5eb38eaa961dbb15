//! The checkouts that have yet to hear their answer. Joining, leaving and cancelling take constant
//! time, and allocate nothing.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use slab::Slab;
use twinloop_engine::once::Once;

use super::PoolError;
use crate::{ConnId, Cx};

/// Has a checkout's answer delivered in the next turn.
pub(super) type Waiter = Once<Cx, ()>;

pub(super) type Answer = Result<ConnId, PoolError>;

/// Names a checkout. Its serial number gives its place in the queue.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub index: u32,
    serial: u64,
}

struct Entry {
    serial: u64,
    /// When it began to wait, which is the end of the turn in which it was made. So a turn's
    /// checkouts share one reading of the clock, and none times out early.
    since: Option<Instant>,
    stage: Stage,
}

enum Stage {
    /// It is being made, or its answer is being delivered.
    InHand,
    Waiting(Waiter),
    Answered(Answer),
    /// It was cancelled while its answer was on the way.
    Unwanted(Answer),
}

#[derive(Default)]
pub(super) struct CheckoutQueue {
    entries: Slab<Entry>,
    /// Those that wait, oldest first. Cancelled ones stay among them, but never at the front.
    order: VecDeque<Ticket>,
    waiting: usize,
    /// Those that have come to wait in this turn.
    newcomers: Vec<Ticket>,
    serial: u64,
}

impl CheckoutQueue {
    /// How many wait.
    pub fn len(&self) -> usize {
        self.waiting
    }

    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    /// Begins a checkout, which must next [wait](Self::wait) or get its [answer](Self::answer).
    #[inline]
    pub fn begin(&mut self) -> Ticket {
        self.serial += 1;
        let entry = Entry { serial: self.serial, since: None, stage: Stage::InHand };
        Ticket { index: self.entries.insert(entry) as u32, serial: self.serial }
    }

    /// Queues a checkout. One whose connection was lost on the way gets its old place back.
    #[inline]
    pub fn wait(&mut self, index: u32, waiter: Waiter) {
        let entry = &mut self.entries[index as usize];
        let ticket = Ticket { index, serial: entry.serial };
        entry.stage = Stage::Waiting(waiter);
        self.waiting += 1;
        self.newcomers.push(ticket);
        if ticket.serial == self.serial {
            self.order.push_back(ticket);
        } else {
            let place = self.order.partition_point(|other| other.serial < ticket.serial);
            self.order.insert(place, ticket);
        }
    }

    #[inline]
    pub fn answer(&mut self, index: u32, answer: Answer) {
        self.entries[index as usize].stage = Stage::Answered(answer);
    }

    /// Answers the first checkout that waits, if there is one.
    #[inline]
    pub fn answer_first(&mut self, cx: &mut Cx, answer: Answer) {
        let Some(first) = self.order.pop_front() else { return };
        let stage = &mut self.entries[first.index as usize].stage;
        let Stage::Waiting(waiter) = mem::replace(stage, Stage::Answered(answer)) else {
            unreachable!("the front of the queue is never a cancelled checkout");
        };
        self.note_departure();
        waiter.call(cx, &mut ());
    }

    /// Takes a checkout's answer, and tells whether it is still wanted. The checkout must next
    /// [wait](Self::wait) again or [end](Self::end).
    #[inline]
    pub fn take_answer(&mut self, index: u32) -> (Answer, bool) {
        match mem::replace(&mut self.entries[index as usize].stage, Stage::InHand) {
            Stage::Answered(answer) => (answer, true),
            Stage::Unwanted(answer) => (answer, false),
            Stage::InHand | Stage::Waiting(_) => unreachable!("a delivery follows an answer"),
        }
    }

    #[inline]
    pub fn end(&mut self, index: u32) {
        self.entries.remove(index as usize);
    }

    /// Cancels a checkout, unless it is over. If it was waiting, the caller drops its closure.
    pub fn cancel(&mut self, ticket: Ticket) -> Option<Waiter> {
        self.get(ticket)?;
        let stage = &mut self.entries[ticket.index as usize].stage;
        match mem::replace(stage, Stage::InHand) {
            Stage::Waiting(waiter) => {
                self.end(ticket.index);
                self.note_departure();
                return Some(waiter);
            }
            Stage::Answered(answer) | Stage::Unwanted(answer) => *stage = Stage::Unwanted(answer),
            Stage::InHand => {}
        }
        None
    }

    fn get(&self, ticket: Ticket) -> Option<&Entry> {
        self.entries.get(ticket.index as usize).filter(|entry| entry.serial == ticket.serial)
    }

    #[inline]
    fn note_departure(&mut self) {
        self.waiting -= 1;
        while self.order.front().is_some_and(|first| self.get(*first).is_none()) {
            self.order.pop_front();
        }
        if self.order.len() > 2 * self.waiting + 64 {
            self.order = self.order.iter().copied().filter(|it| self.get(*it).is_some()).collect();
        }
    }

    /// Starts the clocks of the newcomers.
    pub fn start_clocks(&mut self, now: impl FnOnce() -> Instant) {
        if self.newcomers.is_empty() {
            return;
        }
        let now = now();
        for ticket in self.newcomers.drain(..) {
            let entry = self.entries.get_mut(ticket.index as usize);
            if let Some(entry) = entry.filter(|entry| entry.serial == ticket.serial) {
                entry.since.get_or_insert(now);
            }
        }
    }

    /// When the checkout with `ahead` others before it began to wait.
    pub fn since(&self, ahead: usize) -> Option<Instant> {
        self.order.iter().filter_map(|ticket| self.get(*ticket)).nth(ahead)?.since
    }
}
