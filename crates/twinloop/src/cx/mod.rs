//! The state of a loop, which is what its callbacks are given.

mod view;

use std::any::{TypeId, type_name};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use twinloop_engine::{Batch, Engine};

pub use self::view::{ConnInfo, ConnView, Paused};
use crate::buffers::{Buffers, Spare};
use crate::builder::Config;
use crate::conn::{Kept, Links, State, Table, Watch};
use crate::dial::Dials;
use crate::foreign::Watchers;
use crate::handler::{self, HOUSE, HandlerId};
use crate::listener::Listeners;
use crate::notice::{Notice, Notices};
use crate::relay::Pipes;
use crate::thread::{Inbox, Jobs, Pools, Shared};
use crate::timer::{Time, TimerQueue, Timers, Unscheduled};
use crate::{ConnId, Control, Error, Handler, Key, Limits, Stats};

/// A callback's access to its loop: any connection, the timers, dialling and listening.
///
/// No method blocks or calls a handler. What a call causes, failure included, arrives in a later
/// callback. The *current handler* is the one whose callback, timer or job is running.
pub struct Cx {
    pub(crate) engine: Box<dyn Engine>,
    pub(crate) conns: Table,
    pub(crate) buffers: Buffers,
    pub(crate) spare_batches: Spare<Box<Batch>>,
    pub(crate) spare_inputs: Spare<Box<Kept>>,
    /// Connections with output for the next hook to release, and for the present one.
    pub(crate) dirty: Vec<ConnId>,
    pub(crate) sealed: Vec<ConnId>,
    /// Connections whose send began in this turn.
    pub(crate) sending: Vec<ConnId>,
    pub(crate) notices: Notices,
    pub(crate) links: Links,
    pub(crate) listeners: Listeners,
    pub(crate) dials: Dials,
    pub(crate) jobs: Jobs,
    pub(crate) pipes: Pipes,
    pub(crate) watchers: Watchers,
    pub(crate) timers: Rc<Timers>,
    pub(crate) unscheduled: Unscheduled,
    pub(crate) watches: TimerQueue<Watch>,
    epoch: Instant,
    /// The clock as last read.
    pub(crate) time: Time,
    pub(crate) handler_types: Vec<TypeId>,
    pub(crate) current: HandlerId,
    /// When the drain ends, once the loop is stopping.
    pub(crate) drain_until: Option<Time>,
    /// Whether the loop has ended, or is giving its last callbacks.
    pub(crate) over: bool,
    /// A contained panic that is to stop the loop.
    pub(crate) failure: Option<Error>,
    pub(crate) stats: Stats,
    pub(crate) config: Config,
    /// The limits of connections that have none of their own.
    pub(crate) limits: Rc<Limits>,
    pub(crate) group: Arc<Shared>,
    pub(crate) pools: Pools,
    pub(crate) index: usize,
    pub(crate) inbox: Inbox,
}

impl Cx {
    pub(crate) fn new(
        engine: Box<dyn Engine>,
        config: Config,
        group: Arc<Shared>,
        pools: Pools,
        index: usize,
    ) -> Self {
        Self {
            conns: Table::new(group.loop_serial(index)),
            buffers: Buffers::new(config.max_buffered),
            spare_batches: Spare::default(),
            spare_inputs: Spare::default(),
            dirty: Vec::new(),
            sealed: Vec::new(),
            sending: Vec::new(),
            notices: Notices::default(),
            links: Links::default(),
            listeners: Listeners::new(group.len() > 1),
            dials: Dials::default(),
            jobs: Jobs::default(),
            pipes: Pipes::default(),
            watchers: Watchers::default(),
            timers: Rc::default(),
            unscheduled: Unscheduled::default(),
            watches: TimerQueue::default(),
            epoch: engine.now(),
            time: Time::default(),
            handler_types: Vec::new(),
            current: HOUSE,
            drain_until: None,
            over: false,
            failure: None,
            stats: Stats::default(),
            limits: Rc::new(config.limits.clone()),
            inbox: Inbox::new(group.mailbox(index), engine.waker()),
            config,
            group,
            pools,
            index,
            engine,
        }
    }

    /// The time on the loop's monotonic clock. Prefer it to `Instant::now`, which a simulation
    /// cannot steer.
    pub fn now(&self) -> Instant {
        self.engine.now()
    }

    /// A random number, good for jitter and not for secrets. A simulation draws it from its seed.
    pub fn random(&mut self) -> u64 {
        self.engine.random()
    }

    /// Makes the loop take a turn, from any thread. Unlike a post, it cannot fail for want of room,
    /// and it does not keep the loop running.
    pub fn waker(&self) -> Waker {
        self.inbox.mailbox.clone().into()
    }

    /// Reads the clock into `time`.
    pub(crate) fn tick(&mut self) -> Time {
        self.time = Time::default() + self.now().saturating_duration_since(self.epoch);
        self.time
    }

    /// Looks at or adjusts a connection, unless the id is stale.
    pub fn conn(&mut self, conn: ConnId) -> Option<ConnView<'_>> {
        self.conns.get(conn)?;
        Some(ConnView::new(self, conn))
    }

    /// The current handler's connections and dials, but for those that are closing or relayed.
    pub fn connections(&self) -> Vec<ConnId> {
        let hidden = State::CLOSING | State::DEAD | State::BACKGROUND | State::RELAYED;
        self.conns.select(|conn| conn.handler == self.current && !conn.is(hidden))
    }

    /// The key of the current handler.
    ///
    /// # Panics
    ///
    /// If `H` is not its type.
    #[track_caller]
    pub fn key<H: Handler>(&self) -> Key<H> {
        let is_current = self.handler_types[usize::from(self.current)] == TypeId::of::<H>();
        assert!(is_current, "the current handler is not a {}", type_name::<H>());
        Key::new(self.current)
    }

    #[track_caller]
    pub(crate) fn check<H: Handler>(&self, key: Key<H>) -> HandlerId {
        let known = self.handler_types.get(usize::from(key.id)) == Some(&TypeId::of::<H>());
        assert!(known, "{key:?} belongs to another loop");
        key.id
    }

    /// Calls `run` with a handler of this loop at the start of the next turn. This is how handlers
    /// reach each other.
    ///
    /// # Panics
    ///
    /// If `key` is not a key of this loop.
    #[track_caller]
    pub fn defer<H: Handler>(&mut self, key: Key<H>, run: impl FnOnce(&mut H, &mut Cx) + 'static) {
        self.notices.push(Notice::Job(self.check(key), handler::job(run)));
    }

    /// Stops every loop of the group, with a drain; see [`Handler::on_shutdown`].
    pub fn stop(&mut self) {
        self.group.stop();
    }

    /// Whether the loop is draining.
    pub fn is_stopping(&self) -> bool {
        self.drain_until.is_some()
    }

    /// Stops, lists and adjusts the whole group, from any thread.
    pub fn control(&self) -> Control {
        Control::new(self.group.clone())
    }

    /// This loop's place in its group, from 0.
    pub fn loop_index(&self) -> usize {
        self.index
    }

    /// The name of the engine: `nio`, `aio`, or `sim` in a simulation.
    pub fn engine_name(&self) -> &'static str {
        self.engine.name()
    }

    /// This loop's counters.
    pub fn stats(&self) -> Stats {
        Stats {
            connections: self.conns.foreground(),
            buffered: self.buffers.in_use(),
            ..self.stats
        }
    }
}

impl fmt::Debug for Cx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Cx");
        fields.field("engine", &self.engine_name()).field("stats", &self.stats());
        fields.finish_non_exhaustive()
    }
}
