//! Blocking work, with each connection's results in the order that they were asked for.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};

use slab::Slab;

use crate::conn::{Slot, State};
use crate::handler::{self, HandlerId};
use crate::{ConnId, Cx, Handler, Loop, Result};

/// With this many results due, a connection is not ready, so that no client can fill the pool.
const MAX_DUE_PER_CONNECTION: usize = 64;

type Outcome = Result<Box<dyn Any + Send>>;
type Done = Box<dyn FnOnce(&mut dyn Handler, &mut Cx, Outcome)>;

/// The part of a job that stays on the loop.
struct Job {
    handler: HandlerId,
    conn: Option<ConnId>,
    done: Done,
    /// Set while it waits for an earlier job of its connection.
    outcome: Option<Outcome>,
}

#[derive(Default)]
pub(crate) struct Jobs {
    all: Slab<Job>,
    due: BTreeMap<Slot, VecDeque<usize>>,
}

impl Jobs {
    pub fn running(&self) -> bool {
        !self.all.is_empty()
    }
}

fn typed<T: 'static>(outcome: Outcome) -> Result<T> {
    outcome.map(|value| *value.downcast().expect("a job's two halves have one type"))
}

/// Work that blocks. It runs on the group's [workers](crate::Builder::workers), and keeps the loop
/// running, through a drain too.
impl Cx {
    /// Runs `work` on a worker, then `done` here with the current handler and the result.
    ///
    /// A connection's jobs may run side by side, but their `done`s are called in the order that the
    /// jobs were given. With 64 results due it is not [ready](Self::ready). Results for a connection
    /// that has ended are dropped, and a panic in `work` counts as one in its callback.
    ///
    /// ```
    /// # use twinloop::*;
    /// # struct Db;
    /// # fn query(request: &[u8]) -> Vec<u8> { request.to_vec() }
    /// # impl Handler for Db {
    /// fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
    ///     while cx.ready(conn) && let Some(line) = input.take_until(b'\n') {
    ///         let request = line.to_vec();
    ///         let reply = move |_: &mut Self, cx: &mut Cx, rows| _ = cx.write_owned(conn, rows);
    ///         if cx.offload(conn, move || query(&request), reply).is_err() {
    ///             cx.finish(conn);
    ///         }
    ///     }
    /// }
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Full`](crate::Error::Full) if the pool's queue is full. Neither closure is called.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn offload<H: Handler, T: Send + 'static>(
        &mut self,
        conn: ConnId,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut H, &mut Cx, T) + 'static,
    ) -> Result<()> {
        let index = self.start_job(Some(conn), work, |handler: &mut H, cx, result| {
            if let Ok(value) = result {
                done(handler, cx, value);
            }
        })?;
        if self.conns.unless(conn, State::DEAD).is_some() {
            self.jobs.due.entry(conn.slot).or_default().push_back(index);
            self.count_due(conn.slot);
        }
        Ok(())
    }

    /// Like [`offload`](Self::offload), for work that belongs to no connection. `done` is called as
    /// soon as the work ends, with [`Error::Panicked`](crate::Error::Panicked) if it panicked.
    #[track_caller]
    pub fn spawn_blocking<H: Handler, T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut H, &mut Cx, Result<T>) + 'static,
    ) -> Result<()> {
        self.start_job(None, work, done).map(drop)
    }

    /// Stops offering input, and [closes](Self::close) once no offloaded result is due.
    pub fn finish(&mut self, conn: ConnId) {
        match self.conns.get_mut(conn).filter(|state| state.is(State::JOBS_DUE)) {
            Some(state) => {
                state.raise(State::FINISHING);
                self.refresh(conn.slot);
            }
            None => self.close(conn),
        }
    }

    #[track_caller]
    fn start_job<H: Handler, T: Send + 'static>(
        &mut self,
        conn: Option<ConnId>,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut H, &mut Cx, Result<T>) + 'static,
    ) -> Result<usize> {
        let (handler, index) = (self.key::<H>().id, self.jobs.all.vacant_key());
        let work = || Box::new(work()) as Box<dyn Any + Send>;
        let pool = self.pools.workers.clone();
        self.run_on(&pool, work, move |lp, outcome| lp.on_job_done(index, outcome))?;
        let done: Done = Box::new(|h, cx, outcome| done(handler::downcast(h), cx, typed(outcome)));
        Ok(self.jobs.all.insert(Job { handler, conn, done, outcome: None }))
    }

    fn count_due(&mut self, slot: Slot) {
        let due = self.jobs.due.get(&slot).map_or(0, VecDeque::len);
        if due == 0 {
            self.jobs.due.remove(&slot);
        }
        let conn = &mut self.conns[slot];
        conn.state.set(State::JOBS_DUE, due > 0);
        // Half of them must come back before it reads again, or it would stop after each.
        let limit = MAX_DUE_PER_CONNECTION / if conn.is(State::JOBS_FULL) { 2 } else { 1 };
        conn.state.set(State::JOBS_FULL, due >= limit);
        self.refresh(slot);
    }

    /// Drops the results that wait for a connection that has ended. The rest go as they come.
    pub(crate) fn forget_jobs(&mut self, slot: Slot) {
        self.conns[slot].lower(State::JOBS_DUE);
        for index in self.jobs.due.remove(&slot).unwrap_or_default() {
            if self.jobs.all[index].outcome.is_some() {
                self.jobs.all.remove(index);
            }
        }
    }

    /// The connection's oldest job, if it has ended.
    fn next_result(&mut self, slot: Slot) -> Option<(HandlerId, Done, Outcome)> {
        let due = self.jobs.due.get_mut(&slot)?;
        let outcome = self.jobs.all[*due.front()?].outcome.take()?;
        let Job { handler, done, .. } = self.jobs.all.remove(due.pop_front()?);
        Some((handler, done, outcome))
    }
}

impl Loop {
    fn on_job_done(&mut self, index: usize, outcome: Outcome) {
        let Some(conn) = self.cx.jobs.all[index].conn else {
            let Job { handler, done, .. } = self.cx.jobs.all.remove(index);
            return self.enter(handler, |handler, cx| done(handler, cx, outcome));
        };
        if self.cx.conns.unless(conn, State::DEAD).is_none() {
            self.cx.jobs.all.remove(index);
            return;
        }
        self.cx.jobs.all[index].outcome = Some(outcome);
        while let Some((handler, done, outcome)) = self.cx.next_result(conn.slot) {
            match outcome {
                Err(panic) => self.contain(conn, panic),
                result => self.call_as(handler, conn, |handler, cx, _| done(handler, cx, result)),
            }
        }
        self.cx.count_due(conn.slot);
        if self.cx.conns[conn.slot].is(State::FINISHING) {
            self.cx.finish(conn);
        }
    }
}
