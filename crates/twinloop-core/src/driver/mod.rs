//! The loop itself: it waits for events, passes them to the parts, and calls the handlers.

mod departures;
mod dispatch;
mod gather;
mod input;
mod insight;
mod messages;
mod spin;
mod stop;
mod turn;

use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use twinloop_engine::{Address, EngineError};

use self::spin::Spin;
use crate::cx::{BuiltIn, Config, Control, Cx, Handler, Handlers, Key, LoopHandle, Message};
use crate::error::Result;
use crate::listener::ListenOptions;
use crate::remote::Running;
use crate::stats::Stats;
use crate::thread::Standing;
use crate::timer::{Time, TimerKey};
use crate::to_endpoint::ToEndpoint;

/// One event loop and its handlers, on the thread that made it.
///
/// ```
/// # use twinloop::*;
/// struct Client;
///
/// impl Handler for Client {
///     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
///         if input.take_until(b'\n').is_some() {
///             cx.stop();
///         }
///     }
/// }
/// # struct Echo;
/// # impl Handler for Echo {
/// #     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
/// #         cx.write(conn, input.consume_all());
/// #     }
/// # }
///
/// let mut lp = Loop::new()?;
/// let (echo, client) = (lp.add(Echo), lp.add(Client));
/// let address = lp.listen(echo, "127.0.0.1:0")?;
/// lp.with(client, |_, cx| {
///     let conn = cx.dial(address);
///     cx.write(conn, "hello\n");
/// });
/// lp.run()?;
/// # Ok::<(), Error>(())
/// ```
///
/// Dropping a loop resets its connections, each with its close callback. A method that takes a
/// [`Key`] panics if the key is not one of this loop's.
pub struct Loop {
    cx: Cx,
    handlers: Handlers,
    fallback: Option<EngineError>,
    drain_timeout: Duration,
    spin: Option<Spin>,
    /// The place for a turn's messages.
    messages: Vec<Message>,
    /// Whether the next turn is owed to a waker, and so must not sleep.
    skips_sleep: bool,
    /// What it last told the group.
    standing: Standing,
    trim_timer: Option<TimerKey>,
    /// When the last wait ended, while turns are measured and this one has not been counted.
    turn_began: Option<Time>,
    /// From when a loop that has work of its own asks the kernel for events again.
    next_poll: Time,
    /// The time that had been lost when timers were last due to run, and the last turn to skip them.
    last_stall: (Duration, u64),
}

impl Loop {
    pub(crate) fn from_cx(cx: Cx, config: &Config, fallback: Option<EngineError>) -> Self {
        let mut this = Self {
            cx,
            handlers: Handlers::default(),
            fallback,
            drain_timeout: config.drain_timeout,
            spin: config.busy_poll.map(Spin::new),
            messages: Vec::new(),
            skips_sleep: false,
            standing: Standing::Busy,
            trim_timer: None,
            turn_began: None,
            next_poll: Time::default(),
            last_stall: Default::default(),
        };
        this.add_layer(|_| BuiltIn);
        this
    }

    /// The `Cx`, with whichever handler was current last.
    pub(crate) fn cx(&mut self) -> &mut Cx {
        &mut self.cx
    }

    /// Adds a handler of the loop's own, before any of the program's.
    #[cfg(feature = "signal")]
    pub(crate) fn add_own<H: Handler>(
        &mut self,
        make: impl FnOnce(&mut Cx) -> std::io::Result<H>,
    ) -> std::io::Result<()> {
        self.handlers.add(&mut self.cx, make).map(drop)
    }

    /// Adds a handler.
    pub fn add<H: Handler>(&mut self, handler: H) -> Key<H> {
        self.add_with(|_| handler)
    }

    /// Adds the handler that `make` returns. It is the current handler meanwhile, so `make` can
    /// start its timers and dials.
    pub fn add_with<H: Handler>(&mut self, make: impl FnOnce(&mut Cx) -> H) -> Key<H> {
        let Ok(key) = self.try_add_with(|cx| Ok::<_, Infallible>(make(cx)));
        key
    }

    /// Like [`add_with`](Self::add_with), for a `make` that can fail.
    ///
    /// After an error, drop the loop: what `make` had started has no handler to go to.
    pub fn try_add_with<H: Handler, E>(
        &mut self,
        make: impl FnOnce(&mut Cx) -> Result<H, E>,
    ) -> Result<Key<H>, E> {
        let key = self.handlers.add(&mut self.cx, make)?;
        self.cx.listeners.claim(key.id);
        Ok(key)
    }

    /// Adds a handler that serves others, as a pool does. The [`Builder`](crate::Builder)'s listeners go to the
    /// first handler that is not added this way.
    pub fn add_layer<H: Handler>(&mut self, make: impl FnOnce(&mut Cx) -> H) -> Key<H> {
        let Ok(key) = self.handlers.add(&mut self.cx, |cx| Ok::<_, Infallible>(make(cx)));
        key
    }

    /// Calls `run` with a handler now, between turns.
    #[track_caller]
    pub fn with<H: Handler, T>(
        &mut self,
        key: Key<H>,
        run: impl FnOnce(&mut H, &mut Cx) -> T,
    ) -> T {
        let (key, _running) = (self.cx.check(key), Running::new(self.cx.turn()));
        self.handlers.with(&mut self.cx, key, run)
    }

    /// A handler, to look at between turns or after `run`.
    #[track_caller]
    pub fn handler<H: Handler>(&self, key: Key<H>) -> &H {
        self.handlers.get(self.cx.check(key))
    }

    /// Listens for a handler, and returns the bound address; see [`Cx::listen`].
    #[track_caller]
    pub fn listen<H: Handler>(&mut self, key: Key<H>, on: impl ToEndpoint) -> Result<Address> {
        self.listen_with(key, on, ListenOptions::new())
    }

    /// Listens for a handler, with options.
    #[track_caller]
    pub fn listen_with<H: Handler>(
        &mut self,
        key: Key<H>,
        on: impl ToEndpoint,
        options: ListenOptions,
    ) -> Result<Address> {
        self.with(key, |_, cx| cx.listen_with(on, options))
    }

    /// The addresses that the loop listens on, in the order that they were added.
    pub fn addresses(&self) -> Vec<Address> {
        self.cx.listeners.addresses()
    }

    /// Lets other threads reach a handler; see [`Cx::handle`].
    #[track_caller]
    pub fn handle<H: Handler>(&mut self, key: Key<H>) -> LoopHandle<H> {
        self.cx.handle(key)
    }

    /// Stops, lists and adjusts the whole group, from any thread.
    pub fn control(&self) -> Control {
        self.cx.control()
    }

    /// This loop's place in its group, from 0.
    pub fn index(&self) -> usize {
        self.cx.loop_index()
    }

    /// The name of the engine: `nio`, `aio`, or `sim` in a simulation.
    pub fn engine_name(&self) -> &'static str {
        self.cx.engine_name()
    }

    /// Why [`EngineKind::Auto`](crate::EngineKind::Auto) fell back to `nio`, if it did.
    pub fn fallback_reason(&self) -> Option<&EngineError> {
        self.fallback.as_ref()
    }

    /// This loop's counters.
    pub fn stats(&self) -> Stats {
        self.cx.stats()
    }

    /// Panics if the loop's state contradicts itself. It looks at every connection, so it is for tests.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        self.cx.conns.check_invariants_between_turns(&self.cx.env);
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        self.tear_down();
    }
}

impl fmt::Debug for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Loop").field(&self.cx).finish()
    }
}
