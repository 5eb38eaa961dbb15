//! Fewer wake-ups in a long, fast transfer. Waking costs more than splicing, so the loop asks to
//! hear of the socket only when a pipeful waits. A short deadline fetches the last bytes.

use std::time::Duration;

use twinloop_engine::sys;

use super::pipe;
use crate::Cx;
use crate::conn::Slot;
use crate::timer::Time;

/// How much must flow one way, unanswered, so that no ordinary reply has its end delayed.
const RUN_BYTES: usize = 4 << 20;
/// How much must come after a pause, before the loop waits for pipefuls again.
const RESUME_BYTES: usize = 512 << 10;
const LONGEST_WAIT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Pace {
    /// Bytes spliced since the other direction last carried any, which would make this a dialogue.
    run: usize,
    /// How many the other direction had carried then.
    answered: u64,
    /// While the threshold is raised, when to lower it if no pipeful has come.
    until: Option<Time>,
}

impl Cx {
    fn pace(&mut self, slot: Slot) -> Option<&mut Pace> {
        Some(&mut self.conns[slot].extra.as_mut()?.relay.as_mut()?.pace)
    }

    /// Notes a splice from the socket.
    pub(super) fn add_to_run(&mut self, slot: Slot, len: usize) {
        let answered = self.conns[slot].write_offset();
        let Some(pace) = self.pace(slot) else { return };
        pace.run = pace.run.saturating_add(len);
        if std::mem::replace(&mut pace.answered, answered) != answered {
            pace.run = len;
            self.pause_run(slot);
        }
    }

    /// Called when the loop begins to wait for the socket.
    pub(super) fn keep_pace(&mut self, slot: Slot) {
        let until = self.time + LONGEST_WAIT;
        let Some(pace) = self.pace(slot) else { return };
        if pace.run >= RUN_BYTES {
            if pace.until.replace(until).is_none() {
                self.set_threshold(slot, pipe::CAPACITY);
            }
            self.review(slot);
        }
    }

    /// Hears of every byte again, until the flow has picked up.
    pub(super) fn pause_run(&mut self, slot: Slot) {
        let Some(pace) = self.pace(slot) else { return };
        pace.run = pace.run.min(RUN_BYTES - RESUME_BYTES);
        if pace.until.take().is_some() {
            self.set_threshold(slot, 1);
        }
    }

    /// Pauses a run whose pipeful has not come, and returns when to look again.
    pub(crate) fn judge_pace(&mut self, slot: Slot) -> Time {
        let now = self.time;
        let waiting = self.conns[slot].relay().is_some_and(|r| r.reader == super::Reader::Watching);
        match self.pace(slot).and_then(|pace| pace.until).filter(|_| waiting) {
            Some(until) if until > now => return until,
            Some(_) => self.pause_run(slot),
            None => {}
        }
        Time::NEVER
    }

    fn set_threshold(&self, slot: Slot, bytes: usize) {
        // Lowering it reports the bytes that wait. Neither can fail on an open socket.
        if let Some(socket) = self.engine.os_socket(slot) {
            let _ = sys::set_read_threshold(&socket, bytes as i32);
        }
    }
}
