//! One loop's engine: its turns, its waker and its offloaded work.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::files::SimFiles;
use super::socket::Slot;
use super::stream::EndId;
use super::tasks::{Task, Tasks};
use super::udp::{SimUdp, UdpId};
use super::world::NEVER;
use super::{EngineId, Network};
use crate::file::Files;
use crate::table::Table;
use crate::{Close, Engine, Event, Token, Work};

/// The virtual time of one turn. Turns that bring no event take more and more, up to
/// `MAX_IDLE_TURNS` times this, so that a loop that never sleeps cannot hold up the clock.
const TURN: Duration = Duration::from_micros(1);
const MAX_IDLE_TURNS: u32 = 1000;

/// What `wait` does when there is nothing to report.
#[derive(PartialEq)]
pub(super) enum Waiting {
    Returns,
    MovesClock,
}

/// An engine's waker.
#[derive(Default)]
pub(super) struct Bell {
    rung: AtomicBool,
    sleeper: OnceLock<Thread>,
}

impl Bell {
    pub fn has_rung(&self) -> bool {
        self.rung.load(SeqCst)
    }

    pub fn take(&self) -> bool {
        self.has_rung() && self.rung.swap(false, SeqCst)
    }

    /// Really sleeps: only another thread can make anything happen now.
    fn sleep(&self) {
        self.sleeper.get_or_init(thread::current);
        std::sync::atomic::fence(SeqCst);
        while !self.has_rung() {
            thread::park();
        }
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, SeqCst);
        std::sync::atomic::fence(SeqCst);
        if let Some(sleeper) = self.sleeper.get() {
            sleeper.unpark();
        }
    }
}

pub(super) struct Sim {
    pub network: Network,
    pub id: EngineId,
    epoch: Instant,
    waiting: Waiting,
    bell: Arc<Bell>,
    pub attempts: Table<EndId>,
    pub sockets: Table<Slot>,
    pub watched_udp: BTreeMap<Token, UdpId>,
    /// Sockets whose send has not been tried yet.
    pub unsubmitted: Vec<Token>,
    pub spare_buffer: Vec<u8>,
    /// Events that are known already. They go out before any task is looked at.
    pub events: VecDeque<Event>,
    /// Tasks of this turn, and those of the next that the engine has set itself.
    tasks: Tasks,
    pub later: Tasks,
    jobs: BTreeMap<(Duration, u64), Work>,
    files: SimFiles,
    idle_turns: u32,
}

impl Sim {
    pub fn new(network: Network, id: EngineId, waiting: Waiting) -> Self {
        let bell = network.world().hosts[&id.host].threads[id.index].bell.clone();
        let epoch = network.world().epoch;
        Self {
            files: SimFiles::new(network.clone(), id),
            epoch,
            network,
            id,
            waiting,
            bell,
            attempts: Table::default(),
            sockets: Table::default(),
            watched_udp: BTreeMap::new(),
            unsubmitted: Vec::new(),
            spare_buffer: Vec::new(),
            events: VecDeque::new(),
            tasks: Tasks::default(),
            later: Tasks::default(),
            jobs: BTreeMap::new(),
            idle_turns: 0,
        }
    }

    pub fn races(&self) -> bool {
        self.network.world().chance(|faults| faults.races)
    }

    /// Runs the jobs that are due, and returns when the next one is.
    fn run_jobs(&mut self) -> Duration {
        if self.jobs.is_empty() {
            return NEVER;
        }
        let now = self.network.elapsed();
        if !self.network.world().hosts.contains_key(&self.id.host) {
            self.jobs.clear();
        }
        while let Some(job) = self.jobs.first_entry().filter(|job| job.key().0 <= now) {
            job.remove()();
        }
        self.jobs.keys().next().map_or(NEVER, |(at, _)| *at)
    }

