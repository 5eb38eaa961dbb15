//! The bound on the buffers of all a loop's connections together.

use std::cmp::Reverse;

use twinloop_engine::Close;

use super::{CloseReason, Conn, State};
use crate::Cx;

impl Conn {
    /// About how many bytes closing it would free.
    fn holding(&self) -> usize {
        let front = if self.released > 0 || self.is(State::SENDING) { self.front_kib } else { 0 };
        let queued = self.backlog_in_memory().max((front as usize) << 10);
        let output = if self.is(State::FAILED) { 0 } else { queued };
        output + self.input.as_ref().map_or(0, |kept| kept.capacity())
    }
}

impl Cx {
    /// Tells whether the buffers are within the budget, and closes connections if not.
    #[inline]
    pub(crate) fn within_budget(&mut self) -> bool {
        let within = self.buffers.in_use() <= self.config.max_buffered;
        if !within {
            self.shed();
        }
        within
    }

    /// Closes the largest holders. It frees a little extra, so that the scan is not soon repeated.
    #[cold]
    fn shed(&mut self) {
        // Batches of connections that are closed already are on their way back from the engine.
        let returning = |conn: &Conn| conn.state.contains(State::DEAD | State::SENDING);
        let conns = self.conns.iter().map(|(_, conn)| conn);
        let mut promised: usize = conns.filter(|conn| returning(conn)).map(Conn::holding).sum();
        let budget = self.config.max_buffered;
        if self.buffers.in_use().saturating_sub(promised) <= budget {
            return;
        }
        let mut holders = self.conns.select(|conn| !conn.is(State::DEAD) && conn.holding() > 0);
        holders.sort_by_key(|id| Reverse(self.conns[id.slot].holding()));
        for id in holders {
            self.kill(id.slot, CloseReason::MemoryLimit, Close::Reset);
            let conn = &self.conns[id.slot];
            promised += if returning(conn) { conn.holding() } else { 0 };
            if self.buffers.in_use().saturating_sub(promised) <= budget - budget / 16 {
                break;
            }
        }
    }
}
