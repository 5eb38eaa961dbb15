//! Which engine takes the next turn.

use std::sync::Arc;
use std::time::Duration;

use super::engine::Bell;
use super::tasks::{Task, Tasks};
use super::world::{NEVER, World};
use super::{EngineId, HostId};

/// The longest that one of a host's several threads waits for a core, in microseconds.
const LONGEST_PREEMPTION: usize = 2000;

/// The thread of a host on which one engine runs.
#[derive(Default)]
pub(super) struct Thread {
    pub bell: Arc<Bell>,
    /// What its engine should look at in the next turn.
    pub tasks: Tasks,
    pub alarm: Duration,
    /// It takes no turn before this time.
    pub stalled_until: Duration,
    /// It is in the middle of a turn.
    pub is_blocked: bool,
    /// Until when it waits for a core, if its next turn has been put off for that.
    preempted_until: Option<Duration>,
}

impl Thread {
    /// When it takes its next turn, unless the network brings it something sooner.
    fn due_at(&self) -> Duration {
        if self.is_blocked {
            return NEVER;
        }
        let has_work = !self.tasks.is_empty() || self.bell.has_rung();
        let wanted = if has_work { Duration::ZERO } else { self.alarm };
        wanted.max(self.stalled_until).max(self.preempted_until.unwrap_or_default())
    }
}

impl World {
    pub fn add_thread(&mut self, host: HostId) -> Option<EngineId> {
        let threads = &mut self.hosts.get_mut(&host)?.threads;
        threads.push(Thread::default());
        Some(EngineId { host, index: threads.len() - 1 })
    }

    /// The engine's thread, unless its process has died.
    pub fn thread(&mut self, id: EngineId) -> Option<&mut Thread> {
        self.hosts.get_mut(&id.host)?.threads.get_mut(id.index)
    }

    fn threads(&self) -> impl Iterator<Item = (EngineId, &Thread)> {
        self.hosts.iter().flat_map(|(&host, state)| {
            let threads = state.threads.iter().enumerate();
            threads.map(move |(index, thread)| (EngineId { host, index }, thread))
        })
    }

    pub fn notify(&mut self, id: EngineId, task: Task) {
        if let Some(thread) = self.thread(id) {
            thread.tasks.insert(task);
        }
    }

    pub fn wake(&mut self, id: EngineId, delay: Duration) {
        let at = self.now.saturating_add(delay);
        if let Some(thread) = self.thread(id) {
            thread.alarm = thread.alarm.min(at);
        }
    }

    pub fn park(&mut self, id: EngineId) {
        if let Some(thread) = self.thread(id) {
            thread.alarm = NEVER;
            thread.tasks.clear();
            thread.bell.take();
        }
    }

    /// Runs the network until an engine is due, and picks one of those that are.
    pub fn next_engine(&mut self, until: Duration) -> Option<EngineId> {
        loop {
            let next_action = self.act_until_now();
            if self.now > until {
                return None;
            }
            let Some(id) = self.pick_due() else {
                let next = self.threads().map(|(_, thread)| thread.due_at());
                let next = next.fold(next_action, Duration::min);
                if next > until || next == NEVER {
                    return None;
                }
                // Another thread may have woken an engine just now, so that it is due in the past.
                self.now = next.max(self.now);
                continue;
            };
            if !self.preempt(id) {
                return Some(id);
            }
        }
    }

    fn pick_due(&mut self) -> Option<EngineId> {
        let now = self.now;
        let is_due = |(_, thread): &(_, &Thread)| thread.due_at() <= now;
        let (first, count) = {
            let mut due = self.threads().filter(is_due);
            (due.next()?.0, 1 + due.count())
        };
        match self.rng.usize(..count) {
            0 => Some(first),
            choice => Some(self.threads().filter(is_due).nth(choice)?.0),
        }
    }

    /// Sometimes puts off a turn, once, so that the host's other loops take several before it.
    /// Otherwise a loop that is woken would always run before the one that woke it runs again.
    fn preempt(&mut self, id: EngineId) -> bool {
        let was_put_off = self.thread(id).and_then(|thread| thread.preempted_until.take());
        let is_alone = self.hosts[&id.host].threads.len() == 1;
        if was_put_off.is_some() || is_alone || !self.chance(|faults| faults.races) {
            return false;
        }
        let until = self.now + Duration::from_micros(self.some_of(LONGEST_PREEMPTION) as u64);
        if let Some(thread) = self.thread(id) {
            thread.preempted_until = Some(until);
        }
        true
    }
}
