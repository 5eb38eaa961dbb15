//! An engine with no kernel under it: named hosts, virtual time, and faults drawn from a seed.
//!
//! To test handlers, use `twinloop::sim`, which is built on this. A [`Network`] gives each host an
//! engine and says whose turn is next; [`standalone`] is one host that needs no scheduler.

mod acceptor;
mod connector;
mod disk;
mod engine;
mod faults;
mod files;
mod ports;
mod power;
mod silence;
mod socket;
mod stream;
mod tasks;
mod turns;
mod udp;
mod world;

use std::fmt;
use std::hash::Hasher;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use self::disk::{Disk, DiskFaults};
use self::engine::{Sim, Waiting};
pub use self::faults::Faults;
pub(crate) use self::socket::reset;
use self::world::World;
use crate::Engine;

/// The engine of a host that is alone on its network, and can dial itself on loopback.
///
/// Its `wait` moves the virtual clock, so a loop runs on it unchanged.
pub fn standalone(seed: u64, faults: Faults) -> Box<dyn Engine> {
    let network = Network::new(seed, faults);
    let host = network.world().boot("standalone");
    Box::new(Sim::new(network, host.into(), Waiting::MovesClock))
}

/// One life of a host, from a boot to a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostId(u32);

/// One of a host's engines. A [`HostId`] converts to that of its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EngineId {
    /// Its host.
    pub host: HostId,
    /// Its place among the host's engines, from 0.
    pub index: usize,
}

impl From<HostId> for EngineId {
    fn from(host: HostId) -> Self {
        Self { host, index: 0 }
    }
}

/// Hosts, the links between them, and their clock. Clones are the same network.
///
/// The `wait` of a host's engine only notes how long it would sleep. The caller asks
/// [`next`](Self::next) for the engine that is due, and has its loop take one turn.
#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    world: Mutex<World>,
    /// The world's time in nanoseconds, or `u64::MAX` past 584 years. Loops read it too often to take
    /// the lock.
    nanos: AtomicU64,
}

impl Network {
    /// An empty network at time zero. The same seed and the same calls give the same run.
    pub fn new(seed: u64, faults: Faults) -> Self {
        Self(Arc::new(Shared { world: Mutex::new(World::new(seed, faults)), nanos: 0.into() }))
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.0.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the host called `name`, crashing it first if it is up. A name keeps its address.
    pub fn boot(&self, name: &str) -> (HostId, Box<dyn Engine>) {
        let host = self.world().boot(name);
        (host, Box::new(Sim::new(self.clone(), host.into(), Waiting::Returns)))
    }

    /// Gives a host's process one more engine, unless it has died. Its engines share its address,
    /// ports and disk, and a socket can pass between them.
    pub fn add_engine(&self, host: HostId) -> Option<Box<dyn Engine>> {
        let id = self.world().add_thread(host)?;
        Some(Box::new(Sim::new(self.clone(), id, Waiting::Returns)))
    }

    /// Cuts a host's power: its sockets vanish, no peer is told, and its disk loses some of what
    /// was not synced.
    pub fn crash(&self, host: HostId) {
        self.world().crash(host);
    }

    /// The address of `localhost`, or of a host that has been booted.
    pub fn resolve(&self, name: &str) -> Option<IpAddr> {
        let own = name.eq_ignore_ascii_case("localhost").then_some(Ipv4Addr::LOCALHOST.into());
        own.or_else(|| self.world().address_of(name))
    }

    /// Stops all traffic between two addresses until [`heal`](Self::heal).
    pub fn partition(&self, a: IpAddr, b: IpAddr) {
        self.world().cut(a, b, Duration::MAX);
    }

    /// Lets traffic pass again. What was held up arrives.
    pub fn heal(&self, a: IpAddr, b: IpAddr) {
        self.world().heal(a, b);
    }

    /// The faults in force.
    pub fn faults(&self) -> Faults {
        self.world().faults.clone()
    }

    /// Changes the faults from now on.
    pub fn set_faults(&self, faults: Faults) {
        self.world().faults = faults;
    }

    /// Moves the clock until an engine is due for a turn, and returns it. `None` means that
    /// none is due by the time `until`, and leaves the clock at the last thing that happened.
    pub fn next(&self, until: Duration) -> Option<EngineId> {
        self.move_clock(|world| world.next_engine(until))
    }

    /// Moves the clock on to `time`, whatever is due before it.
    pub fn skip_to(&self, time: Duration) {
        self.move_clock(|world| world.now = world.now.max(time));
    }

    /// Every change of the time goes through here.
    fn move_clock<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.world();
        let value = change(&mut world);
        self.0.nanos.store(world.now.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
        value
    }

    /// Makes an engine due after `delay` at the latest.
    pub fn wake(&self, engine: impl Into<EngineId>, delay: Duration) {
        self.world().wake(engine.into(), delay);
    }

    /// Gives an engine no turn before the time `until`, while its sockets go on receiving and
    /// acknowledging. A later call replaces this one.
    pub fn stall(&self, engine: impl Into<EngineId>, until: Duration) {
        if let Some(thread) = self.world().thread(engine.into()) {
            thread.stalled_until = until;
        }
    }

    /// Says whether an engine's thread is blocked, so that it can take no turn, stalled or not.
    pub fn set_blocked(&self, engine: EngineId, is_blocked: bool) {
        if let Some(thread) = self.world().thread(engine) {
            thread.is_blocked = is_blocked;
        }
    }

    /// Lets an engine rest whose loop has ended its turn without calling `wait`.
    pub fn park(&self, engine: impl Into<EngineId>) {
        self.world().park(engine.into());
    }

    /// The virtual time since the start.
    pub fn elapsed(&self) -> Duration {
        match self.0.nanos.load(Relaxed) {
            u64::MAX => self.world().now,
            nanos => Duration::from_nanos(nanos),
        }
    }

    /// A number drawn from the seed.
    pub fn random(&self) -> u64 {
        self.world().rng.u64(..)
    }

    /// A hash of every event so far: its time, host, token, kind and size.
    pub fn trace(&self) -> u64 {
        self.world().trace.finish()
    }

    /// How many sockets and listeners the hosts hold open.
    pub fn descriptors(&self) -> usize {
        let world = self.world();
        let udp = world.udp.values().filter(|port| world.hosts.contains_key(&port.host));
        world.ends.values().filter(|end| !end.orphaned).count() + world.ports.len() + udp.count()
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").field("elapsed", &self.elapsed()).finish_non_exhaustive()
    }
}
