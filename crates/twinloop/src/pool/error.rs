use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use crate::Error;

/// Why a checkout got no connection.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// No connection came free within the wait timeout.
    #[error(
        "the pool is exhausted: none of its {max} connections came free within {waited:?}; \
         try again, or raise its maximum"
    )]
    Exhausted {
        /// The pool's maximum.
        max: usize,
        /// The wait timeout.
        waited: Duration,
    },
    /// The most checkouts that may wait, given here, already do.
    #[error("the pool is exhausted: its queue of {0} is full; try again, or raise its maximum")]
    QueueFull(usize),
    /// The dial or the handshake failed, as this [`Error::Dial`] says.
    #[error(transparent)]
    Unavailable(Arc<Error>),
}

/// The kinds are `TimedOut`, `WouldBlock` and that of the failed dial.
///
/// ```
/// let error = std::io::Error::from(twinloop::pool::PoolError::QueueFull(8));
/// assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock);
/// ```
impl From<PoolError> for io::Error {
    fn from(error: PoolError) -> Self {
        let kind = match &error {
            PoolError::Exhausted { .. } => ErrorKind::TimedOut,
            PoolError::QueueFull(_) => ErrorKind::WouldBlock,
            PoolError::Unavailable(cause) => cause.kind(),
        };
        Self::new(kind, error)
    }
}
