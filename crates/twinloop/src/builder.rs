use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use twinloop_engine::{Engine, Selected};

use crate::thread::{Pools, Shared};
use crate::{
    Address, Cx, Endpoint, EngineKind, EngineOptions, Error, Limits, ListenOptions, Loop, Resolver,
    Result, SocketOptions, ToEndpoint, dial,
};

/// The most loops in a group.
const MAX_THREADS: usize = 1024;

/// What a panic in a connection's callback does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnPanic {
    /// It is logged, and that connection is reset.
    #[default]
    AbortConnection,
    /// The loop stops with [`Error::Panicked`], and sends nothing more.
    StopLoop,
}

/// How a group spreads the clients of a listener over its loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spread {
    /// The first loop accepts, and deals the clients out in turn.
    #[default]
    RoundRobin,
    /// Each loop has its own socket with `SO_REUSEPORT`, and the kernel chooses by hash. Unix
    /// sockets and inherited listeners are still dealt out, as is everything off Linux.
    ReusePort,
}

/// The settings that a loop consults while it runs.
#[derive(Clone)]
pub(crate) struct Config {
    pub limits: Limits,
    pub socket: SocketOptions,
    pub max_buffered: usize,
    pub refusal: Option<Bytes>,
    pub busy_poll: Option<Duration>,
    pub drain_timeout: Duration,
    pub on_panic: OnPanic,
    pub spread: Spread,
    pub resolver: Arc<dyn Resolver>,
}

type OnListening = Box<dyn Fn(&Address, &str) + Send + Sync>;

