//! Threads for work that blocks. They start when first needed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use twinloop_engine::threads::{Backlog, Refusal, Threads, Worker};
use twinloop_engine::{Engine, Work};

use super::{Cores, unpin};
use crate::error::{Error, Result};

/// While wanted work waits, one in this many jobs is still taken from the unwanted.
const UNWANTED_SHARE: u8 = 16;

/// Lets a job ask whether its connection can still take the result; see
/// [`Cx::wanted`](crate::Cx::wanted).
#[derive(Clone, Debug)]
pub struct Wanted(Arc<AtomicBool>);

impl Wanted {
    pub(crate) fn new(wanted: bool) -> Self {
        Self(Arc::new(AtomicBool::new(wanted)))
    }

    /// It is `false` once the connection has failed or ended.
    pub fn is_wanted(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(crate) fn withdraw(&self) {
        self.0.store(false, Relaxed);
    }
}

/// A pool of threads apart from the group's own [workers](crate::Builder::workers), so that one kind
/// of job does not queue behind another; see [`Cx::offload_to`](crate::Cx::offload_to).
///
/// Its clones are the same pool, and any loop can use it. Its threads start when they are needed, and
/// end when the last clone is dropped and their jobs are done.
#[derive(Clone)]
pub struct Workers(pub(crate) Arc<Pool>);

impl Workers {
    /// A pool of up to `threads` threads, in which up to `queue` jobs wait; each is at least 1. Make it
    /// before the group, as its threads run on the cores that the calling thread may use.
    pub fn new(threads: usize, queue: usize) -> Self {
        Self(Pool::new("worker pool", threads, queue, Cores::of_this_thread().ok()))
    }
}

impl std::fmt::Debug for Workers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workers")
            .field("threads", &self.0.threads.max_threads())
            .finish_non_exhaustive()
    }
}

/// Dropping it drops the work that has not begun, and lets its threads end.
pub(crate) struct Pool {
    name: &'static str,
    max_queued: usize,
    threads: Threads<Runner>,
}

/// A new thread inherits the pinning of the loop that starts it, and undoes that with these cores.
struct Runner(Option<Cores>);

impl Worker for Runner {
    type Backlog = Queue;
    type Outcome = ();
    const NAME: &str = "twinloop-worker";

    fn prepare(&self) {
        unpin(self.0);
    }

    fn run(&self, (work, _): (Work, Option<Wanted>)) {
        work();
    }
}

#[derive(Default)]
struct Queue {
    work: VecDeque<(Work, Option<Wanted>)>,
    /// Work whose connection is gone. It still runs, as it may have effects.
    unwanted: VecDeque<(Work, Option<Wanted>)>,
    taken: u8,
}

impl Backlog for Queue {
    type Job = (Work, Option<Wanted>);

    fn count(&self) -> usize {
        self.work.len() + self.unwanted.len()
    }

    fn push(&mut self, job: Self::Job) {
        self.work.push_back(job);
    }

    fn pop(&mut self) -> Option<Self::Job> {
        self.taken = (self.taken + 1) % UNWANTED_SHARE;
        if self.taken > 0 || self.unwanted.is_empty() {
            while let Some(job) = self.work.pop_front() {
                if job.1.as_ref().is_none_or(Wanted::is_wanted) {
                    return Some(job);
                }
                self.unwanted.push_back(job);
            }
        }
        self.unwanted.pop_front()
    }
}

impl Pool {
    pub fn new(
        name: &'static str,
        threads: usize,
        max_queued: usize,
        cores: Option<Cores>,
    ) -> Arc<Self> {
        let threads = Threads::new(Runner(cores), threads);
        Arc::new(Self { name, max_queued: max_queued.max(1), threads })
    }

    /// Queues `work`, unless the engine is a simulated one that runs it itself. `wake` is to follow.
    pub fn submit(
        &self,
        engine: &mut dyn Engine,
        work: Work,
        wanted: Option<Wanted>,
    ) -> Result<()> {
        let Some(work) = engine.offload(work) else { return Ok(()) };
        self.threads.push((work, wanted), self.max_queued).map_err(|(_, refusal)| match refusal {
            Refusal::Full => Error::Full(self.name),
            Refusal::NoThread(error) => error.into(),
        })
    }

    pub fn wake(&self) {
        self.threads.wake();
    }
}
