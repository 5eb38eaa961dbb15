use std::net::SocketAddr;
use std::time::Duration;

use twinloop_engine::SocketOptions;

use crate::limits::Limits;

/// The settings of one dial. What is not set here comes from the [`Builder`](crate::Builder).
#[derive(Clone, Debug)]
#[must_use]
pub struct DialOptions {
    pub(super) timeout: Duration,
    pub(super) attempt_delay: Duration,
    pub(super) source: Option<SocketAddr>,
    pub(super) socket: Option<SocketOptions>,
    pub(super) limits: Option<Limits>,
}

impl Default for DialOptions {
    fn default() -> Self {
        let (timeout, attempt_delay) = (Duration::from_secs(10), Duration::from_millis(250));
        Self { timeout, attempt_delay, source: None, socket: None, limits: None }
    }
}

impl DialOptions {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time for the whole dial, look-up included. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// If a name has several addresses, how long to wait for one to connect before also trying the
    /// next. The default is 250 ms.
    pub fn attempt_delay(self, attempt_delay: Duration) -> Self {
        Self { attempt_delay, ..self }
    }

    /// Connects from this address, whose port may be 0, and only to addresses of its family.
    pub fn source(self, source: SocketAddr) -> Self {
        Self { source: Some(source), ..self }
    }

    /// The connection's socket options.
    pub fn socket_options(self, options: SocketOptions) -> Self {
        Self { socket: Some(options), ..self }
    }

    /// The connection's limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }
}
