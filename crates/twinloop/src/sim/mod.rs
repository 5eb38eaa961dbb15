//! Test your real handlers against a bad network, in one thread, in virtual time, from a seed.
//!
//! ```
//! # use twinloop::*;
//! # struct Echo;
//! # impl Handler for Echo {
//! #     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
//! #         cx.write(conn, input.consume_all());
//! #     }
//! # }
//! twinloop::sim::check(100, |sim| {
//!     sim.server("echo:7000", |_| Echo);
//!     let client = sim.connect("echo:7000");
//!     client.send("hello");
//!     client.expect("hello");
//! });
//! ```
//!
//! A [`Sim`] holds named [`Host`]s, each with one loop or a group of them. Time passes only inside
//! a call that waits, such as [`Client::expect`] or [`Sim::run_for`]. Timers, dials, look-ups,
//! offloaded jobs and files run unchanged, the last on each host's own [`Disk`]. For a run to
//! replay, handlers must read the time from [`Cx::now`] and random numbers from [`Cx::random`], and
//! must not depend on threads or on the order of a `HashMap`.
//!
//! Like `assert!`, these calls panic when the test has failed, or is set up wrongly.

mod client;
mod disk;
mod host;
mod machine;
mod running;
mod scheduler;

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;
use std::{env, fmt, thread};

pub use twinloop_engine::sim::{Disk, DiskFaults, Faults};

pub use self::client::Client;
pub use self::host::Host;
pub use self::running::sleep;
use self::scheduler::Scheduler;
use crate::{BoxError, Builder, Cx, Endpoint, Handler, Key, Loop, ToEndpoint};

const SEED_VAR: &str = "TWINLOOP_SEED";

/// Runs `test` on a fresh [`Sim`] for each seed below `seeds`.
///
/// A failure prints its seed. With `TWINLOOP_SEED` set to that number, only that seed runs.
#[track_caller]
pub fn check(seeds: u64, mut test: impl FnMut(&Sim)) {
    match env::var(SEED_VAR).unwrap_or_default().trim() {
        "" => (0..seeds).for_each(|seed| test(&Sim::new(seed))),
        text => match text.parse() {
            Ok(seed) => test(&Sim::new(seed)),
            Err(_) => panic!("{SEED_VAR} is {text:?}: set it to the number that a failure printed"),
        },
    }
}

/// A simulated network and its hosts.
pub struct Sim {
    seed: u64,
    scheduler: Rc<Scheduler>,
    clients: OnceCell<Host<Key<client::Clients>>>,
}

impl Sim {
    /// An empty network with [`Faults::lossless`]. The seed decides everything that is left open.
    pub fn new(seed: u64) -> Self {
        Self { seed, scheduler: Rc::new(Scheduler::new(seed)), clients: OnceCell::new() }
    }

    /// The seed of this run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Starts a host with one handler that listens, as in `sim.server("db:5432", |_| Db)`.
    #[track_caller]
    pub fn server<H: Handler>(
        &self,
        name_and_port: &str,
        make: impl Fn(&mut Cx) -> H + 'static,
    ) -> Host<Key<H>> {
        let Ok(Endpoint::Host(name, port)) = name_and_port.to_endpoint() else {
            panic!("a server needs a name and a port, as in db:5432, and not {name_and_port:?}");
        };
        let listen = move |builder: Builder| builder.listen(("0.0.0.0", port));
        self.host_with(&name, listen, move |lp| Ok(lp.add_with(&make)))
    }

    /// Starts a host with one handler, which may dial and listen as it is made.
    #[track_caller]
    pub fn host<H: Handler>(
        &self,
        name: &str,
        make: impl Fn(&mut Cx) -> H + 'static,
    ) -> Host<Key<H>> {
        self.host_with(name, |builder| builder, move |lp| Ok(lp.add_with(&make)))
    }

