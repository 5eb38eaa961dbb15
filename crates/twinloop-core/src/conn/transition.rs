//! The changes that a connection can make by itself. None needs a loop, and none decides what
//! follows: [`Conns::update`](super::Conns::update) does that afterwards.

use std::net::SocketAddr;
use std::rc::Rc;

use twinloop_engine::{Address, Close};

use super::reserved::Item;
use super::state::{Inflow, Intent, Life, Offer, Outflow, Peer, Pressure, Sender, Told};
use super::{CloseReason, Conn, Progress, Results, Route};
use crate::id::HandlerId;
use crate::limits::Limits;
use crate::timer::Time;

/// What is to be done about the end of a connection's input.
#[derive(Debug, PartialEq)]
pub(crate) enum EndOfInput {
    /// Call `on_hangup`.
    Hangup,
    /// Call `on_end` or pass the end to the partner, and then call `end_was_told`.
    Tell,
    /// The input is not whole, so its end is never reported. Finish the connection.
    Incomplete,
}

/// Its life.
impl Conn {
    pub(super) fn connect(&mut self, peer: Address, now: Time) {
        let Life::Dialling(intent) = self.life else { unreachable!("it has connected already") };
        (self.life, self.active) = (Life::Open(intent), now);
        self.peer = match peer {
            Address::Tcp(SocketAddr::V4(addr)) => Peer::V4(addr),
            other => Peer::Other(Box::new(other)),
        };
    }

    /// Notes that the handler is about to hear of it. Tells whether that is due.
    pub fn announce(&mut self) -> bool {
        let due = !self.is_announced() && matches!(self.life, Life::Open(_) | Life::Closed);
        if due {
            self.offer = Offer::Blocked;
            self.forget_progress();
        }
        due
    }

    /// Gives it to another handler. Tells whether that one is due to hear of it.
    pub(super) fn transfer(&mut self, handler: HandlerId) -> bool {
        self.handler = handler;
        self.keep_input_for_close(false);
        self.tell_end_again();
        std::mem::replace(&mut self.offer, Offer::Unannounced) != Offer::Unannounced
    }

    /// An intent only ever moves on: from serving to finishing to closing.
    pub(super) fn intend(&mut self, next: Intent) {
        if let Life::Dialling(intent) | Life::Open(intent) = &mut self.life
            && *intent != Intent::Close
        {
            *intent = next;
        }
    }

    /// The first reason stands, except that a clean one gives way to a fault.
    pub(super) fn set_close_reason(&mut self, reason: CloseReason) {
        let first = &mut self.extra().reason;
        if first.as_ref().is_none_or(|first| first.is_clean() && !reason.is_clean()) {
            *first = Some(reason);
        }
    }

    /// Ends it, and tells how to close the socket. This is the one rule for FIN or reset: the peer
    /// is left with a clean end only if it was sent one, and has nothing more to be told.
    pub(super) fn end(&mut self, reason: CloseReason) -> Close {
        let harmless = reason.is_clean()
            || matches!(reason, CloseReason::LingerTimeout | CloseReason::LoopStopped);
        let how = if self.has_sent_fin() && harmless { Close::Graceful } else { Close::Reset };
        self.set_close_reason(reason);
        self.life = if self.is_dialling() { Life::DialFailed } else { Life::Closed };
        self.outflow = Outflow::Failed;
        how
    }

    pub fn set_limits(&mut self, limits: Rc<Limits>) {
        self.limits = limits;
        if let Some(writer) = self.writer().filter(|_| self.has_rate()) {
            writer.forbid_direct();
        }
        self.tell_writer_of_pressure();
        if let Some(deadlines) = &mut self.deadlines {
            deadlines.invalidate();
        }
    }
}

/// Its input side.
impl Conn {
    pub(super) fn pause(&mut self) {
        self.extra().pauses += 1;
    }

    pub(super) fn hold(&mut self) {
        if self.extra().holds == 0 && self.inflow == Inflow::Ended(Told::Hangup) {
            self.inflow = Inflow::Ended(Told::Nothing);
        }
        self.extra().holds += 1;
    }

    pub fn keep_input_for_close(&mut self, keep: bool) {
        if keep != self.peek(|extra| extra.input_for_close.is_some()) {
            self.extra().input_for_close = keep.then(Vec::new);
        }
    }

    pub fn set_results(&mut self, results: Results, now: Time) {
        (self.results, self.active) = (results, now);
    }

    /// A new route starts afresh: it is offered all the kept input, and its end.
    pub fn set_route(&mut self, route: Route) {
        if let Route::Waiting(_) = route {
            self.forget_progress();
            self.tell_end_again();
        }
        self.extra().route = route;
    }

    fn forget_progress(&mut self) {
        if let Some(kept) = &mut self.kept {
            kept.progress = Progress::default();
        }
    }

    fn tell_end_again(&mut self) {
        if let Inflow::Ended(told) = &mut self.inflow {
            *told = Told::Nothing;
        }
    }

    /// Has the kept input offered as soon as the connection is ready.
    pub(super) fn offer_again(&mut self) {
        if self.offer == Offer::UpToDate {
            self.offer = Offer::Due;
        }
    }

