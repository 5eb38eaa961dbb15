//! Replacing the running program with a new binary, without dropping a connection.
//!
//! ```no_run
//! use twinloop::upgrade::{Upgradable, Upgrade};
//! use twinloop::{Builder, ConnId, Cx, Handler, Input, Signal};
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
//!         cx.write(conn, input.consume_all());
//!     }
//! }
//!
//! impl Upgradable for Echo {
//!     fn save(&mut self, _: &mut Cx, _: ConnId) -> Vec<u8> {
//!         Vec::new()
//!     }
//!
//!     fn restore(&mut self, _: &mut Cx, _: ConnId, _saved: &[u8]) {}
//! }
//!
//! let upgrade = Upgrade::new()?.on_signal(Signal::User2);
//! upgrade.prepare(Builder::new().listen("127.0.0.1:7000")).run(|cx| {
//!     upgrade.join::<Echo>(cx, "echo 1");
//!     Echo
//! })?;
//! # Ok::<(), twinloop::Error>(())
//! ```
//!
//! The old process starts the new one, and goes on serving until that is ready. Connections then
//! *cross* to the new process a few at a time, so each is paused only briefly, and the new process
//! begins to accept. The old one serves the clients that cannot cross until they end, and then
//! stops.

mod channel;
mod error;
mod giver;
mod member;
mod message;
mod successor;
mod taker;
mod upgradable;

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, fmt, io, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sd_notify::NotifyState;

use self::channel::Channel;
pub use self::error::UpgradeError;
use self::member::Member;
pub use self::upgradable::{Released, Upgradable};
use crate::{Builder, Cx, ListeningSocket, Signal};

/// This process's part in upgrades: as the new one at its start, and as the old one later.
///
/// Make one early in `main`, [`prepare`](Self::prepare) the builder, and [`join`](Self::join) on
/// every loop. Clones are handles to the same state, and keep the settings that they were made with.
#[derive(Clone)]
pub struct Upgrade {
    state: Arc<Mutex<State>>,
    command: Arc<dyn Fn() -> Command + Send + Sync>,
    timeout: Duration,
    signal: Option<Signal>,
    /// The cores that the process started with. A loop may be pinned to one, and a thread or a
    /// process that it starts must not be.
    cores: CpuSet,
}

struct State {
    phase: Phase,
    listeners: Vec<ListeningSocket>,
    members: Vec<Member>,
}

enum Phase {
    /// The loops are being set up. The channel is to the old process, if there is one.
    Starting(Option<Channel>),
    Taking,
    Serving,
    Giving,
    Replaced,
}

/// An upgrade that has succeeded.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Upgraded {
    /// The id of the new process.
    pub pid: u32,
    /// How many connections crossed. A relay counts as two.
    pub connections: usize,
    /// The longest time for which one of them was served by neither process.
    pub longest_pause: Duration,
}

impl Upgrade {
    /// Sets up this process for upgrades. If an upgrade has started it, this also receives the old
    /// process's listeners. Call it before anything reads standard input, because until then
    /// standard input is the socket to the old process.
    ///
    /// # Errors
    ///
    /// If the listeners cannot be received from the old process, or a system call fails.
    pub fn new() -> io::Result<Self> {
        let (channel, listeners) = taker::meet_old_process()?.unzip();
        let (phase, listeners) = (Phase::Starting(channel), listeners.unwrap_or_default());
        // The name is looked up anew at each upgrade, so it may be a link that has been changed.
        let mut args = env::args_os();
        let mut program = args.next().unwrap_or_default();
        if program.as_encoded_bytes().contains(&b'/') {
            program = std::path::absolute(Path::new(&program))?.into();
        }
        let args: Vec<OsString> = args.collect();
        Ok(Self {
            state: Arc::new(Mutex::new(State { phase, listeners, members: Vec::new() })),
            command: Arc::new(move || {
                let mut command = Command::new(&program);
                command.args(&args);
                command
            }),
            timeout: Duration::from_secs(30),
            signal: None,
            cores: sched_getaffinity(None)?,
        })
    }

    /// What starts the new process. By default it is the command line that started this one. Its
    /// standard input is always this process's.
    #[must_use]
    pub fn command(self, command: impl Fn() -> Command + Send + Sync + 'static) -> Self {
        Self { command: Arc::new(command), ..self }
    }

