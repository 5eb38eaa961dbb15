use std::fmt;
use std::time::Duration;

/// Bounds of 1 µs, 2 µs, 4 µs and so on up to about 8 s, and one bucket with none.
const BUCKETS: usize = 25;

/// A histogram of durations. Each bucket's upper bound is twice the previous one, from 1 µs to
/// about 8 s, and a last bucket holds anything longer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    nanos: u64,
}

impl Histogram {
    #[inline]
    pub(crate) fn record(&mut self, time: Duration) {
        let nanos = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let micros_below = nanos.saturating_sub(1) / 1000;
        let bucket = (u64::BITS - micros_below.leading_zeros()) as usize;
        self.counts[bucket.min(BUCKETS - 1)] += 1;
        self.nanos = self.nanos.wrapping_add(nanos);
    }

    /// How many durations have been recorded.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the recorded durations.
    pub fn sum(&self) -> Duration {
        Duration::from_nanos(self.nanos)
    }

    /// Each bucket's inclusive upper bound and its count, which is not cumulative. The last bucket
    /// has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let bound =
            |bucket: usize| (bucket + 1 < BUCKETS).then(|| Duration::from_micros(1 << bucket));
        self.counts.iter().enumerate().map(move |(bucket, count)| (bound(bucket), *count))
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.buckets().filter(|(_, count)| *count > 0)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_falls_in_the_first_range_that_reaches_it() {
        for nanos in [0, 1, 1000, 1001, 2000, 2001, 1_024_000, 1_024_001, 8_388_608_001, u64::MAX] {
            let (mut histogram, time) = (Histogram::default(), Duration::from_nanos(nanos));
            histogram.record(time);
            let first = histogram.buckets().find(|(bound, _)| bound.is_none_or(|it| time <= it));
            assert_eq!((first.unwrap().1, histogram.count(), histogram.sum()), (1, 1, time));
        }
    }
}
