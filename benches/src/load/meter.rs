//! The clock of a run: a warm-up, a measured window, and a limit on waiting for the server.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

use crate::probe::Probe;

/// The length of each part of a run.
#[derive(Clone, Copy)]
pub struct Timing {
    pub warm_up: Duration,
    pub window: Duration,
    /// How long after the end of a phase a silent server is given up on.
    pub patience: Duration,
}

impl Timing {
    pub fn with_window(window: Duration) -> Self {
        let warm_up = (window / 4).clamp(Duration::from_millis(100), Duration::from_secs(1));
        Self { warm_up, window, patience: Duration::from_secs(10) }
    }
}

/// What the generator saw in the measured window.
pub struct Tally {
    pub messages: u64,
    pub elapsed: Duration,
    /// Nanoseconds that each burst took.
    pub latency: Histogram<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Setup,
    WarmUp,
    Window,
    /// Nothing new is sent, but what is under way must still arrive.
    Drain,
}

pub struct Meter<'a> {
    timing: Timing,
    probe: &'a mut dyn Probe,
    phase: Phase,
    phase_start: Instant,
    last_progress: Instant,
    tally: Tally,
}

impl<'a> Meter<'a> {
    pub fn new(timing: Timing, probe: &'a mut dyn Probe) -> Self {
        let latency = Histogram::new(3).expect("three significant digits are supported");
        let tally = Tally { messages: 0, elapsed: Duration::ZERO, latency };
        let now = Instant::now();
        Self { timing, probe, phase: Phase::Setup, phase_start: now, last_progress: now, tally }
    }

    /// Moves to the next phase if it is due. The first call starts the warm-up.
    pub fn advance(&mut self, now: Instant) -> Result<Phase> {
        if now < self.phase_end() {
            return Ok(self.phase);
        }
        self.phase = match self.phase {
            Phase::Setup => Phase::WarmUp,
            Phase::WarmUp => {
                self.probe.open()?;
                Phase::Window
            }
            Phase::Window => {
                self.tally.elapsed = now - self.phase_start;
                self.probe.close()?;
                Phase::Drain
            }
            Phase::Drain => return Ok(Phase::Drain),
        };
        self.phase_start = Instant::now();
        Ok(self.phase)
    }

    pub fn phase_end(&self) -> Instant {
        match self.phase {
            Phase::WarmUp => self.phase_start + self.timing.warm_up,
            Phase::Window => self.phase_start + self.timing.window,
            Phase::Setup | Phase::Drain => self.phase_start,
        }
    }

    /// How much longer the server may be waited for, if at all.
    pub fn time_left(&self) -> Option<Duration> {
        let limit = self.phase_end().max(self.last_progress) + self.timing.patience;
        limit.checked_duration_since(Instant::now())
    }

    /// Counts messages that have arrived.
    pub fn count(&mut self, messages: u64) {
        if self.phase == Phase::Window {
            self.tally.messages += messages;
        }
    }

    /// Records that a burst begun at `start` is complete, and returns the time.
    pub fn lap(&mut self, start: Instant) -> Result<Instant> {
        let now = Instant::now();
        self.last_progress = now;
        if self.phase == Phase::Window {
            self.tally.latency.record((now - start).as_nanos() as u64)?;
        }
        Ok(now)
    }

    pub fn finish(self) -> Result<Tally> {
        ensure!(self.tally.messages > 0, "nothing completed in the window; raise --seconds");
        Ok(self.tally)
    }
}
