//! A dial that is made again, with backoff, whenever it fails or closes.
//!
//! ```no_run
//! use twinloop::reconnect::{Reconnect, ReconnectOptions};
//! use twinloop::{ConnId, Cx, Ending, Error, Handler, Input, Loop};
//!
//! struct Follower {
//!     leader: Reconnect<Self>,
//! }
//!
//! impl Handler for Follower {
//!     fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
//!         cx.write(conn, "SUBSCRIBE\n");
//!     }
//!
//!     fn on_data(&mut self, _: &mut Cx, _: ConnId, input: &mut Input) {
//!         println!("{} bytes of news", input.consume_all().len());
//!     }
//!
//!     fn on_dial_failed(&mut self, cx: &mut Cx, conn: ConnId, error: Error) {
//!         eprintln!("{error}");
//!         self.leader.on_ended(cx, conn);
//!     }
//!
//!     fn on_close(&mut self, cx: &mut Cx, conn: ConnId, _: &Ending) {
//!         self.leader.on_ended(cx, conn);
//!     }
//! }
//!
//! let mut lp = Loop::new()?;
//! lp.try_add_with(|cx| {
//!     let leader = Reconnect::start(cx, "localhost:7000", ReconnectOptions::new())?;
//!     Ok::<_, Error>(Follower { leader })
//! })?;
//! lp.run()?;
//! # Ok::<(), Error>(())
//! ```
//!
//! A task uses a `Connector`. What was written to one connection is never sent again on the next.

#[cfg(feature = "task")]
mod connector;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::time::{Duration, Instant};

#[cfg(feature = "task")]
pub use self::connector::Connector;
use crate::backoff::Pauses;
use crate::{ConnId, Cx, DialOptions, Endpoint, Handler, Result, Timer, ToEndpoint};

/// The shortest pause, so that no setting makes a busy loop, and the longest.
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// How to dial, and how long to pause.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReconnectOptions {
    dial: DialOptions,
    first: Duration,
    max: Duration,
}

impl Default for ReconnectOptions {
    fn default() -> Self {
        let (first, max) = (Duration::from_millis(50), Duration::from_secs(2));
        Self { dial: DialOptions::new(), first, max }
    }
}

impl ReconnectOptions {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// The options of each attempt.
    pub fn dial(self, dial: DialOptions) -> Self {
        Self { dial, ..self }
    }

    /// The pause after a failure or a close, which doubles from `first` up to `max`, and starts afresh
    /// once an attempt has lasted for `max`. Jitter takes off up to half. The defaults are 50 ms and
    /// 2 s, and neither is taken as less than 1 ms.
    pub fn backoff(self, first: Duration, max: Duration) -> Self {
        Self { first: first.clamp(SHORTEST, LONGEST), max: max.clamp(SHORTEST, LONGEST), ..self }
    }
}

/// Where to dial, and when.
#[derive(Debug)]
struct Plan {
    to: Endpoint,
    options: ReconnectOptions,
    pauses: Pauses,
}

impl Plan {
    fn new(to: impl ToEndpoint, options: ReconnectOptions) -> Result<Self> {
        Ok(Self { to: to.to_endpoint()?, options, pauses: Pauses::default() })
    }

    /// Notes that an attempt is over, and returns the time for the next.
    fn next_attempt(&mut self, cx: &mut Cx) -> Instant {
        let now = cx.now();
        self.pauses.start(now, cx.random(), self.options.first, self.options.max);
        self.pauses.until(now).unwrap_or(now)
    }
}

/// Keeps a connection to one server for a handler of type `H`, which gets its callbacks as it would
/// any dial's. Dropping it ends the attempts, and leaves the present connection as it is.
#[must_use = "dropping it ends the attempts"]
pub struct Reconnect<H> {
    plan: Plan,
    /// `None` during a pause.
    conn: Rc<Cell<Option<ConnId>>>,
    pause: Option<Timer>,
    handler: PhantomData<fn() -> H>,
}

impl<H: Handler> Reconnect<H> {
    /// Makes the first attempt, for the current handler.
    ///
    /// # Errors
    ///
    /// If `to` is not an address. A name that cannot be looked up is a failed attempt like any other.
    pub fn start(cx: &mut Cx, to: impl ToEndpoint, options: ReconnectOptions) -> Result<Self> {
        let plan = Plan::new(to, options)?;
        let conn = Rc::new(Cell::new(Some(cx.dial_with(&plan.to, plan.options.dial.clone()))));
        Ok(Self { plan, conn, pause: None, handler: PhantomData })
    }

    /// The present connection, which may still be dialling, or `None` between attempts.
    pub fn conn(&self) -> Option<ConnId> {
        self.conn.get()
    }

    /// Call this from both `on_close` and `on_dial_failed`. It returns whether `conn` is the
    /// connection that this `Reconnect` made, and if so dials again after a pause, unless the loop
    /// is stopping by then.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn on_ended(&mut self, cx: &mut Cx, conn: ConnId) -> bool {
        if self.conn.get() != Some(conn) {
            return false;
        }
        self.conn.set(None);
        let time = self.plan.next_attempt(cx);
        let (place, to) = (self.conn.clone(), self.plan.to.clone());
        let options = self.plan.options.dial.clone();
        self.pause = Some(cx.at(time, move |_: &mut H, cx| {
            if !cx.is_stopping() {
                place.set(Some(cx.dial_with(to, options)));
            }
        }));
        true
    }
}

impl<H> fmt::Debug for Reconnect<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Reconnect");
        fields.field("to", &self.plan.to).field("conn", &self.conn.get()).finish_non_exhaustive()
    }
}