    /// Starts a host whose loop has the given `settings` and is filled by `setup`. Both run again
    /// at each restart, and find the host's [`Disk`] as the crash left it. With
    /// [`threads`](Builder::threads) it has several loops, and `setup` fills each.
    ///
    /// Other hosts reach a listener on `0.0.0.0` or on the host's name. The builder starts out with
    /// [`OnPanic::StopLoop`](crate::OnPanic), so that a failed assertion fails the test. Its
    /// engine and resolver are the simulation's.
    #[track_caller]
    pub fn host_with<T: 'static>(
        &self,
        name: &str,
        settings: impl Fn(Builder) -> Builder + 'static,
        setup: impl Fn(&mut Loop) -> Result<T, BoxError> + 'static,
    ) -> Host<T> {
        Host::start(&self.scheduler, name, settings, setup)
    }

    /// Connects a scripted client, from a host called `client`.
    #[track_caller]
    pub fn connect(&self, to: impl ToEndpoint) -> Client {
        self.try_connect(to).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Like [`connect`](Self::connect), for a dial that may fail.
    #[track_caller]
    pub fn try_connect(&self, to: impl ToEndpoint) -> crate::Result<Client> {
        Client::connect(self.clients.get_or_init(|| client::start_host(self)), to)
    }

    /// The faults in force.
    pub fn faults(&self) -> Faults {
        self.scheduler.network.faults()
    }

    /// Changes the faults from now on, as in `sim.set_faults(Faults::hostile(sim.seed()))`.
    pub fn set_faults(&self, faults: Faults) {
        self.scheduler.network.set_faults(faults);
    }

    /// Stops all traffic between two hosts. Neither is told.
    #[track_caller]
    pub fn partition(&self, a: &str, b: &str) {
        self.scheduler.network.partition(self.address_of(a), self.address_of(b));
    }

    /// Ends a partition. What it held up arrives.
    #[track_caller]
    pub fn heal(&self, a: &str, b: &str) {
        self.scheduler.network.heal(self.address_of(a), self.address_of(b));
    }

    /// The IP address of a host.
    #[track_caller]
    pub fn address_of(&self, name: &str) -> std::net::IpAddr {
        if name == client::HOST {
            self.clients.get_or_init(|| client::start_host(self));
        }
        let Some(ip) = self.scheduler.network.resolve(name) else {
            panic!("there is no host called {name:?}: start it first");
        };
        ip
    }

    /// Runs until nothing more can happen. A repeating timer prevents that: use
    /// [`run_for`](Self::run_for) or [`run_until`](Self::run_until) then.
    #[track_caller]
    pub fn run(&self) {
        self.scheduler.run_to_rest();
    }

    /// Runs for this much virtual time, and on to the end of any [`sleep`] that is under way then.
    #[track_caller]
    pub fn run_for(&self, time: Duration) {
        self.scheduler.run_for(time);
    }

    /// Runs until `done` says so. It is asked after every turn.
    #[track_caller]
    pub fn run_until(&self, mut done: impl FnMut() -> bool) {
        self.scheduler.wait_for(&"the condition", || done().then_some(()));
    }

    /// The virtual time after which a call that waits fails the test. The default is an hour.
    pub fn set_patience(&self, patience: Duration) {
        self.scheduler.patience.set(patience);
    }

    /// The virtual time since the start.
    pub fn elapsed(&self) -> Duration {
        self.scheduler.network.elapsed()
    }

    /// A number in `range`, drawn from the seed.
    #[track_caller]
    pub fn random(&self, range: Range<u64>) -> u64 {
        self.scheduler.rng().u64(range)
    }

    /// A hash of every event so far. Two runs that differ here have not replayed.
    pub fn trace(&self) -> u64 {
        self.scheduler.network.trace()
    }

    /// How many sockets and listeners all the hosts hold open.
    pub fn descriptors(&self) -> usize {
        self.scheduler.network.descriptors()
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if thread::panicking() {
            let (seed, time) = (self.seed, self.elapsed());
            eprintln!(
                "seed {seed} failed at {time:?} of virtual time; replay with {SEED_VAR}={seed}"
            );
        }
        self.scheduler.crash_all();
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim").field("seed", &self.seed).field("elapsed", &self.elapsed()).finish()
    }
}