    /// Gathers this turn's tasks and sets the time of the next. Tells whether the loop sleeps.
    fn begin_turn(&mut self, deadline: Duration) -> bool {
        let deadline = deadline.min(self.run_jobs()).min(self.files.advance());
        let mut world = self.network.world();
        if let Some(thread) = world.thread(self.id) {
            self.tasks.append(&mut thread.tasks);
        }
        self.tasks.append(&mut self.later);
        world.rng.shuffle(self.tasks.sorted());

        let busy = self.bell.take() || !self.events.is_empty() || !self.tasks.is_empty();
        let sleeps = !busy && deadline > world.now && !self.files.has_finished();
        if self.files.has_finished() {
            self.idle_turns = 0;
        }
        self.idle_turns = if sleeps { 0 } else { MAX_IDLE_TURNS.min(self.idle_turns + 1) };
        let alarm = if sleeps { deadline } else { world.now + TURN * self.idle_turns };
        if let Some(thread) = world.thread(self.id) {
            thread.alarm = alarm;
        }
        sleeps
    }

    fn record(&mut self, event: &Event) {
        let size = |result: Result<usize, &io::Error>| result.map_err(io::Error::kind);
        let (kind, id, size) = match event {
            Event::Accepted(id, ..) => ("accepted", id, Ok(0)),
            Event::AcceptFailed(id, error) => ("accept failed", id, size(Err(error))),
            Event::Connected(id, result) => ("connected", id, size(result.as_ref().map(|_| 0))),
            Event::Data(id, bytes) => ("data", id, Ok(bytes.len())),
            Event::InputEnded(id, result) => ("input ended", id, size(result.as_ref().map(|_| 0))),
            Event::ReadStopped(id) => ("read stopped", id, Ok(0)),
            Event::Sent(id, _, result) => ("sent", id, size(result.as_ref().copied())),
            Event::Ready(id, interest) => ("ready", id, Ok(*interest as usize)),
            Event::Closed(id) => ("closed", id, Ok(0)),
        };
        let mut world = self.network.world();
        let time = world.now;
        (time, self.id, kind, id, size).hash(&mut world.trace);
        drop(world);
        let EngineId { host, index } = self.id;
        tracing::trace!(?time, host = host.0, index, token = id.0, ?size, "{kind}");
        self.idle_turns = 0;
    }
}

impl Engine for Sim {
    fn name(&self) -> &'static str {
        "sim"
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.submit();
        let deadline = self.network.elapsed().saturating_add(timeout.unwrap_or(NEVER));
        let sleeps = self.begin_turn(deadline);
        if self.waiting == Waiting::MovesClock {
            if self.network.next(NEVER).is_none() {
                self.bell.sleep();
            }
            if sleeps {
                self.begin_turn(deadline);
            }
        }
        Ok(())
    }

    fn next_event(&mut self) -> Option<Event> {
        while self.events.is_empty() {
            match self.tasks.pop()? {
                Task::Accept(id) => self.accept(id),
                Task::Connect(id) => self.finish_connect(id),
                Task::Socket(id) => self.serve(id),
                Task::Datagram(id) => self.report_datagram(id),
            }
        }
        self.events.pop_front().inspect(|event| self.record(event))
    }

    fn submit(&mut self) {
        while let Some(id) = self.unsubmitted.pop() {
            self.try_send(id);
        }
    }

    fn now(&self) -> Instant {
        self.epoch + self.network.elapsed()
    }

    fn waker(&self) -> Waker {
        self.bell.clone().into()
    }

    fn offload(&mut self, work: Work) -> Option<Work> {
        let mut world = self.network.world();
        self.jobs.insert((world.arrival(), world.serial()), work);
        // The alarm may have been set already, for later than this job.
        self.bell.rung.store(true, SeqCst);
        None
    }

    fn files(&mut self) -> Option<&mut dyn Files> {
        Some(&mut self.files)
    }

    fn virtual_udp(&mut self) -> Option<Box<dyn crate::VirtualUdp>> {
        Some(Box::new(SimUdp::new(self.network.clone(), self.id.host)))
    }

    fn random(&mut self) -> u64 {
        self.network.random()
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        let mut world = self.network.world();
        world.unbind(|engine, _| engine == self.id);
        let held = world
            .ends
            .iter()
            .filter(|(_, end)| end.owner.is_some_and(|(engine, _)| engine == self.id));
        for end in Vec::from_iter(held.map(|(id, _)| *id)) {
            world.close(end, Close::Graceful);
        }
        world.park(self.id);
    }
}
