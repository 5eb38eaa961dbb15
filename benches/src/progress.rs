//! The progress bar. It is drawn between slices, and only on a terminal.

use std::fmt::Display;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const STEPS_PER_CONTEST: u64 = 100;

pub struct Progress {
    bar: ProgressBar,
    begun: u64,
}

impl Progress {
    pub fn new(contests: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:40} {percent:>3}% {elapsed:>4} {msg}");
        let bar = ProgressBar::new(contests as u64 * STEPS_PER_CONTEST)
            .with_style(style.expect("a valid template"))
            .with_finish(ProgressFinish::AndClear);
        Self { bar, begun: 0 }
    }

    pub fn begin(&mut self, contest: &str) {
        self.begun += 1;
        self.bar.set_message(contest.to_owned());
        self.reach(0.0);
    }

    /// Shows that this share of the current contest is over.
    pub fn reach(&self, share: f64) {
        let steps = (self.begun as f64 - 1.0 + share.min(1.0)) * STEPS_PER_CONTEST as f64;
        self.bar.set_position(steps as u64);
    }

    /// Prints to standard output, above the bar.
    pub fn print(&self, text: impl Display) {
        self.bar.suspend(|| println!("{text}"));
    }
}
