//! A limit on bytes a second, and its accounts.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// After a rest, this much time's worth of bytes passes at once.
const BURST: Duration = Duration::from_millis(100);

/// Output is paid for in pieces, this many to a second's worth.
const PIECES_PER_SECOND: u64 = 50;

/// A limit on bytes a second, for [`Limits::read_rate`](crate::Limits::read_rate) and
/// [`write_rate`](crate::Limits::write_rate). After an idle period it allows a burst of a tenth of
/// a second's bytes.
///
/// ```
/// use twinloop::{Builder, Limits, ListenOptions, Rate};
///
/// // Each client may upload 100 kB a second, and all together download 10 MB.
/// let limits = Limits::new().read_rate(Rate::each(100_000)).write_rate(Rate::shared(10_000_000));
/// let builder = Builder::new().listen_with("127.0.0.1:7000", ListenOptions::new().limits(limits));
/// ```
#[derive(Clone, Debug)]
pub struct Rate {
    bytes_per_second: u64,
    shared: Option<Arc<Mutex<Account>>>,
}

/// When all the bytes so far will have had their time.
#[derive(Debug, Default)]
pub(crate) struct Account(Option<Instant>);

impl Rate {
    /// A limit for each connection by itself.
    ///
    /// # Panics
    ///
    /// If `bytes_per_second` is 0.
    #[track_caller]
    pub fn each(bytes_per_second: u64) -> Self {
        assert!(bytes_per_second > 0, "a rate must be at least one byte a second");
        Self { bytes_per_second, shared: None }
    }

    /// One limit for all the connections that have this value or a clone of it, on any loop. Busy
    /// connections take turns. Make it once, outside the setup that each loop runs.
    ///
    /// # Panics
    ///
    /// If `bytes_per_second` is 0.
    #[track_caller]
    pub fn shared(bytes_per_second: u64) -> Self {
        Self { shared: Some(Arc::default()), ..Self::each(bytes_per_second) }
    }

    /// The limit.
    pub fn bytes_per_second(&self) -> u64 {
        self.bytes_per_second
    }

    pub(crate) fn piece(&self) -> u64 {
        self.bytes_per_second.div_ceil(PIECES_PER_SECOND)
    }

    /// Books `bytes`, and returns how long they have to wait. `own` is the connection's account.
    pub(crate) fn charge(&self, own: &mut Account, now: Instant, bytes: u64) -> Duration {
        self.with_account(own, |Account(until)| {
            let end = until.map_or(now, |until| until.max(now)) + self.time_for(bytes);
            *until = Some(end);
            (end - now).saturating_sub(BURST)
        })
    }

    /// Cancels the booking of bytes that will never be sent, so that others need not wait for them.
    pub(crate) fn refund(&self, own: &mut Account, bytes: u64) {
        self.with_account(own, |Account(until)| {
            *until = until.and_then(|until| until.checked_sub(self.time_for(bytes)));
        });
    }

    fn time_for(&self, bytes: u64) -> Duration {
        Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64)
    }

    fn with_account<T>(&self, own: &mut Account, run: impl FnOnce(&mut Account) -> T) -> T {
        match &self.shared {
            Some(shared) => run(&mut shared.lock().unwrap_or_else(PoisonError::into_inner)),
            None => run(own),
        }
    }
}

/// Shared limits are equal only if one is a clone of the other.
impl PartialEq for Rate {
    fn eq(&self, other: &Self) -> bool {
        self.bytes_per_second == other.bytes_per_second
            && self.shared.as_ref().map(Arc::as_ptr) == other.shared.as_ref().map(Arc::as_ptr)
    }
}

impl Eq for Rate {}
