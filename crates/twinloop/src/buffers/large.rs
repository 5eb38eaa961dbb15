//! The last very large buffer, kept for a moment. Fresh pages cost more than the copy into them, and
//! one very large message is often followed by another.

use std::time::Duration;

use crate::timer::Time;

const KEPT_FOR: Duration = Duration::from_secs(1);

/// The buffer is in no connection's count, so it may be at most this share of the loop's budget.
const SHARE_OF_BUDGET: usize = 8;

#[derive(Default)]
pub(crate) struct Large {
    buffer: Vec<u8>,
    /// Set when the loop first asks, as the pool has no clock.
    until: Option<Time>,
    max_capacity: usize,
}

impl Large {
    pub fn new(budget: usize) -> Self {
        Self { max_capacity: budget / SHARE_OF_BUDGET, ..Self::default() }
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if (self.buffer.capacity()..=self.max_capacity).contains(&buffer.capacity()) {
            buffer.clear();
            (self.buffer, self.until) = (buffer, None);
        }
    }

    pub fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        (self.buffer.capacity() >= len).then(|| std::mem::take(&mut self.buffer))
    }

    /// Frees the buffer if its time is up, and otherwise tells when that will be.
    #[inline]
    pub fn expire(&mut self, now: Time) -> Time {
        if self.buffer.capacity() > 0 {
            match *self.until.get_or_insert(now + KEPT_FOR) {
                until if until > now => return until,
                _ => self.buffer = Vec::new(),
            }
        }
        Time::NEVER
    }
}
