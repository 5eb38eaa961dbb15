//! Two connections joined, so that each one's input is the other's output.

mod pace;
mod pipe;
mod splice;

use self::pace::Pace;
pub(crate) use self::pipe::{Pipe, Pipes};
use self::splice::Reader;
use crate::conn::{Conn, Progress, Slot, State};
use crate::notice::Notice;
use crate::{CloseReason, ConnId, Cx};

/// One direction of a relay, kept by the connection that it reads.
pub(crate) struct Relay {
    partner: ConnId,
    reader: Reader,
    pace: Pace,
}

impl Conn {
    #[inline]
    fn relay(&self) -> Option<&Relay> {
        self.extra.as_ref()?.relay.as_ref()
    }

    /// Where its input goes, if it is relayed.
    #[inline]
    pub(crate) fn partner(&self) -> Option<ConnId> {
        self.relay().map(|relay| relay.partner)
    }
}

impl Cx {
    /// Joins two connections until they end, with backpressure each way.
    ///
    /// Input that is buffered goes first. FIN passes on in each direction by itself. If one side
    /// breaks, the other is reset once it has received what came before. Bulk traffic between plain
    /// sockets goes by `splice`. The handlers get no more input, and still get `on_close`.
    ///
    /// Either side may be dialling: no input is taken until it connects, so `on_dial_failed` can
    /// relay the other side elsewhere, or write to it and close it. Otherwise that side is reset.
    ///
    /// Returns `false`, and changes nothing, if either is stale, closing or in another relay.
    ///
    /// ```
    /// # use twinloop::*;
    /// # struct Proxy;
    /// # impl Handler for Proxy {
    /// fn on_accept(&mut self, cx: &mut Cx, client: ConnId, _: &Address) {
    ///     let backend = cx.dial("localhost:6379");
    ///     cx.relay(client, backend);
    /// }
    /// # }
    /// ```
    pub fn relay(&mut self, a: ConnId, b: ConnId) -> bool {
        // A dial that failed at once is still joined, so that its failure is passed on.
        let usable =
            |conn: &Conn| conn.is(State::DIALLING) || !conn.is(State::CLOSING | State::DEAD);
        let living = |id| self.conns.get(id).is_some_and(|conn| !conn.is(State::DEAD));
        let free =
            |id| self.conns.get(id).is_some_and(|c| usable(c) && !c.partner().is_some_and(living));
        if a == b || !free(a) || !free(b) {
            return false;
        }
        for (from, partner) in [(a, b), (b, a)] {
            self.leave_relay(from.slot);
            let conn = &mut self.conns[from.slot];
            conn.extra().relay =
                Some(Relay { partner, reader: Reader::Engine, pace: Pace::default() });
            conn.raise(State::RELAYED | State::RELAY_PENDING);
            conn.lower(State::END_TOLD);
            self.pipes.add_user();
            self.link(from, partner).detach();
            self.refresh(from.slot);
        }
        self.notices.push(Notice::Relayed(a));
        true
    }

    /// Lets the input flow, if both sides are connected.
    pub(crate) fn start_relay(&mut self, id: ConnId) {
        let Some(partner) = self.conns.get(id).and_then(Conn::partner) else { return };
        if [id, partner].iter().all(|side| self.conns.unless(*side, State::DIALLING).is_some()) {
            for side in [id, partner] {
                let conn = &mut self.conns[side.slot];
                conn.lower(State::RELAY_PENDING);
                conn.input.iter_mut().for_each(|kept| kept.progress = Progress::default());
                self.refresh(side.slot);
                if self.is_stopping() {
                    self.review(side.slot);
                }
            }
        }
    }

    /// Has the connection that feeds this one look at its input again.
    pub(crate) fn resume_partner(&self, slot: Slot) {
        self.conns[slot].partner().into_iter().for_each(|id| self.notices.push(Notice::Resume(id)));
    }

    fn leave_relay(&mut self, slot: Slot) -> Option<ConnId> {
        let partner = self.conns[slot].partner()?;
        self.stop_splicing(slot);
        let conn = &mut self.conns[slot];
        conn.extra().relay = None;
        conn.lower(State::RELAYED | State::RELAY_PENDING);
        self.pipes.remove_user();
        Some(partner)
    }

    /// Passes a connection's ending on, after its last callback.
    pub(crate) fn end_relay(&mut self, slot: Slot, clean: bool) {
        let id = self.conns.id(slot);
        let Some(partner) = self.leave_relay(slot) else { return };
        if self.conns.get(partner).is_none_or(|other| other.partner() != Some(id)) {
            return;
        }
        self.leave_relay(partner.slot);
        let other = &mut self.conns[partner.slot];
        if clean || other.is(State::CLOSING | State::DEAD) {
            self.close(partner);
        } else {
            other.raise(State::RESET_AFTER);
            self.close_because(partner.slot, CloseReason::RelayBroken);
        }
    }
}
