//! The clock of one phase of a run: when it ends, what arrived, and how long to wait for more.

use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// The length of each part of a slice.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Timing {
    pub warm_up: Duration,
    pub window: Duration,
    /// How long after the end of a phase a silent server is given up on.
    pub patience: Duration,
}

impl Timing {
    pub fn with_window(window: Duration) -> Self {
        let warm_up = (window / 6).min(Duration::from_secs(1));
        Self { warm_up, window, patience: Duration::from_secs(10) }
    }
}

/// What the generator saw in a phase.
pub struct Tally {
    pub messages: u64,
    pub elapsed: Duration,
    /// Latencies are those of a whole burst.
    pub p50_ns: f64,
    pub p99_ns: f64,
}

pub struct Meter {
    start: Instant,
    end: Instant,
    patience: Duration,
    last_progress: Instant,
    messages: u64,
    latency: Histogram<u64>,
    adopted: Option<Tally>,
}

impl Meter {
    pub fn start(length: Duration, patience: Duration) -> Self {
        let latency = Histogram::new(3).expect("three significant digits are supported");
        let start = Instant::now();
        Self {
            start,
            end: start + length,
            patience,
            last_progress: start,
            messages: 0,
            latency,
            adopted: None,
        }
    }

    pub fn length(&self) -> Duration {
        self.end - self.start
    }

    /// After this nothing new is sent, but what is under way must still arrive.
    pub fn end(&self) -> Instant {
        self.end
    }

    /// How much longer the server may be waited for, if at all.
    pub fn time_left(&self) -> Option<Duration> {
        (self.end.max(self.last_progress) + self.patience).checked_duration_since(Instant::now())
    }

    /// Records that a burst begun at `start` is complete. Returns whether to send another.
    pub fn lap(&mut self, start: Instant, messages: usize) -> Result<bool> {
        self.last_progress = Instant::now();
        self.messages += messages as u64;
        self.latency.record((self.last_progress - start).as_nanos() as u64)?;
        Ok(self.last_progress < self.end)
    }

    /// Takes another program's measurements for the phase's own.
    pub fn adopt(&mut self, tally: Tally) {
        self.adopted = Some(tally);
    }

    pub fn finish(self) -> Tally {
        let elapsed = self.start.elapsed();
        let [p50_ns, p99_ns] = [0.5, 0.99].map(|at| self.latency.value_at_quantile(at) as f64);
        self.adopted.unwrap_or(Tally { messages: self.messages, elapsed, p50_ns, p99_ns })
    }
}
