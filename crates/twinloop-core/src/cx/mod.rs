//! The façade that handlers see. `Cx` holds the loop's parts, and each of its methods passes the call
//! to the part that owns the state.

mod channel;
mod conns;
mod control;
mod detached;
mod direct;
mod files;
mod group;
mod handle;
mod handler;
mod handlers;
mod inbox;
mod jobs;
mod later;
mod moving;
mod net;
mod reply;
#[cfg(feature = "signal")]
mod signal;
mod succession;
mod timers;
mod view;
mod watch;
mod write;

use std::collections::VecDeque;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bytes::Bytes;
use twinloop_engine::{Engine, SocketOptions};

pub use self::channel::Channel;
pub use self::control::Control;
pub use self::detached::Detached;
use self::files::FileDone;
pub(crate) use self::group::Shared;
pub use self::handle::{LoopHandle, PostError};
pub use self::handler::Handler;
pub use self::handlers::Key;
pub(crate) use self::handlers::{BuiltIn, Handlers};
use self::handlers::{Job, Registry};
use self::inbox::{Inbox, Keeper, Repeated};
pub(crate) use self::inbox::{Message, Topic};
use self::jobs::Done;
use self::moving::Leave;
pub use self::reply::Reply;
#[cfg(feature = "signal")]
pub use self::signal::{Signal, SignalWatch};
pub use self::timers::Timer;
pub(crate) use self::timers::TimerCallback;
pub use self::view::ConnView;
pub use self::watch::FdWatch;
use crate::channel::Channels;
use crate::conn::Conns;
use crate::departures::Departures;
use crate::dial::{Dials, Lookups};
use crate::env::{Env, OnPanic};
use crate::error::{BoxError, Error};
use crate::files::Files;
use crate::id::ConnId;
use crate::jobs::Jobs;
use crate::limits::Limits;
use crate::listener::{self, Listeners, Spread};
use crate::relay::Relays;
use crate::remote::Remotes;
use crate::replies::Replies;
use crate::stats::Stats;
use crate::thread::Pool;
use crate::timer::{Time, Timers};
use crate::watch::{Trigger, Watches};
use crate::watchdog::Watchdog;

/// The builder's settings for each loop.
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
}

/// A group's threads that may block. They end when its last loop has.
#[derive(Clone)]
pub(crate) struct Pools {
    pub lookups: Lookups,
    pub workers: Arc<Pool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Running,
    Draining {
        until: Time,
    },
    /// The loop has ended, or is giving its last callbacks.
    Over,
}

/// A callback's access to its loop: any connection, the timers, dialling and listening.
///
/// No method calls a handler. Only `disk_blocking` blocks, and listening on a host name while that
/// is looked up. What a call causes, failure included, arrives in a later callback. The *current
/// handler* is the one whose callback, timer or job is running.
pub struct Cx {
    // The driver passes events to these parts. No part can reach `Cx`, or another part through it.
    pub(crate) conns: Conns,
    pub(crate) listeners: Listeners,
    pub(crate) dials: Dials,
    pub(crate) relays: Relays,
    pub(crate) departures: Departures<Leave>,
    pub(crate) jobs: Jobs<Done>,
    pub(crate) watches: Watches<Repeated<Trigger>>,
    pub(crate) timers: Rc<Timers<TimerCallback>>,
    pub(crate) channels: Channels,
    pub(crate) replies: Replies,
    pub(crate) inbox: Inbox,
    pub(crate) env: Env,
    // After `env`: the engine finishes its file operations before their callbacks are dropped.
    pub(crate) files: Files<FileDone>,
    pub(crate) watchdog: Watchdog,
    pub(crate) stage: Stage,
    remotes: Remotes,
    deferred: VecDeque<Job>,
    /// What is deferred when the loop begins to stop.
    at_stop: Vec<Job>,
    registry: Registry,
    limits: Rc<Limits>,
    pub(crate) group: Arc<Shared>,
    index: usize,
}

