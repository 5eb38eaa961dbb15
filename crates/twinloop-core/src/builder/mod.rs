//! Configuring and starting loops.

mod group;
#[cfg(feature = "signal")]
mod stop_signals;
mod unthreaded;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use bytes::Bytes;
use twinloop_engine::{Address, Engine, EngineKind, EngineOptions, Selected, SocketOptions, sys};

pub use self::group::Group;
use crate::cx::{Config, Cx, Pools, Shared};
use crate::dial::{Lookups, Resolver, system_resolver};
use crate::driver::Loop;
use crate::endpoint::Endpoint;
use crate::env::OnPanic;
use crate::error::{BoxError, Error, Result};
use crate::limits::Limits;
use crate::listener::{Binding, ListenOptions, ListeningSocket, Spread, must_leave_ipv4};
use crate::thread::{Cores, Pool};
use crate::to_endpoint::ToEndpoint;

/// The most loops in a group.
const MAX_THREADS: usize = 1024;

type OnListening = Box<dyn Fn(&Address, &str) + Send + Sync>;

/// Configures and starts a loop or a group of loops. An invalid setting, such as a bad address, is
/// reported by the call that starts the loops.
#[must_use]
pub struct Builder {
    engine: Option<EngineKind>,
    engine_options: EngineOptions,
    listen: Vec<(Endpoint, ListenOptions)>,
    inherited: Vec<(socket2::Socket, ListenOptions)>,
    /// How many of `listen` give way to a service manager's sockets, if those were asked for.
    activation: Option<usize>,
    /// The previous process's sockets, for those of `listen` and the loops' own calls.
    predecessors: Vec<ListeningSocket>,
    /// The first setting that was wrong.
    mistake: Option<Error>,
    config: Config,
    resolver: Arc<dyn Resolver>,
    max_connections: usize,
    mailbox_capacity: usize,
    on_listening: Option<OnListening>,
    threads: usize,
    pin_cores: bool,
    workers: Option<usize>,
    worker_queue: usize,
    #[cfg(feature = "signal")]
    stop_on_signals: bool,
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
            activation: None,
            predecessors: Vec::new(),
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
            },
            resolver: Arc::new(system_resolver),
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

    /// Sets the sizes of the engine's read buffers and queues.
    pub fn engine_options(self, engine_options: EngineOptions) -> Self {
        Self { engine_options, ..self }
    }

    /// Listens on an address; see [`Cx::listen`]. Its clients go to the first handler that is added
    /// to each loop, not counting [layers](Loop::add_layer). It can be called more than once.
    pub fn listen(self, on: impl ToEndpoint) -> Self {
        self.listen_with(on, ListenOptions::new())
    }

    /// Like [`listen`](Self::listen), with options.
    pub fn listen_with(mut self, on: impl ToEndpoint, options: ListenOptions) -> Self {
        match on.to_endpoint() {
            Ok(endpoint) => self.listen.push((endpoint, options)),
            Err(error) => _ = self.mistake.get_or_insert(error),
        }
        self
    }

    /// Like [`listen`](Self::listen), for a socket that already listens; see [`Cx::listen_on`].
    pub fn listen_on(mut self, socket: impl Into<socket2::Socket>) -> Self {
        self.inherited.push((socket.into(), ListenOptions::new()));
        self
    }

    /// If systemd has [passed sockets](crate::activated_sockets), accepts on those in place of the
    /// addresses given so far. Clients then wait in the backlog while the service restarts. A
    /// socket gets the [`ListenOptions`] of its own address, or else of one with its port, or else of
    /// the only address that was given.
    pub fn socket_activation(mut self) -> Self {
        match sys::activated_sockets() {
            Ok(sockets) if sockets.is_empty() => self.activation = Some(self.listen.len()),
            Ok(sockets) => {
                let sockets = sockets.into_iter().map(|(_, socket)| socket);
                self.replace_addresses(self.listen.len(), sockets);
            }
            Err(error) => _ = self.mistake.get_or_insert(error.into()),
        }
        self
    }

    /// Takes the [sockets](Cx::listening_sockets) of the process that this one replaces. Each call of
    /// `listen`, here or on a loop, then uses the socket that has its address, and binds only if
    /// there is none. Those on port 0 are matched in order.
    ///
    /// Call it after [`socket_activation`](Self::socket_activation), which then gets the sockets
    /// that systemd gave to the first process.
    pub fn inherit_listeners(mut self, mut sockets: Vec<ListeningSocket>) -> Self {
        let is_given = |socket: &ListeningSocket| socket.binding == Binding::Given;
        if let Some(replaced) = self.activation.take_if(|_| sockets.iter().any(is_given)) {
            let given = sockets.extract_if(.., |it| is_given(it)).map(|it| it.socket);
            self.replace_addresses(replaced, given);
        }
        self.predecessors.extend(sockets);
        self
    }

    /// Accepts on `sockets` in place of the first `count` addresses, and with their options.
    fn replace_addresses(&mut self, count: usize, sockets: impl Iterator<Item = socket2::Socket>) {
        let replaced = Vec::from_iter(self.listen.drain(..count));
        for socket in sockets {
            let bound = socket.local_addr().ok().map(|address| Endpoint::Address(address.into()));
            let exact = replaced.iter().find(|(endpoint, _)| Some(endpoint) == bound.as_ref());
            let port = bound.as_ref().and_then(Endpoint::port);
            let on_port =
                |it: &&(Endpoint, _)| count == 1 || (port.is_some() && it.0.port() == port);
            let given = exact.or_else(|| replaced.iter().find(on_port));
            self.inherited.push((socket, given.map(|it| it.1.clone()).unwrap_or_default()));
        }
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

    /// Changes some of those limits and keeps the rest, as in
    /// `adjust_limits(|limits| limits.max_input(1024))`.
    pub fn adjust_limits(mut self, change: impl FnOnce(Limits) -> Limits) -> Self {
        self.config.limits = change(self.config.limits);
        self
    }

    /// The socket options of listeners and dials that are given none of their own.
    pub fn socket_options(mut self, options: SocketOptions) -> Self {
        self.config.socket = options;
        self
    }

    /// Each loop's memory budget: the most bytes that its connections may hold together. That
    /// counts their input and output, including what transforms, offloaded jobs and remote writers
    /// hold of it. Past the budget, the connections that hold the most are reset. The default is
    /// 1 GiB.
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
    /// If events keep arriving further apart than this time, polling would catch none of them, so
    /// the loop stops polling. It starts again after the first shorter gap.
    pub fn busy_poll(mut self, spin: impl Into<Option<Duration>>) -> Self {
        self.config.busy_poll = spin.into();
        self
    }

    /// How long connections have to finish after a stop. The default is 30 s.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.config.drain_timeout = timeout;
        self
    }

    /// Makes SIGINT and SIGTERM, or Ctrl-C on Windows, stop the loops with a drain, and a second
    /// signal stop them at once. Off by default.
    ///
    /// The signals' default action, ending the process, does not come back afterwards.
    #[cfg(feature = "signal")]
    pub fn stop_on_signals(self, stop_on_signals: bool) -> Self {
        Self { stop_on_signals, ..self }
    }

    /// What a panic in a connection's callback does. By default it aborts that connection.
    pub fn on_panic(mut self, policy: OnPanic) -> Self {
        self.config.on_panic = policy;
        self
    }

    /// Replaces the system's resolver.
    pub fn resolver(mut self, resolver: impl Resolver) -> Self {
        self.resolver = Arc::new(resolver);
        self
    }

    /// How many loops to run, each on a thread, from 1 (the default) to 1,024.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// How clients are spread over the loops. The default is round-robin.
    pub fn spread(mut self, spread: Spread) -> Self {
        self.config.spread = spread;
        self
    }

    /// Keeps each loop of a group on one of the cores that the process may use. Off by default.
    pub fn pin_cores(self, pin_cores: bool) -> Self {
        Self { pin_cores, ..self }
    }

    /// The most [posts](crate::LoopHandle::post) that may wait for each loop, at least 1. The
    /// default is 4,096.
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
        let mut lp = self.make_loop(selected, shared, self.make_pools(None), 0)?;
        self.report_ready(&mut lp);
        Ok(lp)
    }

    /// Whether it has been given something to listen on, even an invalid address.
    pub fn has_listeners(&self) -> bool {
        !self.listen.is_empty() || !self.inherited.is_empty() || self.mistake.is_some()
    }

    fn make_pools(&self, cores: Option<Cores>) -> Pools {
        let threads =
            self.workers.or_else(|| thread::available_parallelism().ok().map(|n| 4 * n.get()));
        Pools {
            lookups: Lookups::new(self.resolver.clone(), cores),
            workers: Pool::new("worker pool", threads.unwrap_or(4), self.worker_queue, cores),
        }
    }

    fn open_engine(&self) -> Result<Selected> {
        let kind = self.engine.map_or_else(EngineKind::from_env, Ok)?;
        Ok(twinloop_engine::open(kind, &self.engine_options)?)
    }

    /// Checks the settings, and makes what the loops share.
    fn make_shared(&mut self, loops: usize) -> Result<Arc<Shared>> {
        self.mistake.take().map_or(Ok(()), Err)?;
        if !(1..=MAX_THREADS).contains(&loops) {
            let message = format!("cannot run {loops} threads: choose from 1 to {MAX_THREADS}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message).into());
        }
        let shared = Shared::new(loops, self.mailbox_capacity, self.max_connections);
        shared.ports.inherit(std::mem::take(&mut self.predecessors));
        Ok(shared)
    }

    fn make_loop(
        &self,
        selected: Selected,
        shared: Arc<Shared>,
        pools: Pools,
        index: usize,
    ) -> Result<Loop> {
        let cx = Cx::new(selected.engine, &self.config, shared, pools, index);
        let mut lp = Loop::from_cx(cx, &self.config, selected.fallback);
        for (endpoint, options) in &self.listen {
            let others = self.listen.iter().filter_map(|(other, _)| match other {
                Endpoint::Address(address) => Some(address),
                Endpoint::Host(..) => None,
            });
            let options = match must_leave_ipv4(endpoint, others) {
                true => options.clone().only_v6(true),
                false => options.clone(),
            };
            lp.cx().listen_with(endpoint, options)?;
        }
        for (socket, options) in &self.inherited {
            lp.cx().listen_on(socket, options.clone())?;
        }
        #[cfg(feature = "signal")]
        if self.stop_on_signals {
            lp.add_own(stop_signals::StopSignals::new)?;
        }
        Ok(lp)
    }

    /// Makes one loop of a group, and has `setup` fill it.
    fn set_up<T>(
        &self,
        selected: Selected,
        (shared, pools): (&Arc<Shared>, &Pools),
        index: usize,
        setup: impl FnOnce(&mut Loop) -> Result<T, BoxError>,
    ) -> Result<(Loop, T)> {
        let mut lp = self.make_loop(selected, shared.clone(), pools.clone(), index)?;
        let value = setup(&mut lp)?;
        lp.cx().listeners.end_sharing();
        Ok((lp, value))
    }

    fn report_ready(&self, lp: &mut Loop) {
        if let Some(report) = &self.on_listening {
            for address in lp.cx().group_addresses() {
                report(&address, lp.engine_name());
            }
        }
    }
}

impl Loop {
    /// A loop with the default settings. [`Builder::build`] makes one with others.
    pub fn new() -> Result<Self> {
        Builder::new().build()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Builder");
        fields.field("engine", &self.engine).field("listen", &self.listen);
        fields.field("threads", &self.threads).finish_non_exhaustive()
    }
}
