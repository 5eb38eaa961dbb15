//! The pauses between attempts to connect.

use std::time::{Duration, Instant};

#[derive(Debug, Default)]
pub(crate) struct Pauses {
    /// The last pause before jitter, and its end.
    last: Option<(Duration, Instant)>,
}

impl Pauses {
    /// The end of the pause, if one is in force.
    pub fn until(&self, now: Instant) -> Option<Instant> {
        self.last.map(|(_, until)| until).filter(|until| now < *until)
    }

    /// Starts a pause, unless one is in force: attempts that fail together count once.
    ///
    /// The pause returns to `first` only after `max` has passed without a failure. If a successful
    /// connect reset it, a server that accepts and hangs up would be dialled at the shortest pause
    /// for ever.
    pub fn start(&mut self, now: Instant, random: u64, first: Duration, max: Duration) {
        let pause = match self.last {
            Some((_, until)) if now < until => return,
            Some((pause, until)) if now < until + max => pause * 2,
            _ => first,
        };
        let pause = pause.min(max);
        self.last = Some((pause, now + pause - jitter(pause / 2, random)));
    }
}

/// A time from zero up to `most`.
pub(crate) fn jitter(most: Duration, random: u64) -> Duration {
    most / 1024 * (random % 1024) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_start_afresh_after_a_calm() {
        let (first, max) = (Duration::from_secs(1), Duration::from_secs(5));
        let (mut pauses, mut now) = (Pauses::default(), Instant::now());
        let mut fail_after = |calm, random| {
            now += Duration::from_secs(calm);
            pauses.start(now, random, first, max);
            pauses.start(now, random, first, max);
            let failed_at = std::mem::replace(&mut now, pauses.last.unwrap().1);
            (now - failed_at).as_millis()
        };
        assert_eq!([0, 0, 0, 0, 5].map(|calm| fail_after(calm, 0)), [1000, 2000, 4000, 5000, 1000]);
        assert_eq!([512, 1023].map(|random| fail_after(5, random)), [750, 500]);
    }
}
