//! Giving each loop of each host its turns.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::time::Duration;
use std::{io, thread};

use fastrand::Rng;
use twinloop_engine::sim::{EngineId, Faults, Network};

use super::machine::{Boot, Machine, Member};
use super::running::Running;
use crate::Builder;

/// The longest that a host stays down after a crash that the seed chose.
const LONGEST_OUTAGE_MILLIS: u64 = 2000;

/// Ends the callback or set-up of a host that has died: a dead process runs no further.
fn unwind_dead_host() -> ! {
    resume_unwind(Box::new("the simulated host has died"))
}

pub(super) struct Scheduler {
    pub network: Network,
    pub patience: Cell<Duration>,
    machines: RefCell<Vec<Rc<Machine>>>,
    /// Whether the condition of a wait is being asked.
    polling: Cell<bool>,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        Self {
            network: Network::new(seed, Faults::lossless(seed)),
            patience: Duration::from_secs(3600).into(),
            machines: RefCell::default(),
            polling: Cell::default(),
        }
    }

    pub fn rng(&self) -> Rng {
        Rng::with_seed(self.network.random())
    }

    fn find(&self, wanted: impl Fn(&Machine) -> bool) -> Option<Rc<Machine>> {
        self.machines.borrow().iter().find(|machine| wanted(machine)).cloned()
    }

    #[track_caller]
    pub fn add(self: &Rc<Self>, name: &str, boot: Boot) -> Rc<Machine> {
        assert!(self.network.resolve(name).is_none(), "the host name {name:?} is taken");
        let machine = Rc::new(Machine::new(name, boot));
        self.machines.borrow_mut().push(machine.clone());
        self.restart(&machine);
        machine
    }

    #[track_caller]
    pub fn restart(self: &Rc<Self>, machine: &Machine) {
        match machine.id.get() {
            Some(_) => self.crash(machine),
            None => machine.restart_at.set(None),
        }
        let (host, first) = self.network.boot(&machine.name);
        let _running = Running::enter(self, None);
        let network = self.network.clone();
        let resolve = move |name: &str, port| match network.resolve(name) {
            Some(ip) => Ok(vec![SocketAddr::new(ip, port)]),
            None => Err(io::Error::new(io::ErrorKind::NotFound, "no simulated host has this name")),
        };
        let (mut first, mut ids) = (Some(first), Vec::new());
        let mut next_engine = || {
            let engine = first.take().or_else(|| self.network.add_engine(host));
            let id = EngineId { host, index: ids.len() };
            ids.push(id);
            // A set-up may sleep, and no loop takes a turn until all are set up.
            self.network.stall(id, Duration::MAX);
            Running::switch_to(id);
            engine.unwrap_or_else(|| unwind_dead_host())
        };
        let settings = |builder: Builder| builder.resolver(resolve.clone());
        let booted = catch_unwind(AssertUnwindSafe(|| (machine.boot)(&settings, &mut next_engine)));
        machine.id.set(Some(host));
        match booted {
            // Its disk's faults have ended it in the middle of a blocking operation.
            _ if !self.network.is_running(host) => self.kill_for_a_while(machine),
            Ok(Ok(loops)) => {
                for (id, state) in ids.into_iter().zip(loops) {
                    self.network.stall(id, Duration::ZERO);
                    machine.members.borrow_mut().push(Rc::new(Member::new(id, state)));
                }
            }
            Ok(Err(error)) if machine.expects(&error) => self.kill_for_a_while(machine),
            Ok(Err(error)) => panic!("host {} did not start: {error}", machine.name),
            Err(payload) => resume_unwind(payload),
        }
    }

    #[track_caller]
    pub fn crash(self: &Rc<Self>, machine: &Machine) {
        self.network.cut_power(&machine.name);
        self.kill(machine);
    }

    #[track_caller]
    pub fn kill(self: &Rc<Self>, machine: &Machine) {
        machine.restart_at.set(None);
        // Off the network first, so that nothing comes of the loop's close callbacks.
        if let Some(id) = machine.id.take() {
            self.network.kill(id);
        }
        let _running = Running::enter(self, None);
        let _members = machine.members.take();
    }

    /// Ends the process, unless the host's power is cut already, and plans its restart.
    #[track_caller]
    fn kill_for_a_while(self: &Rc<Self>, machine: &Machine) {
        self.kill(machine);
        let outage = Duration::from_millis(self.rng().u64(..=LONGEST_OUTAGE_MILLIS));
        machine.restart_at.set(Some(self.network.elapsed() + outage));
    }

    /// Gives a turn to a loop that the test has used.
    pub fn wake(&self, member: &Member) {
        // A condition that did so after every turn would otherwise stop the clock.
        let delay = Duration::from_millis(self.polling.get().into());
        self.network.wake(member.id, delay);
        member.finished.set(false);
    }

    /// Also frees the handlers that hold a `Host`, and through it this scheduler.
    pub fn crash_all(self: &Rc<Self>) {
        for machine in self.machines.take() {
            self.crash(&machine);
            machine.after_turn.take();
            machine.is_expected.take();
        }
    }

    /// Runs the other loops for `time`, from inside a callback of the loop `id`.
    pub fn run_without(self: &Rc<Self>, id: EngineId, time: Duration) {
        let until = self.after(time);
        // Another loop's sleep may outlast this one, and must not give this loop a turn.
        self.network.set_blocked(id, true);
        while self.step(until) {}
        self.network.skip_to(until);
        if !self.network.is_running(id.host) && !thread::panicking() {
            unwind_dead_host();
        }
        self.network.set_blocked(id, false);
        // The turn may have set its alarm already, without knowing what the callback does next.
        self.network.wake(id, Duration::ZERO);
    }

    /// Gives one loop a turn or one host a restart, unless none is due by the time `until`.
    #[track_caller]
    fn step(self: &Rc<Self>, until: Duration) -> bool {
        let restart = self.machines.borrow().iter().filter_map(|m| m.restart_at.get()).min();
        let restart = restart.filter(|at| *at <= until);
        if let Some(id) = self.network.next(restart.unwrap_or(until)) {
            match self.find(|machine| machine.id.get() == Some(id.host)) {
                Some(machine) => self.turn(&machine, id),
                None => self.network.park(id),
            }
        } else if let Some(at) = restart
            && let Some(machine) = self.find(|machine| machine.restart_at.get() == restart)
        {
            self.network.skip_to(at);
            self.restart(&machine);
        } else {
            return false;
        }
        true
    }

    #[track_caller]
    fn turn(self: &Rc<Self>, machine: &Machine, id: EngineId) {
        let member = machine.member(id.index);
        let running = Running::enter(self, Some(id));
        let mut state = machine.borrow(&member);
        let (lp, value) = &mut *state;
        let outcome = lp.turn(None);
        let goes_on = matches!(outcome, Ok(true));
        member.finished.set(!goes_on);
        if let Err(error) = outcome {
            member.error.replace(Some(error));
        }
        let after_turn = machine.after_turn.borrow().get(&id.index).cloned();
        if let Some(after_turn) = after_turn.filter(|_| self.network.is_running(id.host)) {
            after_turn.borrow_mut()(lp, &mut **value);
        }
        drop((state, running));
        drop(member);

        if machine.id.get() != Some(id.host) {
            // It died while this loop slept, and that has been dealt with.
        } else if !self.network.is_running(id.host) || machine.has_failed_as_expected() {
            self.kill_for_a_while(machine);
        } else if !goes_on {
            self.network.park(id);
        } else if self.draws_a_crash(machine) {
            self.network.crash(id.host);
            self.kill_for_a_while(machine);
        }
    }

    fn draws_a_crash(&self, machine: &Machine) -> bool {
        let chance = machine.crash_chance.get();
        // A crash must not hide the failure of a loop whose group is still draining.
        chance > 0.0 && self.rng().f64() < chance && !machine.has_unexpected_error()
    }

    /// Steps until `poll` has an answer, or nothing is due by the time `until`.
    #[track_caller]
    fn run<T>(self: &Rc<Self>, until: Duration, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        loop {
            self.polling.set(true);
            let answer = poll();
            self.polling.set(false);
            for machine in self.machines.borrow().iter().filter(|m| !m.is_being_joined.get()) {
                if let Some(error) = machine.take_unexpected_error() {
                    panic!("host {} failed: {error}", machine.name);
                }
            }
            if answer.is_some() || !self.step(until) {
                return answer;
            }
        }
    }

    pub fn after(&self, time: Duration) -> Duration {
        // `Instant` cannot go much further on every system.
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
        self.network.elapsed() + time.min(CENTURY)
    }

    #[track_caller]
    pub fn run_for(self: &Rc<Self>, time: Duration) {
        let until = self.after(time);
        self.run(until, || None::<()>);
        self.network.skip_to(until);
    }

    #[track_caller]
    pub fn run_to_rest(self: &Rc<Self>) {
        let patience = self.patience.get();
        self.run(self.after(patience), || None::<()>);
        assert!(
            !self.step(Duration::MAX),
            "the hosts are still busy after {patience:?}: with a repeating timer, use `run_for` or \
             `run_until`"
        );
    }

    #[track_caller]
    pub fn wait_for<T>(self: &Rc<Self>, what: &dyn Display, poll: impl FnMut() -> Option<T>) -> T {
        let patience = self.patience.get();
        match self.run(self.after(patience), poll) {
            Some(answer) => answer,
            None if self.step(Duration::MAX) => panic!("waited {patience:?} in vain for {what}"),
            None => panic!("nothing more can happen, and the test still waits for {what}"),
        }
    }
}
