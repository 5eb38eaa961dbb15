//! Reconnecting from a task.

use std::io;

use super::{Plan, ReconnectOptions};
use crate::task::{AnyStream, sleep, with_cx};
use crate::{Error, Result, ToEndpoint};

/// Gives a task one connection after another to the same server.
///
/// ```no_run
/// # async fn follow(_: twinloop::task::AnyStream) {}
/// # async fn example() -> std::io::Result<()> {
/// use twinloop::reconnect::{Connector, ReconnectOptions};
///
/// let mut leader = Connector::new("localhost:7000", ReconnectOptions::new())?;
/// loop {
///     follow(leader.connect().await?).await;
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Connector {
    plan: Plan,
    has_dialled: bool,
}

impl Connector {
    /// Dials nothing yet. It fails if `to` is not an address.
    pub fn new(to: impl ToEndpoint, options: ReconnectOptions) -> Result<Self> {
        Ok(Self { plan: Plan::new(to, options)?, has_dialled: false })
    }

    /// Dials until it connects, pausing before every attempt but the connector's first. Each call's
    /// first failure is logged. To give up after some time, wrap it in a `timeout`: dropping the
    /// future cancels the dial that is under way.
    ///
    /// # Errors
    ///
    /// Only if the loop is stopping when an attempt is due.
    ///
    /// # Panics
    ///
    /// Outside a task.
    pub async fn connect(&mut self) -> io::Result<AnyStream> {
        let mut has_warned = false;
        loop {
            if std::mem::replace(&mut self.has_dialled, true) {
                sleep(with_cx(|cx| self.plan.next_attempt(cx) - cx.now())).await;
            }
            if with_cx(|cx| cx.is_stopping()) {
                return Err(Error::Stopped.into());
            }
            match AnyStream::connect_with(&self.plan.to, self.plan.options.dial.clone()).await {
                Ok(stream) => return Ok(stream),
                Err(error) if !has_warned && with_cx(|cx| cx.may_warn()) => {
                    tracing::warn!(%error, "cannot connect; trying again");
                    has_warned = true;
                }
                Err(_) => {}
            }
        }
    }
}