/// Configures and starts a loop or a group of loops. Mistakes are reported when it starts.
#[must_use]
pub struct Builder {
    engine: Option<EngineKind>,
    engine_options: EngineOptions,
    listen: Vec<(Endpoint, ListenOptions)>,
    inherited: Vec<socket2::Socket>,
    /// The first setting that was wrong.
    mistake: Option<Error>,
    config: Config,
    max_connections: usize,
    mailbox_capacity: usize,
    on_listening: Option<OnListening>,
    pub(crate) threads: usize,
    pub(crate) pin_cores: bool,
    pub(crate) workers: Option<usize>,
    pub(crate) worker_queue: usize,
    #[cfg(feature = "signal")]
    pub(crate) stop_on_signals: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self {
            engine: None,
            engine_options: EngineOptions::new(),
            listen: Vec::new(),
            inherited: Vec::new(),
            mistake: None,
            config: Config {
                limits: Limits::new(),
                socket: SocketOptions::new(),
                max_buffered: 1 << 30,
                refusal: None,
                busy_poll: None,
                drain_timeout: Duration::from_secs(30),
                on_panic: OnPanic::default(),
                spread: Spread::default(),
                resolver: Arc::new(dial::system_resolver),
            },
            max_connections: usize::MAX,
            mailbox_capacity: 4096,
            on_listening: None,
            threads: 1,
            pin_cores: false,
            workers: None,
            worker_queue: 1 << 16,
            #[cfg(feature = "signal")]
            stop_on_signals: false,
        }
    }

    /// Chooses the engine. With no choice here, `TWINLOOP_ENGINE` decides, or else it is `Auto`.
    pub fn engine(self, engine: impl Into<Option<EngineKind>>) -> Self {
        Self { engine: engine.into(), ..self }
    }

    /// Sets sizes inside the engine.
    pub fn engine_options(self, engine_options: EngineOptions) -> Self {
        Self { engine_options, ..self }
    }

    /// Listens for the first handler; see [`Cx::listen`]. It can be called more than once.
    pub fn listen(self, on: impl ToEndpoint) -> Self {
        self.listen_with(on, ListenOptions::new())
    }

    /// Listens for the first handler, with options.
    pub fn listen_with(mut self, on: impl ToEndpoint, options: ListenOptions) -> Self {
        match on.to_endpoint() {
            Ok(endpoint) => self.listen.push((endpoint, options)),
            Err(error) => _ = self.mistake.get_or_insert(error),
        }
        self
    }

    /// Accepts for the first handler on a socket that already listens; see [`Cx::listen_on`].
    pub fn listen_on(mut self, socket: impl Into<socket2::Socket>) -> Self {
        self.inherited.push(socket.into());
        self
    }

    /// If systemd has [passed sockets](crate::activated_sockets), accepts on those in place of the
    /// addresses given so far. Clients then wait in the backlog while the service restarts.
    pub fn socket_activation(mut self) -> Self {
        match crate::activated_sockets() {
            Ok(sockets) if sockets.is_empty() => {}
            Ok(sockets) => {
                self.listen.clear();
                self.inherited.extend(sockets.into_iter().map(|(_, socket)| socket));
            }
            Err(error) => _ = self.mistake.get_or_insert(error.into()),
        }
        self
    }

    /// Calls `report` with each bound address and the engine's name, once every loop is ready.
    pub fn on_listening(self, report: impl Fn(&Address, &str) + Send + Sync + 'static) -> Self {
        Self { on_listening: Some(Box::new(report)), ..self }
    }

    /// The limits of connections that are given none of their own.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.config.limits = limits;
        self
    }

    /// The socket options of listeners and dials that are given none of their own.
    pub fn socket_options(mut self, options: SocketOptions) -> Self {
        self.config.socket = options;
        self
    }

    /// The most bytes of buffer that each loop's connections hold together. Past it, those that
    /// hold the most are reset. The default is 1 GiB.
    pub fn max_buffered(mut self, bytes: usize) -> Self {
        self.config.max_buffered = bytes;
        self
    }

    /// The most accepted connections in the whole group. Further clients are closed at once. There
    /// is no limit by default.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// What a client reads before it is closed at the connection limit. By default, nothing.
    pub fn refusal_message(mut self, message: impl Into<Bytes>) -> Self {
        self.config.refusal = Some(message.into());
        self
    }

    /// Polls without sleeping for up to this long after each event, which spends a core to save the
    /// time of a wake-up. Off by default.
    ///
    /// While events keep coming further apart than that, polling would catch none, so the loop
    /// sleeps at once. The first shorter gap starts it again.
    pub fn busy_poll(mut self, spin: impl Into<Option<Duration>>) -> Self {
        self.config.busy_poll = spin.into();
        self
    }

    /// How long connections have to finish after a stop. The default is 30 s.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.config.drain_timeout = timeout;
        self
    }

    /// What a panic in a connection's callback does. By default it aborts that connection.
    pub fn on_panic(mut self, policy: OnPanic) -> Self {
        self.config.on_panic = policy;
        self
    }

    /// Replaces the system's resolver.
    pub fn resolver(mut self, resolver: impl Resolver) -> Self {
        self.config.resolver = Arc::new(resolver);
        self
    }

    /// How many loops to run, each on a thread, from 1 (the default) to 1,024.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// How clients are spread over the loops. By default they are dealt out in turn.
    pub fn spread(mut self, spread: Spread) -> Self {
        self.config.spread = spread;
        self
    }

    /// Keeps each loop of a group on one of the cores that the process may use. Off by default.
    pub fn pin_cores(self, pin_cores: bool) -> Self {
        Self { pin_cores, ..self }
    }

    /// The most posts that may wait for each loop, at least 1. The default is 4,096.
    pub fn mailbox_capacity(self, mailbox_capacity: usize) -> Self {
        Self { mailbox_capacity, ..self }
    }

    /// The most threads that run [offloaded](Cx::offload) work for the group, at least 1. They
    /// start when needed. The default is four for each core.
    pub fn workers(self, threads: usize) -> Self {
        Self { workers: Some(threads), ..self }
    }

    /// The most jobs that may wait for a worker, at least 1. The default is 65,536.
    pub fn worker_queue(self, worker_queue: usize) -> Self {
        Self { worker_queue, ..self }
    }

    /// Makes one loop on this thread, for you to fill and run.
    ///
    /// The settings that concern a group's start (`threads`, `spread`, `pin_cores`) do not apply.
    pub fn build(self) -> Result<Loop> {
        let selected = self.open_engine()?;
        self.build_alone(selected)
    }

    /// Like [`build`](Self::build), on an engine of your own.
    pub fn build_on(self, engine: Box<dyn Engine>) -> Result<Loop> {
        self.build_alone(Selected { engine, fallback: None })
    }

    fn build_alone(mut self, selected: Selected) -> Result<Loop> {
        let shared = self.make_shared(1)?;
        let lp = self.make_loop(selected, shared, Pools::new(&self, None), 0)?;
        self.report_ready(&lp);
        Ok(lp)
    }

    /// Makes it a mistake to have no listener, for what has no other work.
    #[cfg(feature = "task")]
    pub(crate) fn needing_a_listener(mut self) -> Self {
        if self.listen.is_empty() && self.inherited.is_empty() {
            let message = "there is nothing to serve: give the builder an address with `listen`";
            self.mistake.get_or_insert(io::Error::new(io::ErrorKind::InvalidInput, message).into());
        }
        self
    }

    pub(crate) fn open_engine(&self) -> Result<Selected> {
        let kind = self.engine.map_or_else(EngineKind::from_env, Ok)?;
        Ok(twinloop_engine::open(kind, &self.engine_options)?)
    }

    /// Checks the settings, and makes what the loops share.
    pub(crate) fn make_shared(&mut self, loops: usize) -> Result<Arc<Shared>> {
        self.mistake.take().map_or(Ok(()), Err)?;
        if !(1..=MAX_THREADS).contains(&loops) {
            let message = format!("cannot run {loops} threads: choose from 1 to {MAX_THREADS}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message).into());
        }
        Ok(Shared::new(loops, self.mailbox_capacity, self.max_connections))
    }

    pub(crate) fn make_loop(
        &self,
        selected: Selected,
        shared: Arc<Shared>,
        pools: Pools,
        index: usize,
    ) -> Result<Loop> {
        shared.settle(index);
        let cx = Cx::new(selected.engine, self.config.clone(), shared, pools, index);
        let mut lp = Loop::from_cx(cx, selected.fallback);
        #[cfg(feature = "signal")]
        self.watch_signals(&mut lp)?;
        for (endpoint, options) in &self.listen {
            lp.cx.listen_with(endpoint, options.clone())?;
        }
        for socket in &self.inherited {
            lp.cx.listen_on(socket, ListenOptions::new())?;
        }
        Ok(lp)
    }

    pub(crate) fn report_ready(&self, lp: &Loop) {
        if let Some(report) = &self.on_listening {
            lp.cx.group_addresses().iter().for_each(|address| report(address, lp.engine_name()));
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Builder");
        fields.field("engine", &self.engine).field("listen", &self.listen);
        fields.field("threads", &self.threads).finish_non_exhaustive()
    }
}
