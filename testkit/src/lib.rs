//! What the tests of every package share: running on each engine, real clients and real programs.

mod client;
mod disk;
mod engines;
mod metrics;
mod pattern;
mod process;
#[cfg(target_os = "linux")]
mod service;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

#[cfg(target_os = "linux")]
pub use self::service::Service;
pub use client::{Stream, connect};
pub use disk::{DiskControls, with_disk_controls, without_files};
pub use engines::{available, engines};
pub use metrics::Metrics;
pub use pattern::Pattern;
pub use process::{Program, Signal, Usage, example, isolated};
pub use twinloop_engine::EngineKind;

/// How long a test waits for something that should happen, before it fails instead of hanging.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Runs `body` on a thread, so that a hang fails the test.
#[track_caller]
pub fn in_time<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, outcome) = mpsc::channel();
    thread::spawn(move || sender.send(body()));
    outcome.recv_timeout(PATIENCE).expect("it hung or panicked")
}

/// Polls for a state that no event announces, such as a count in `/proc`.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
