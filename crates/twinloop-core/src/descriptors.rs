//! How many descriptors the process's loops hold or are about to, so that accepting can leave room
//! for the dials and files that its clients will need.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use twinloop_engine::sys;

use crate::timer::Time;

/// How long a reading of the limit is trusted while it leaves room.
const LIMIT_LASTS: Duration = Duration::from_millis(10);

static CLAIMED: AtomicUsize = AtomicUsize::new(0);

/// A share of the process's count, which is given back on drop.
#[derive(Default)]
pub(crate) struct Claim(usize);

impl Claim {
    pub fn new(count: usize) -> Self {
        CLAIMED.fetch_add(count, Relaxed);
        Self(count)
    }

    pub fn set(&mut self, count: usize) {
        CLAIMED.fetch_add(count.wrapping_sub(self.0), Relaxed);
        self.0 = count;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The process's limit on descriptors. It may change at any time, so it is read again now and then.
#[derive(Default)]
pub(crate) struct Limit {
    value: Option<usize>,
    stale_at: Time,
}

impl Limit {
    /// Whether another client may be accepted, when the descriptors below `lowest_free` are all in use.
    pub fn has_room(&mut self, now: Time, lowest_free: usize) -> bool {
        let allows = |limit: Option<usize>| {
            limit.is_none_or(|limit| fits(limit, lowest_free, CLAIMED.load(Relaxed)))
        };
        if now >= self.stale_at || !allows(self.value) {
            *self = Self { value: sys::descriptor_limit(), stale_at: now + LIMIT_LASTS };
        }
        allows(self.value)
    }
}

/// Each count is a lower bound on what is in use: the first misses descriptors above a gap, and the
/// second those of the program's own. The reserve covers the difference too.
fn fits(limit: usize, lowest_free: usize, claimed: usize) -> bool {
    let reserve = (limit / 8).clamp((limit / 4).min(32), 256);
    // A program whose own files fill the table still serves clients with half of what is left.
    lowest_free.max(claimed) + reserve.min(claimed) < limit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_stays_free_unless_few_connections_are_open() {
        assert!(fits(1024, 800, 790) && !fits(1024, 900, 890));
        assert!(!fits(1024, 20, 900), "a gap does not hide the descriptors above it");
        assert!(fits(1024, 1000, 10) && !fits(1024, 1012, 12));
    }
}