impl Cx {
    pub(crate) fn new(
        engine: Box<dyn Engine>,
        config: &Config,
        group: Arc<Shared>,
        pools: Pools,
        index: usize,
    ) -> Self {
        group.note_thread(index);
        reply::register(group.loop_serial(index), group.mailbox(index));
        let (limits, timers) = (Rc::new(config.limits.clone()), Rc::new(Timers::new()));
        let inbox = Inbox::new(group.mailbox(index).clone(), engine.waker());
        let listening = listener::Settings {
            limits: limits.clone(),
            socket: config.socket.clone(),
            refusal: config.refusal.clone(),
            sharing: (group.len() > 1).then_some(config.spread),
        };
        Self {
            conns: Conns::new(group.loop_serial(index), engine.name() != "sim"),
            listeners: Listeners::new(
                listening,
                group.ports.clone(),
                index,
                inbox.waker(Topic::Clients),
            ),
            dials: Dials::new(pools.lookups, config.socket.clone()),
            relays: Relays::default(),
            departures: Departures::new(),
            jobs: Jobs::new(pools.workers),
            watches: Watches::new(),
            channels: Channels::default(),
            replies: Replies::default(),
            env: Env::new(engine, timers.clone(), config.max_buffered, config.on_panic),
            files: Files::new(),
            watchdog: Watchdog::default(),
            stage: Stage::Running,
            remotes: Remotes::default(),
            deferred: VecDeque::new(),
            at_stop: Vec::new(),
            registry: Registry::default(),
            timers,
            inbox,
            limits,
            group,
            index,
        }
    }

    /// The time on the loop's monotonic clock. Prefer it to `Instant::now`, which a simulation
    /// cannot steer.
    pub fn now(&self) -> Instant {
        self.env.engine.now()
    }

    /// What [`now`](Self::now) was when the loop last read its clock, as it does in every turn. It
    /// costs no reading, and lags by however long the callbacks have taken since.
    #[inline]
    pub fn recent_now(&self) -> Instant {
        self.env.clock.reading()
    }

    /// All the time so far in which the loop could not serve its peers, because a callback blocked
    /// or the process was stopped. The loop's timeouts do not count this time. To do the same,
    /// extend a timeout of your own by how much this value grew while it ran.
    pub fn lost_time(&self) -> Duration {
        self.env.clock.lost()
    }

    /// A random number, good for jitter and not for secrets. A simulation draws it from its seed.
    pub fn random(&mut self) -> u64 {
        self.env.engine.random()
    }

    /// The limits of connections that are given none of their own.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The key of the current handler.
    ///
    /// # Panics
    ///
    /// If `H` is neither its type nor that of a handler that it [wraps](Handler::wrapped).
    #[inline]
    #[track_caller]
    pub fn key<H: Handler>(&self) -> Key<H> {
        self.registry.current_key()
    }

    #[track_caller]
    pub(crate) fn check<H: Handler>(&self, key: Key<H>) -> Key<H> {
        self.registry.check(key);
        key
    }

    /// Calls `run` with a handler of this loop at the start of the next turn. This is how handlers
    /// reach each other.
    ///
    /// # Panics
    ///
    /// If `key` is not a key of this loop.
    #[track_caller]
    pub fn defer<H: Handler>(&mut self, key: Key<H>, run: impl FnOnce(&mut H, &mut Cx) + 'static) {
        self.defer_job(self.check(key).job(run));
    }

    pub(crate) fn next_deferred(&mut self) -> Option<Job> {
        self.deferred.pop_front()
    }

    /// Makes the loop take a turn, from any thread. Unlike a post, it cannot fail for want of room,
    /// and it does not keep the loop running.
    pub fn waker(&self) -> Waker {
        self.inbox.waker(Topic::Nothing)
    }

