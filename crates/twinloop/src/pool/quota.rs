//! How loops share the maximum.
//!
//! A connection cannot move to another loop, but its place under the maximum can: one loop closes,
//! and the other dials. Free places go to the loop whose checkout has waited longest.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::PoolStats;

/// How much younger a loop's own checkout may be than another loop's, and still go first. Strict
/// order would cost a new connection for most checkouts of a busy group.
const LOCAL_ADVANTAGE: Duration = Duration::from_millis(50);

/// What a loop has, and what it wants.
#[derive(Clone, Copy, Default)]
pub(super) struct Report {
    pub stats: PoolStats,
    /// Connections that it is closing for other loops.
    pub yielding: usize,
    /// How many it would dial for checkouts, and when the first of those began.
    pub wanted: usize,
    pub since: Option<Instant>,
    /// How many it may dial to keep up the minimum.
    pub may_top_up: usize,
}

/// What a loop is to do. The quota counts it as done.
pub(super) struct Orders {
    pub dial: usize,
    pub give_up: usize,
    /// Whether another loop wants a connection that it has no place for.
    pub is_contested: bool,
}

struct Seat {
    /// Tells that loop's pool that it has something to do.
    waker: Waker,
    report: Report,
}

pub(super) type SeatId = u64;

pub(super) struct SharedQuota {
    min: usize,
    max: usize,
    seats: BTreeMap<SeatId, Seat>,
    next_seat: SeatId,
}

impl SharedQuota {
    pub fn new(min: usize, max: usize) -> Self {
        Self { min, max, seats: BTreeMap::new(), next_seat: 0 }
    }

    pub fn join(&mut self, waker: Waker, stats: PoolStats) -> SeatId {
        self.next_seat += 1;
        let report = Report { stats, ..Report::default() };
        self.seats.insert(self.next_seat, Seat { waker, report });
        self.next_seat
    }

    pub fn leave(&mut self, id: SeatId) {
        self.seats.remove(&id);
        for seat in self.seats.values() {
            seat.waker.wake_by_ref();
        }
    }

    pub fn stats(&self) -> impl Iterator<Item = PoolStats> {
        self.seats.values().map(|seat| seat.report.stats)
    }

    /// A loop's part of the minimum.
    pub fn share(&self, id: SeatId) -> usize {
        let (rank, loops) = (self.seats.range(..id).count(), self.seats.len());
        self.min / loops + usize::from(rank < self.min % loops)
    }

    /// Whether lending to a checkout that began at `since` would be unfair to another loop.
    pub fn would_starve(&self, id: SeatId, since: Instant) -> bool {
        let is_older = |report: &Report| {
            report.wanted > 0 && report.since.is_some_and(|other| other + LOCAL_ADVANTAGE < since)
        };
        self.free() == 0
            && self.sum(|report| report.yielding) == 0
            && self.seats.iter().any(|(other, seat)| *other != id && is_older(&seat.report))
    }

    /// Records a loop's state, decides what it does next, and wakes the loops that must follow.
    pub fn settle(&mut self, id: SeatId, report: Report) -> Orders {
        *self.report_mut(id) = report;
        let for_checkouts = self.due_to(id);
        let give_up = self.shortfall().min(report.stats.idle);
        let for_minimum = self.top_up(id);
        let report = self.report_mut(id);
        report.wanted -= for_checkouts;
        report.may_top_up = report.may_top_up.saturating_sub(for_checkouts + for_minimum);
        report.stats.open += for_checkouts + for_minimum;
        report.stats.idle -= give_up;
        report.yielding += give_up;

        let short = self.shortfall() > 0;
        for (&other, seat) in self.seats.iter().filter(|(other, _)| **other != id) {
            let must_yield = short && seat.report.stats.idle > 0;
            if must_yield || self.due_to(other) > 0 || self.top_up(other) > 0 {
                seat.waker.wake_by_ref();
            }
        }
        let wanted_elsewhere = self.sum(|report| report.wanted) - self.seats[&id].report.wanted;
        Orders { dial: for_checkouts + for_minimum, give_up, is_contested: wanted_elsewhere > 0 }
    }

    fn report_mut(&mut self, id: SeatId) -> &mut Report {
        &mut self.seats.get_mut(&id).expect("a seat lasts as long as its pool").report
    }

    fn sum(&self, count: impl Fn(&Report) -> usize) -> usize {
        self.seats.values().map(|seat| count(&seat.report)).sum()
    }

    fn free(&self) -> usize {
        self.max.saturating_sub(self.sum(|report| report.stats.open))
    }

    /// The places that are wanted, and are neither free nor about to be.
    fn shortfall(&self) -> usize {
        let wanted = self.sum(|report| report.wanted);
        wanted.saturating_sub(self.free()).saturating_sub(self.sum(|report| report.yielding))
    }

    /// The free places that are a loop's once those that have waited longer have theirs.
    fn due_to(&self, id: SeatId) -> usize {
        let own = &self.seats[&id].report;
        if own.wanted == 0 {
            return 0;
        }
        let ahead = self
            .seats
            .iter()
            .filter(|(other, seat)| (seat.report.since, **other) < (own.since, id));
        let taken = ahead.map(|(_, seat)| seat.report.wanted).sum();
        self.free().saturating_sub(taken).min(own.wanted)
    }

    /// What a loop lacks of its share, as far as no checkout wants the places.
    fn top_up(&self, id: SeatId) -> usize {
        let own = &self.seats[&id].report;
        if self.min == 0 || own.may_top_up <= own.wanted {
            return 0;
        }
        let lacking = self.share(id).saturating_sub(own.stats.open + own.wanted);
        let unwanted = self.free().saturating_sub(self.sum(|report| report.wanted));
        lacking.min(unwanted).min(own.may_top_up - own.wanted)
    }
}
