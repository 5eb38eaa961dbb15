use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

use crate::sim::faults::pick;

/// How badly a simulated disk behaves. A chance is from 0 (never) to 1 (always).
///
/// Whatever is set here, a power cut keeps, loses or tears each sector that was not synced, and
/// keeps or forgets each change of a name whose folder was not synced.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct DiskFaults {
    pub(in crate::sim) latency: RangeInclusive<Duration>,
    pub(in crate::sim) sync_time: RangeInclusive<Duration>,
    pub(in crate::sim) power_cuts: f64,
    pub(in crate::sim) kills: f64,
    pub(super) failed_writes: f64,
    pub(super) failed_syncs: f64,
    pub(super) capacity: u64,
}

impl DiskFaults {
    /// A fast disk of unlimited size, on which nothing fails: 10 µs an operation, and 100 µs a
    /// sync.
    pub fn none() -> Self {
        Self {
            latency: Duration::from_micros(10)..=Duration::from_micros(10),
            sync_time: Duration::from_micros(100)..=Duration::from_micros(100),
            power_cuts: 0.0,
            kills: 0.0,
            failed_writes: 0.0,
            failed_syncs: 0.0,
            capacity: u64::MAX,
        }
    }

    /// A disk on which nothing fails, and a sync takes up to 50 ms. The seed picks how slow it is.
    pub fn slow(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed.rotate_left(16) ^ 2);
        let up_to = |micros| Duration::from_micros(10)..=Duration::from_micros(micros);
        let latency = up_to(pick(rng, [20, 200, 5_000]));
        Self::none().latency(latency).sync_time(up_to(pick(rng, [200, 5_000, 50_000])))
    }

    /// [`slow`](Self::slow), with power cuts, kills, and writes and syncs that fail.
    pub fn hostile(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed.rotate_left(48) ^ 3);
        Self::slow(seed)
            .power_cuts(pick(rng, [0.002, 0.005, 0.015]))
            .kills(pick(rng, [0.0, 0.005, 0.015]))
            .failed_writes(pick(rng, [0.0, 0.0, 0.02]))
            .failed_syncs(pick(rng, [0.0, 0.01, 0.05]))
    }

    /// The time that an operation takes, apart from syncing.
    pub fn latency(self, latency: RangeInclusive<Duration>) -> Self {
        Self { latency, ..self }
    }

    /// The further time that it takes to sync a file or a folder, or to make a write durable.
    pub fn sync_time(self, sync_time: RangeInclusive<Duration>) -> Self {
        Self { sync_time, ..self }
    }

    /// The chance that the power is cut just before an operation takes effect, and again before it
    /// is synced or reported. This reaches the operations of a host's start-up too.
    pub fn power_cuts(self, power_cuts: f64) -> Self {
        Self { power_cuts, ..self }
    }

    /// The chance that the process is killed at each of those moments.
    pub fn kills(self, kills: f64) -> Self {
        Self { kills, ..self }
    }

    /// The chance that a write fails, after some of its bytes or none.
    pub fn failed_writes(self, failed_writes: f64) -> Self {
        Self { failed_writes, ..self }
    }

    /// The chance that a sync fails. As on Linux, the sectors then count as clean, so that a second
    /// sync succeeds without them, and reads may still find them in the page cache.
    pub fn failed_syncs(self, failed_syncs: f64) -> Self {
        Self { failed_syncs, ..self }
    }

    /// How many bytes the lengths of all files may add up to. Past that, the disk is full.
    pub fn capacity(self, capacity: u64) -> Self {
        Self { capacity, ..self }
    }
}
