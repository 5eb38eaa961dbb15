//! The loop's time, and how much of it the loop has lost.

use std::ops::{Add, Sub};
use std::time::{Duration, Instant};

/// A longer gap between two readings, outside a wait, is lost: a callback blocked, or the process
/// was stopped.
const LONGEST_GAP: Duration = Duration::from_millis(10);

/// How often an [`Allowance`] is extended, so that a loop that is always late still ends it.
const MAX_EXTENSIONS: u8 = 3;

/// Nanoseconds since the loop was made. Sums saturate at `NEVER`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(super) u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    /// The first of `self + period`, `self + 2 * period` and so on that is after `now`.
    pub fn next_period(self, period: Duration, now: Self) -> Self {
        let period = (Self(0) + period).0.max(1);
        let missed = now.0.saturating_sub(self.0) / period;
        Self(self.0.saturating_add(period.saturating_mul(missed + 1)))
    }

    pub fn back(self, time: Duration) -> Self {
        Self(self.0.saturating_sub((Self(0) + time).0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(later.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

pub(crate) struct Clock {
    epoch: Instant,
    /// The last reading, in both forms.
    reading: Instant,
    now: Time,
    /// Until when the loop means to sleep. That time is not lost.
    sleep_until: Time,
    lost: Duration,
}

impl Clock {
    pub fn new(epoch: Instant) -> Self {
        Self { epoch, reading: epoch, now: Time(0), sleep_until: Time(0), lost: Duration::ZERO }
    }

    /// The time of the last reading.
    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    #[inline]
    pub fn reading(&self) -> Instant {
        self.reading
    }

    /// All the time in which the loop could not serve its peers.
    #[inline]
    pub fn lost(&self) -> Duration {
        self.lost
    }

    #[inline]
    pub fn time_of(&self, instant: Instant) -> Time {
        Time(0) + instant.saturating_duration_since(self.epoch)
    }

    #[inline]
    pub fn advance_to(&mut self, reading: Instant) -> Time {
        let last = self.now;
        (self.reading, self.now) = (reading, self.time_of(reading));
        // Nothing tells when a wait that ends late was interrupted, so all of it counts.
        if self.now > last.max(self.sleep_until) + LONGEST_GAP {
            self.lost += self.now - last;
        }
        self.now
    }

    #[inline]
    pub fn sleep_until(&mut self, time: Time) {
        self.sleep_until = time;
    }
}

/// The time that a peer has for something that needs the loop's help, such as a handshake.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    until: Time,
    length: Duration,
    /// The clock's lost time when it last began.
    lost_before: Duration,
    extensions: u8,
}

impl Allowance {
    pub fn new(clock: &Clock, length: Duration) -> Self {
        Self { until: clock.now + length, length, lost_before: clock.lost, extensions: 0 }
    }

    /// Starts it, unless it is running with this length already.
    pub fn keep_running<'a>(
        place: &'a mut Option<Self>,
        clock: &Clock,
        length: Duration,
    ) -> &'a mut Self {
        place.take_if(|running| running.length != length);
        place.get_or_insert(Self::new(clock, length))
    }

    /// When it ends, or `None` if it is over. At its end the peer gets back the time that the loop
    /// has lost, and a moment more if its answer may be waiting to be read.
    pub fn check(&mut self, clock: &Clock, answer_waits: impl FnOnce() -> bool) -> Option<Time> {
        if self.until <= clock.now {
            let lost = clock.lost - self.lost_before;
            if self.extensions == MAX_EXTENSIONS || (lost.is_zero() && !answer_waits()) {
                return None;
            }
            self.until = clock.now + lost.min(self.length).max(LONGEST_GAP);
            (self.lost_before, self.extensions) = (clock.lost, self.extensions + 1);
        }
        Some(self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn sleep_is_not_lost_but_oversleeping_is() {
        let epoch = Instant::now();
        let mut clock = Clock::new(epoch);
        clock.sleep_until(Time(0) + 5 * SECOND);
        clock.advance_to(epoch + 4 * SECOND);
        assert_eq!(clock.lost(), Duration::ZERO);
        clock.advance_to(epoch + 7 * SECOND);
        assert_eq!(clock.lost(), 3 * SECOND);
    }

    #[test]
    fn an_allowance_gets_lost_time_back_but_not_for_ever() {
        let epoch = Instant::now();
        let mut clock = Clock::new(epoch);
        let mut allowance = Allowance::new(&clock, SECOND);
        let ends = [5, 10, 15, 20].map(|seconds| {
            clock.advance_to(epoch + seconds * SECOND);
            allowance.check(&clock, || true).map(|until| (until - Time(0)).as_secs())
        });
        assert_eq!(ends, [Some(6), Some(11), Some(16), None]);
    }
}
