//! Threads for work that blocks, under both the worker pools and the file operations.
//!
//! A wake-up costs far more than a short job, so there are few. A loop queues a turn's jobs and then
//! calls [`Threads::wake`] once, and each thread that finds more than it can take wakes others.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

/// A thread that runs out of work looks again after this long, before it sleeps for good. That bounds
/// the wait of a job whose loop is held up before it can call `wake`.
const DOZE: Duration = Duration::from_millis(10);

/// The most threads that are on their way to the backlog at once.
const MOST_SEEKERS: usize = 2;

/// Jobs that wait for a thread.
pub trait Backlog: Default + Send + 'static {
    /// What is queued.
    type Job;

    /// How many wait.
    fn count(&self) -> usize;

    /// Adds one.
    fn push(&mut self, job: Self::Job);

    /// The next to run.
    fn pop(&mut self) -> Option<Self::Job>;
}

impl<T: Send + 'static> Backlog for VecDeque<T> {
    type Job = T;

    fn count(&self) -> usize {
        self.len()
    }

    fn push(&mut self, job: T) {
        self.push_back(job);
    }

    fn pop(&mut self) -> Option<T> {
        self.pop_front()
    }
}

/// What a pool's threads do.
pub trait Worker: Send + Sync + 'static {
    /// The queue of its jobs.
    type Backlog: Backlog;
    /// What comes of a job.
    type Outcome;
    /// The threads' name.
    const NAME: &str;

    /// Runs on each new thread, before its first job.
    fn prepare(&self) {}

    /// Does a job.
    fn run(&self, job: Job<Self>) -> Self::Outcome;

    /// Reports an outcome. The thread counts as free by now, so a job that this causes starts no other.
    fn report(&self, _: Self::Outcome) {}
}

type Job<W> = <<W as Worker>::Backlog as Backlog>::Job;

/// Why a job was not queued.
#[derive(Debug)]
pub enum Refusal {
    /// The backlog is at its limit.
    Full,
    /// There is no thread, and none can be started.
    NoThread(io::Error),
}

/// Threads that start when they are needed. Dropping this drops the jobs that have not begun.
pub struct Threads<W: Worker>(Arc<Shared<W>>);

struct Shared<W: Worker> {
    worker: W,
    max_threads: usize,
    state: Mutex<State<W::Backlog>>,
    alarm: Condvar,
}

#[derive(Default)]
struct State<B> {
    backlog: B,
    threads: Vec<JoinHandle<()>>,
    /// Threads with no job that will look at the backlog without being woken again.
    seekers: usize,
    sleepers: usize,
    /// Sleepers that have been counted as seekers, and have yet to wake.
    woken: usize,
    /// Threads whose wait ends by itself.
    dozers: usize,
    is_closed: bool,
}

type Guard<'a, W> = MutexGuard<'a, State<<W as Worker>::Backlog>>;

impl<W: Worker> Threads<W> {
    /// Up to `max_threads` threads, which is at least 1.
    pub fn new(worker: W, max_threads: usize) -> Self {
        let (max_threads, (state, alarm)) = (max_threads.max(1), Default::default());
        Self(Arc::new(Shared { worker, max_threads, state, alarm }))
    }

    /// The most threads that it starts.
    pub fn max_threads(&self) -> usize {
        self.0.max_threads
    }

    /// Queues a job, unless `max_queued` wait already. Call [`wake`](Self::wake) afterwards.
    pub fn push(&self, job: Job<W>, max_queued: usize) -> Result<(), (Job<W>, Refusal)> {
        let mut state = self.0.lock();
        // A job that a free thread will take does not wait, however late that thread is woken.
        let busy = state.threads.len() - state.sleepers - state.seekers;
        if state.backlog.count() >= max_queued.saturating_add(self.0.max_threads - busy) {
            return Err((job, Refusal::Full));
        }
        if state.threads.is_empty()
            && let Err(error) = self.0.add_thread(&mut state)
        {
            return Err((job, Refusal::NoThread(error)));
        }
        state.backlog.push(job);
        if state.dozers == 0 || state.backlog.count() > max_queued / 2 {
            self.0.recruit(state);
        }
        Ok(())
    }

    /// Has the jobs that were queued begin now.
    pub fn wake(&self) {
        self.0.recruit(self.0.lock());
    }

    /// Drops the jobs that have not begun, and waits for the others.
    pub fn join(&self) {
        for thread in self.close() {
            // A thread's panic has been printed already.
            let _ = thread.join();
        }
    }

    fn close(&self) -> Vec<JoinHandle<()>> {
        let mut state = self.0.lock();
        state.is_closed = true;
        let (_unstarted, threads) = (mem::take(&mut state.backlog), mem::take(&mut state.threads));
        drop(state);
        self.0.alarm.notify_all();
        threads
    }
}