    /// The time allowed for each slow step: for the new process to start, for the old one to
    /// [release](Upgradable::release), and for the new one to [acquire](Upgradable::acquire). The
    /// default is 30 s. Each other step gets 5 s, or this time if it is shorter.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.max(Duration::from_millis(1)), ..self }
    }

    /// Makes `signal` [start](Self::start) an upgrade. By default none does.
    #[must_use]
    pub fn on_signal(self, signal: Signal) -> Self {
        Self { signal: Some(signal), ..self }
    }

    /// Gives the builder the old process's listeners, if there are any; see
    /// [`Builder::inherit_listeners`]. Call it once the builder has its other settings.
    pub fn prepare(&self, builder: Builder) -> Builder {
        builder.inherit_listeners(std::mem::take(&mut self.state().listeners))
    }

    /// Lets the current handler's connections and relays cross. Call it on every loop, while that is
    /// set up. The loop then runs until it is stopped.
    ///
    /// `name` stands for the handler and the format of what it [saves](Upgradable::save). Connections
    /// cross only to a handler of the same name, so change it when that format changes.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn join<H: Upgradable>(&self, cx: &mut Cx, name: &str) {
        let mut state = self.state();
        let is_first_process = matches!(state.phase, Phase::Starting(None));
        state.members.push(Member::new::<H>(cx, name));
        cx.suspend_listeners(!is_first_process);
        if let Some(signal) = self.signal.filter(|_| state.members.len() == 1) {
            let upgrade = self.clone();
            match cx.on_signal(signal, move |_: &mut H, _| upgrade.start()) {
                Ok(watch) => watch.detach(),
                Err(error) => cx.fail(error),
            }
        }
        let upgrade = self.clone();
        cx.defer(cx.key::<H>(), move |handler, cx| {
            let acquired = if is_first_process { handler.acquire(cx) } else { Ok(()) };
            if let Err(error) = acquired.and_then(|()| upgrade.begin_serving()) {
                cx.fail(error);
            }
        });
    }

    /// Begins an upgrade in the background, and logs how it ends.
    pub fn start(&self) {
        let started = self.in_background(|upgrade| match upgrade.run() {
            Ok(Upgraded { pid, connections, longest_pause }) => {
                tracing::info!(pid, connections, ?longest_pause, "upgraded");
            }
            Err(error) => tracing::error!(%error, "the upgrade failed"),
        });
        if let Err(error) = started {
            tracing::error!(%error, "the upgrade failed");
        }
    }

    /// Carries out an upgrade, and blocks until the new process has taken over. Call it on a thread
    /// that runs no loop, as with [`Cx::spawn_blocking`].
    ///
    /// # Errors
    ///
    /// After an error this process goes on serving, the new one has been killed, and any
    /// connections that had already crossed are reset. The exception is [`UpgradeError::Stopping`]:
    /// the new process is then told to stop too.
    pub fn run(&self) -> Result<Upgraded, UpgradeError> {
        let members = {
            let mut state = self.state();
            match state.phase {
                Phase::Serving => state.phase = Phase::Giving,
                Phase::Replaced => return Err(UpgradeError::Replaced),
                _ => return Err(UpgradeError::Busy),
            }
            state.members.clone()
        };
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            notify(&[NotifyState::Reloading, now]);
        }
        let outcome = giver::give(&members, (self.command)(), self.timeout);
        self.state().phase = if outcome.is_ok() { Phase::Replaced } else { Phase::Serving };
        match &outcome {
            Ok(upgraded) => {
                notify(&[NotifyState::MainPid(upgraded.pid), NotifyState::Ready]);
                if let Err(error) =
                    self.in_background(move |_| giver::stop_after_last_client(&members))
                {
                    tracing::error!(%error, "cannot watch for the last client; stop this process yourself");
                }
            }
            Err(_) => notify(&[NotifyState::Ready]),
        }
        outcome
    }

    /// Called in each loop's first turn, by when all the loops are set up.
    fn begin_serving(&self) -> io::Result<()> {
        let mut state = self.state();
        let Phase::Starting(channel) = &mut state.phase else { return Ok(()) };
        let Some(channel) = channel.take() else {
            state.phase = Phase::Serving;
            notify(&[NotifyState::Ready]);
            return Ok(());
        };
        state.phase = Phase::Taking;
        let members = state.members.clone();
        self.in_background(move |upgrade| {
            taker::take(&channel, &members, || upgrade.state().phase = Phase::Serving);
        })
    }

    fn in_background(&self, work: impl FnOnce(Self) + Send + 'static) -> io::Result<()> {
        let upgrade = self.clone();
        let thread = thread::Builder::new().name("twinloop-upgrade".into()).spawn(move || {
            // This fails only if the process has lost those cores since.
            let _ = sched_setaffinity(None, &upgrade.cores);
            work(upgrade);
        });
        thread.map(drop)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl fmt::Debug for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgrade").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// Tells systemd, if it has asked to be told.
fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify the service manager");
    }
}

/// Nothing that these locks guard is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
