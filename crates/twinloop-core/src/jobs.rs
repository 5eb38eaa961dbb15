//! Blocking work, with each connection's results in the order that they were asked for.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slab::Slab;
use twinloop_engine::Work;

use crate::conn::{Conns, Results};
use crate::env::Env;
use crate::error::{Error, Result};
use crate::id::{ConnId, Slot};
use crate::thread::{Pool, Wanted, Workers};

/// With this many results due, a connection is not ready, so that no client can fill the pool.
const MAX_DUE_PER_CONNECTION: usize = 64;

/// What a job returned, or its panic.
pub(crate) type Outcome = Result<Box<dyn Any + Send>, Box<Error>>;

/// The part of a job that stays on the loop. `D` is what is to be done with its outcome.
struct Job<D> {
    conn: Option<ConnId>,
    done: D,
    /// A pool drops the work that has not begun when the last holder lets go of it.
    _pool: Arc<Pool>,
    /// Set while it waits for an earlier job of its connection.
    outcome: Option<Outcome>,
    /// The input that it is taken to hold.
    input: usize,
}

/// One connection's jobs.
struct Due {
    jobs: VecDeque<usize>,
    results: Results,
    wanted: Wanted,
}

pub(crate) struct Jobs<D> {
    pool: Arc<Pool>,
    /// The pools that have been given work since `wake_workers`.
    to_wake: Vec<Arc<Pool>>,
    all: Slab<Job<D>>,
    due: BTreeMap<Slot, Due>,
    /// The input that all of them hold.
    input: usize,
    /// The last one to be started, since `note_consumed` or `begin_offer`.
    latest: Option<usize>,
}

impl<D> Jobs<D> {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            to_wake: Vec::new(),
            all: Slab::new(),
            due: BTreeMap::new(),
            input: 0,
            latest: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Starts the work that `make` returns. That must pass its outcome to `on_done`, with the number
    /// that `make` is given.
    pub fn start(
        &mut self,
        env: &mut Env,
        conns: &mut Conns,
        (pool, conn): (Option<&Workers>, Option<ConnId>),
        make: impl FnOnce(usize) -> Work,
        done: D,
    ) -> Result<()> {
        // Ending a connection frees none of its jobs' memory, so this bound has to refuse instead.
        if self.input > env.buffers.budget() / 4 * 3 {
            return Err(Error::Full("memory budget for offloaded input"));
        }
        let (index, wanted) = (self.all.vacant_key(), conn.map(|conn| self.wanted(conns, conn)));
        let pool = pool.map_or(&self.pool, |own| &own.0).clone();
        pool.submit(&mut *env.engine, make(index), wanted)?;
        if !self.to_wake.iter().any(|other| Arc::ptr_eq(other, &pool)) {
            self.to_wake.push(pool.clone());
        }
        self.latest =
            Some(self.all.insert(Job { conn, done, _pool: pool, outcome: None, input: 0 }));
        if let Some(conn) = conn.filter(|conn| conns.get(*conn).is_some_and(|it| !it.has_ended())) {
            self.due_to(conn.slot).jobs.push_back(index);
            self.count_due(env, conns, conn.slot);
        }
        Ok(())
    }

    /// One wake-up serves all the jobs of a turn's callbacks.
    #[inline]
    pub fn wake_workers(&mut self) {
        while let Some(pool) = self.to_wake.pop() {
            pool.wake();
        }
    }

    pub fn wanted(&mut self, conns: &Conns, conn: ConnId) -> Wanted {
        match conns.get(conn).is_some_and(|state| !state.has_failed()) {
            true => self.due_to(conn.slot).wanted.clone(),
            false => Wanted::new(false),
        }
    }

    fn due_to(&mut self, slot: Slot) -> &mut Due {
        let fresh =
            || Due { jobs: VecDeque::new(), results: Results::None, wanted: Wanted::new(true) };
        self.due.entry(slot).or_insert_with(fresh)
    }

    #[inline]
    pub fn begin_offer(&mut self) {
        self.latest = None;
    }

    /// Nothing shows what a closure holds. So if an `on_data` call has started jobs, they are taken
    /// to hold the input that it consumed, until the last of them is done.
    #[inline]
    pub fn note_consumed(&mut self, env: &mut Env, conns: &mut Conns, len: usize) {
        if let Some(job) = self.latest.take().and_then(|index| self.all.get_mut(index)) {
            env.buffers.recount(&mut job.input, len);
            self.input += job.input;
            if let Some(conn) = job.conn.filter(|conn| conns.find(*conn).is_some()) {
                self.count_due(env, conns, conn.slot);
            }
        }
    }

    /// Tells a connection how it stands, after its number of jobs has changed.
    pub fn count_due(&mut self, env: &mut Env, conns: &mut Conns, slot: Slot) {
        let Some(due) = self.due.get_mut(&slot) else { return };
        // Half of them must come back before it reads again, or it would stop after each.
        let limit = MAX_DUE_PER_CONNECTION / if due.results == Results::Full { 2 } else { 1 };
        due.results = match due.jobs.len() {
            0 => Results::None,
            count if count >= limit || self.input > env.buffers.budget() / 2 => Results::Full,
            _ => Results::Due,
        };
        let (results, now) = (due.results, env.tick());
        conns.update(env, slot, |conn| conn.set_results(results, now));
    }

    pub fn on_done(&mut self, env: &mut Env, index: usize, outcome: Outcome) -> Finished<D> {
        let Some(conn) = self.all[index].conn else {
            return Finished::Alone(self.remove(env, index).done, outcome);
        };
        if self.due.get(&conn.slot).is_some_and(|due| due.jobs.contains(&index)) {
            self.all[index].outcome = Some(outcome);
            return Finished::Of(conn.slot);
        }
        self.remove(env, index);
        Finished::Unwanted
    }

    /// The connection's oldest job, if it has ended.
    pub fn next_result(&mut self, env: &mut Env, slot: Slot) -> Option<(D, Outcome)> {
        let jobs = &mut self.due.get_mut(&slot)?.jobs;
        let outcome = self.all[*jobs.front()?].outcome.take()?;
        let index = jobs.pop_front()?;
        Some((self.remove(env, index).done, outcome))
    }

    fn remove(&mut self, env: &mut Env, index: usize) -> Job<D> {
        let mut job = self.all.remove(index);
        self.input -= job.input;
        env.buffers.recount(&mut job.input, 0);
        job
    }

    /// Puts a connection's jobs behind those of others, as it cannot be answered.
    pub fn withdraw(&self, slot: Slot) {
        if let Some(due) = self.due.get(&slot) {
            due.wanted.withdraw();
        }
    }

    /// Drops the results that wait for a connection that has ended. The rest go as they come.
    pub fn forget(&mut self, env: &mut Env, slot: Slot) {
        self.withdraw(slot);
        for index in self.due.remove(&slot).map(|due| due.jobs).unwrap_or_default() {
            if self.all[index].outcome.is_some() {
                self.remove(env, index);
            }
        }
    }
}

/// What follows when a job has ended.
pub(crate) enum Finished<D> {
    /// It belongs to no connection, so its outcome is due at once.
    Alone(D, Outcome),
    /// This connection may have results, which `next_result` gives in order.
    Of(Slot),
    Unwanted,
}