    pub(super) fn end_input(&mut self) {
        if !self.input_has_ended() {
            self.inflow = Inflow::Ended(Told::Nothing);
        }
    }

    /// Takes the next step towards reporting the end of input, if one is due.
    pub fn next_end_of_input(&mut self) -> Option<EndOfInput> {
        let Inflow::Ended(told @ (Told::Nothing | Told::Hangup)) = self.inflow else { return None };
        let held = self.peek(|extra| extra.holds > 0);
        let failed = self.outflow == Outflow::Failed;
        let truncated = self.layer().is_some_and(|layer| layer.expects_more());
        let (told, step) = match self.offer {
            _ if !self.is_serving() => return None,
            Offer::UpToDate if failed || truncated => (Told::End, EndOfInput::Incomplete),
            Offer::UpToDate => (Told::Telling, EndOfInput::Tell),
            Offer::Blocked if held && failed => (Told::End, EndOfInput::Incomplete),
            Offer::Blocked if held && told == Told::Nothing => (Told::Hangup, EndOfInput::Hangup),
            _ => return None,
        };
        self.inflow = Inflow::Ended(told);
        Some(step)
    }

    /// Tells whether the end stays told. It does not if `on_end` passed the connection on.
    pub fn end_was_told(&mut self) -> bool {
        let stays = self.inflow == Inflow::Ended(Told::Telling);
        if stays {
            self.inflow = Inflow::Ended(Told::End);
        }
        stays
    }
}

/// Its output side.
impl Conn {
    /// Queues FIN, unless the output has an end already.
    pub(super) fn queue_fin(&mut self, stopping: bool) {
        if self.takes_writes() {
            self.outflow = Outflow::EndQueued(Close::Graceful);
            self.set_close_reason(match (self.inflow, stopping) {
                (Inflow::Ended(Told::Hangup | Told::Telling | Told::End), _) => {
                    CloseReason::PeerClosed
                }
                (_, false) => CloseReason::Closed,
                (_, true) => CloseReason::Shutdown,
            });
        }
    }

    /// Makes the output's end a reset, which follows once the peer has acknowledged the rest.
    pub(super) fn end_with_reset(&mut self) {
        if let Outflow::EndQueued(end) | Outflow::EndReleased(end) | Outflow::Ended(end) =
            &mut self.outflow
        {
            *end = Close::Reset;
        }
    }

    /// How much of the backlog is ahead of every hold.
    #[inline]
    pub(super) fn releasable(&self) -> usize {
        self.first_hold().map_or(self.backlog, |at| (at - self.bytes_written) as usize)
    }

    /// Lets go to the kernel what is queued now, as far as no hold keeps it back.
    #[inline]
    pub(super) fn release(&mut self) {
        self.released = self.releasable();
        if let Outflow::EndQueued(end) = self.outflow
            && !self.holds_back_the_end()
        {
            self.outflow = Outflow::EndReleased(end);
        }
    }

    /// Keeps back what is written from here on, and returns the hold's number.
    pub(super) fn hold_output(&mut self) -> u32 {
        let number = self.next_hold_number();
        self.hold_output_as(number);
        number
    }

    /// Like `hold_output`, but from the first reply that is due.
    pub(super) fn hold_replies(&mut self) -> u32 {
        let hold = (self.next_hold_number(), self.write_offset());
        self.extra().output_holds.push_back(hold);
        hold.0
    }

    fn next_hold_number(&mut self) -> u32 {
        // The upper half of the numbers is the second writer's.
        let last = &mut self.extra().last_hold;
        *last = (*last + 1) & (u32::MAX >> 1);
        *last
    }

    pub(super) fn hold_output_as(&mut self, number: u32) {
        let at = self.write_offset();
        match self.reserved_mut() {
            Some(reserved) => reserved.push(Item::Hold(number)),
            None => self.extra().output_holds.push_back((number, at)),
        }
    }

    /// Counts bytes that have just been put in the queue that takes writes.
    #[inline]
    pub(super) fn count_written(&mut self, len: usize) {
        match self.reserved_mut() {
            Some(reserved) => reserved.push(Item::Bytes(len)),
            None => self.backlog += len,
        }
    }

    pub(super) fn lift_output_hold(&mut self, number: u32) {
        let holds = &mut self.extra().output_holds;
        if let Some(position) = holds.iter().position(|(other, _)| *other == number) {
            holds.remove(position);
        } else if let Some(reserved) = self.reserved_mut() {
            reserved.lift_hold(number);
        }
        self.yield_to_writer();
    }

    /// Notes that the engine has not handed a batch straight back.
    pub(super) fn note_blocked(&mut self) {
        if self.sender == Sender::InFlight {
            self.sender = Sender::Blocked;
        }
    }

    pub fn note_room(&mut self) {
        if self.sender == Sender::AwaitingRoom {
            self.sender = Sender::Idle;
        }
    }

    pub fn writable_was_told(&mut self) {
        if self.pressure == Pressure::Relieved {
            self.pressure = Pressure::Low;
        }
    }
}

#[cfg(test)]
mod tests;
