use std::any::{Any, TypeId};
use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use crate::handler::{self, HandlerId, House};
use crate::spin::Spin;
use crate::{
    Address, Builder, Control, Cx, EngineError, Handler, Key, ListenOptions, LoopHandle, Result,
    Stats, ToEndpoint,
};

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
    pub(crate) cx: Cx,
    pub(crate) handlers: Vec<Box<dyn Handler>>,
    pub(crate) fallback: Option<EngineError>,
    pub(crate) spin: Option<Spin>,
    /// How long the before-sleep hooks took when they last released output.
    pub(crate) hook_time: Duration,
}

impl Loop {
    /// A loop with the default settings. [`Builder::build`] makes one with others.
    pub fn new() -> Result<Self> {
        Builder::new().build()
    }

    pub(crate) fn from_cx(cx: Cx, fallback: Option<EngineError>) -> Self {
        let spin = cx.config.busy_poll.map(Spin::new);
        let mut this = Self { cx, handlers: Vec::new(), fallback, spin, hook_time: Duration::ZERO };
        this.add_layer(|_| House::default());
        this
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
        let key = self.install(make)?;
        self.cx.listeners.claim(key.id);
        Ok(key)
    }

    /// Adds a handler that serves others, as a pool does. The [`Builder`]'s listeners go to the
    /// first handler that is not added this way.
    pub fn add_layer<H: Handler>(&mut self, make: impl FnOnce(&mut Cx) -> H) -> Key<H> {
        let Ok(key) = self.install(|cx| Ok::<_, Infallible>(make(cx)));
        key
    }

    fn install<H: Handler, E>(
        &mut self,
        make: impl FnOnce(&mut Cx) -> Result<H, E>,
    ) -> Result<Key<H>, E> {
        let id = HandlerId::try_from(self.handlers.len() + 1).expect("too many handlers") - 1;
        // If `make` fails, the connections that it started must still find a handler.
        self.handlers.push(Box::new(House::default()));
        self.cx.handler_types.push(TypeId::of::<H>());
        self.cx.current = id;
        self.handlers[usize::from(id)] = Box::new(make(&mut self.cx)?);
        Ok(Key::new(id))
    }

    /// Calls `run` with a handler now, between turns.
    #[track_caller]
    pub fn with<H: Handler, T>(
        &mut self,
        key: Key<H>,
        run: impl FnOnce(&mut H, &mut Cx) -> T,
    ) -> T {
        self.enter(self.cx.check(key), |handler, cx| run(handler::downcast(handler), cx))
    }

    /// A handler, to look at between turns or after `run`.
    #[track_caller]
    pub fn handler<H: Handler>(&self, key: Key<H>) -> &H {
        let handler: &dyn Any = &*self.handlers[usize::from(self.cx.check(key))];
        handler.downcast_ref().expect("the key was checked")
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
        self.cx.index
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