impl<W: Worker> Drop for Threads<W> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<W: Worker> Shared<W> {
    /// No job runs under the lock, so a poisoned one is still sound.
    fn lock(&self) -> Guard<'_, W> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add_thread(self: &Arc<Self>, state: &mut State<W::Backlog>) -> io::Result<()> {
        let shared = self.clone();
        state
            .threads
            .push(thread::Builder::new().name(W::NAME.into()).spawn(move || shared.serve())?);
        state.seekers += 1;
        Ok(())
    }

    /// Sees to it that threads are on their way to the backlog, as far as there are any.
    fn recruit(self: &Arc<Self>, mut state: Guard<'_, W>) {
        let mut wake_ups = 0;
        while state.seekers < state.backlog.count().min(MOST_SEEKERS) {
            if state.sleepers > 0 {
                state.sleepers -= 1;
                state.seekers += 1;
                state.woken += 1;
                wake_ups += 1;
            } else if state.threads.len() == self.max_threads {
                break;
            } else if let Err(error) = self.add_thread(&mut state) {
                drop(state);
                tracing::warn!(%error, name = W::NAME, "cannot add a thread");
                return self.notify(wake_ups);
            }
        }
        drop(state);
        self.notify(wake_ups);
    }

    fn notify(&self, wake_ups: usize) {
        for _ in 0..wake_ups {
            self.alarm.notify_one();
        }
    }

    fn serve(self: &Arc<Self>) {
        self.worker.prepare();
        let (mut state, mut has_dozed) = (self.lock(), false);
        while !state.is_closed {
            let job = state.backlog.pop();
            state.seekers -= 1;
            let Some(job) = job else {
                (state, has_dozed) = self.sleep(state, has_dozed);
                continue;
            };
            self.recruit(state);
            // The thread has to outlive a panic, as it is in the counts.
            let outcome = catch_unwind(AssertUnwindSafe(|| self.worker.run(job)));
            self.lock().seekers += 1;
            if let Ok(outcome) = outcome {
                self.worker.report(outcome);
            }
            (state, has_dozed) = (self.lock(), false);
        }
    }

    /// Returns as a seeker, and tells whether the thread has been left alone for a whole doze.
    fn sleep<'a>(&'a self, mut state: Guard<'a, W>, has_dozed: bool) -> (Guard<'a, W>, bool) {
        state.sleepers += 1;
        let mut was_left_alone = false;
        if has_dozed {
            state = self.alarm.wait(state).unwrap_or_else(PoisonError::into_inner);
        } else {
            state.dozers += 1;
            let ending;
            (state, ending) =
                self.alarm.wait_timeout(state, DOZE).unwrap_or_else(PoisonError::into_inner);
            state.dozers -= 1;
            was_left_alone = ending.timed_out();
        }
        if state.woken > 0 {
            state.woken -= 1;
        } else {
            state.sleepers -= 1;
            state.seekers += 1;
        }
        (state, was_left_alone)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;
    use crate::Work;

    const PATIENCE: Duration = Duration::from_secs(20);

    struct Runner;

    impl Worker for Runner {
        type Backlog = VecDeque<Work>;
        type Outcome = ();
        const NAME: &str = "test";

        fn run(&self, work: Work) {
            work();
        }
    }

    #[test]
    fn every_thread_gets_a_job_whether_or_not_the_loop_wakes_them() {
        const COUNT: usize = 8;
        let threads = Threads::new(Runner, COUNT);
        for round in 0..40 {
            let (together, (sender, done)) = (Arc::new(Barrier::new(COUNT)), mpsc::channel());
            for _ in 0..COUNT {
                let (together, sender) = (together.clone(), sender.clone());
                let work = move || sender.send(together.wait()).unwrap();
                assert!(threads.push(Box::new(work), 2 * COUNT).is_ok());
            }
            if round % 2 == 0 {
                threads.wake();
            }
            for _ in 0..COUNT {
                done.recv_timeout(PATIENCE).unwrap();
            }
        }
    }

    #[test]
    fn only_jobs_that_no_thread_is_free_for_count_towards_the_limit() {
        let (threads, gate) = (Threads::new(Runner, 8), Arc::new(Mutex::new(())));
        let _closed = gate.lock().unwrap();
        let push = |_: &usize| {
            let gate = gate.clone();
            threads.push(Box::new(move || drop(gate.lock())), 4).is_ok()
        };
        assert_eq!((0..20).take_while(push).count(), 8 + 4);
    }

    #[test]
    fn a_panic_costs_no_thread() {
        let (threads, (sender, done)) = (Threads::new(Runner, 1), mpsc::channel());
        assert!(threads.push(Box::new(|| panic!("as asked")), 2).is_ok());
        assert!(threads.push(Box::new(move || sender.send(()).unwrap()), 2).is_ok());
        done.recv_timeout(PATIENCE).unwrap();
    }
}