    /// Like [`waker`](Self::waker), but that turn also calls `run` with the current handler.
    ///
    /// Wake-ups that come before the call share it. One costs a system call only if the loop sleeps.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn notifier<H: Handler>(
        &mut self,
        mut run: impl FnMut(&mut H, &mut Cx) + 'static,
    ) -> Waker {
        let callback = self.repeated(move |handler, cx, ()| run(handler, cx));
        let index = self.inbox.callbacks.insert(callback);
        self.inbox.waker(Topic::Callback(index))
    }

    #[track_caller]
    fn repeated<H: Handler, A>(
        &self,
        mut run: impl FnMut(&mut H, &mut Cx, A) + 'static,
    ) -> Repeated<A> {
        let key = self.key();
        Rc::new(std::cell::RefCell::new(move |handlers: &mut Handlers, cx: &mut Cx, argument| {
            handlers.with(cx, key, |handler, cx| run(handler, cx, argument));
        }))
    }

    /// Stops every loop of the group, with a drain; see [`Handler::on_shutdown`].
    pub fn stop(&mut self) {
        self.group.stop();
    }

    /// Whether the loop is draining.
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stage != Stage::Running
    }

    /// Keeps the loop running while the guard lives, through a drain too, up to the drain time.
    pub fn delay_stop(&mut self) -> StopGuard {
        StopGuard { _keeper: self.inbox.stop_guards.share(&self.inbox.mailbox) }
    }

    /// Fails the group, as a failed before-sleep hook does. This loop sends nothing more and resets
    /// its connections, the others stop with a drain, and `run` returns the error.
    pub fn fail(&mut self, error: impl Into<BoxError>) {
        self.env.failure.get_or_insert(error.into().into());
    }

    /// Reports a panic that a layer has caught, with the payload of `catch_unwind`. Like one in a
    /// connection's callback it is logged and counted, and may [stop the loop](OnPanic::StopLoop).
    pub fn report_panic(&mut self, payload: &(dyn std::any::Any + Send)) {
        self.env.report_panic(None, Error::panicked(payload));
    }

    /// Tells whether to log a warning that a peer has caused. It returns `true` at most ten times a
    /// second, so that peers cannot flood the log.
    pub fn may_warn(&mut self) -> bool {
        self.env.may_warn()
    }

    /// Stops, lists and adjusts the whole group, from any thread.
    pub fn control(&self) -> Control {
        Control::new(self.group.clone())
    }

    /// This loop's place in its group, from 0.
    pub fn loop_index(&self) -> usize {
        self.index
    }

    /// A number that tells this loop from every other in the process, whatever its group. Code that
    /// keeps one loop's state can check with it that it was given that loop's `Cx`.
    #[inline]
    pub fn loop_serial(&self) -> u32 {
        self.group.loop_serial(self.index)
    }

    /// How many loops the group has.
    pub fn loop_count(&self) -> usize {
        self.group.len()
    }

    /// The place in this group of the loop that an id comes from, if it is one of the group's. Only
    /// that loop can use the id.
    pub fn loop_of(&self, conn: ConnId) -> Option<usize> {
        self.group.index_of(conn.loop_serial())
    }

    /// Names this loop and its turn, for the remote writes that wait for its hook.
    pub(crate) fn turn(&self) -> (u32, u64) {
        (self.loop_serial(), self.env.stats.turns)
    }

    /// The name of the engine: `nio`, `aio`, or `sim` in a simulation.
    pub fn engine_name(&self) -> &'static str {
        self.env.engine.name()
    }

    /// This loop's counters.
    #[inline]
    pub fn stats(&self) -> Stats {
        Stats {
            connections: self.conns.served(),
            buffered: self.env.buffers.in_use(),
            ..self.env.stats
        }
    }

    /// Panics if the loop's state contradicts itself. It looks at every connection, so it is for tests.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        self.conns.check_invariants();
    }
}

impl fmt::Debug for Cx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Cx");
        fields.field("engine", &self.engine_name()).field("stats", &self.stats());
        fields.finish_non_exhaustive()
    }
}

/// Work that a stop waits for; see [`Cx::delay_stop`]. It can be dropped on any thread.
#[derive(Clone)]
#[must_use = "dropping the guard lets the loop end"]
pub struct StopGuard {
    _keeper: Arc<Keeper>,
}

impl fmt::Debug for StopGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StopGuard").finish_non_exhaustive()
    }
}
