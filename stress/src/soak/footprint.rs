//! What the process holds while no client is connected.

use std::alloc::System;
use std::fmt;

use anyhow::{Result, ensure};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use twinloop_testkit::Usage;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The most spare buffers that a loop keeps. A short warm-up may not have filled its pool.
const POOL_PER_LOOP: usize = 16 << 20;

/// The allocator keeps some of what is freed, the clients' buffers included.
const RESIDENT_SLACK: usize = 32 << 20;

/// What may stay allocated once the group is gone: the test pattern, and lazy statics.
const STATIC_SLACK: usize = (1 << 20) + (64 << 10);

#[derive(Clone, Copy)]
pub struct Footprint {
    descriptors: usize,
    /// Bytes that are allocated and not freed.
    heap: usize,
    resident: usize,
}

impl Footprint {
    pub fn now() -> Self {
        let (usage, heap) = (Usage::own(), ALLOCATOR.stats());
        let heap = heap.bytes_allocated.saturating_sub(heap.bytes_deallocated);
        Self { descriptors: usage.descriptors(), heap, resident: usage.memory() }
    }

    /// Raises this baseline's memory to what `now` has. Descriptors need no warming up.
    pub fn warm_up(&mut self, now: Self) {
        (self.heap, self.resident) = (self.heap.max(now.heap), self.resident.max(now.resident));
    }

    pub fn check(&self, now: Self, loops: usize) -> Result<()> {
        let pools = loops * POOL_PER_LOOP;
        ensure!(
            now.resident <= self.resident + pools + RESIDENT_SLACK,
            "it grew from {self} to {now}"
        );
        self.check_within(now, pools)
    }

    pub fn check_after_stop(&self, now: Self) -> Result<()> {
        self.check_within(now, STATIC_SLACK)
    }

    fn check_within(&self, now: Self, slack: usize) -> Result<()> {
        let level = now.descriptors == self.descriptors && now.heap <= self.heap + slack;
        ensure!(level, "it grew from {self} to {now}");
        Ok(())
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (descriptors, heap, resident) =
            (self.descriptors, self.heap >> 10, self.resident >> 10);
        write!(f, "{descriptors} descriptors, {heap} KiB of heap, {resident} KiB resident")
    }
}
