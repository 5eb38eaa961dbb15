//! Threads for work that blocks. They start when first needed.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use twinloop_engine::Work;

use super::affinity::{Cores, unpin};
use super::lock;
use crate::{Builder, Cx, Error, Loop, Result};

/// The most look-ups that run at once, and that wait.
const RESOLVER_THREADS: usize = 8;
const RESOLVER_QUEUE: usize = 1 << 16;

/// A group's pools. Look-ups have their own, so that neither kind of work can starve the other.
#[derive(Clone)]
pub(crate) struct Pools {
    pub resolvers: Arc<Pool>,
    pub workers: Arc<Pool>,
}

impl Pools {
    pub fn new(builder: &Builder, cores: Option<Cores>) -> Self {
        let threads =
            builder.workers.or_else(|| thread::available_parallelism().ok().map(|n| 4 * n.get()));
        Self {
            resolvers: Pool::new("resolver pool", RESOLVER_THREADS, RESOLVER_QUEUE, cores),
            workers: Pool::new("worker pool", threads.unwrap_or(4), builder.worker_queue, cores),
        }
    }
}

/// Dropping it drops the work that has not begun, and lets its threads end.
pub(crate) struct Pool {
    name: &'static str,
    max_threads: usize,
    max_queued: usize,
    /// A new thread inherits the pinning of the loop that starts it, and undoes that with these.
    cores: Option<Cores>,
    shared: Arc<(Mutex<Queue>, Condvar)>,
}

#[derive(Default)]
struct Queue {
    work: VecDeque<Work>,
    threads: usize,
    idle: usize,
    closed: bool,
}

impl Pool {
    fn new(
        name: &'static str,
        threads: usize,
        max_queued: usize,
        cores: Option<Cores>,
    ) -> Arc<Self> {
        let (max_threads, max_queued) = (threads.max(1), max_queued.max(1));
        Arc::new(Self { name, max_threads, max_queued, cores, shared: Arc::default() })
    }

    fn submit(&self, work: Work) -> Result<()> {
        let mut queue = lock(&self.shared.0);
        if queue.work.len() >= self.max_queued {
            return Err(Error::Full(self.name));
        }
        if queue.idle <= queue.work.len() && queue.threads < self.max_threads {
            let (shared, cores) = (self.shared.clone(), self.cores);
            let started = thread::Builder::new().name("twinloop-worker".into()).spawn(move || {
                cores.into_iter().for_each(unpin);
                serve(&shared.0, &shared.1);
            });
            match started {
                Ok(_) => queue.threads += 1,
                Err(error) if queue.threads == 0 => return Err(error.into()),
                Err(error) => tracing::warn!(%error, "cannot add a thread to the {}", self.name),
            }
        }
        queue.work.push_back(work);
        let someone_sleeps = queue.idle > 0;
        drop(queue);
        if someone_sleeps {
            self.shared.1.notify_one();
        }
        Ok(())
    }
}

fn serve(mutex: &Mutex<Queue>, more: &Condvar) {
    let mut queue = lock(mutex);
    while !queue.closed {
        if let Some(work) = queue.work.pop_front() {
            drop(queue);
            work();
            queue = lock(mutex);
        } else {
            queue.idle += 1;
            queue = more.wait(queue).unwrap_or_else(PoisonError::into_inner);
            queue.idle -= 1;
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut queue = lock(&self.shared.0);
        queue.closed = true;
        let _unstarted = std::mem::take(&mut queue.work);
        drop(queue);
        self.shared.1.notify_all();
    }
}

impl Cx {
    /// Runs `work` on `pool`, and then `done` on this loop with its result or its panic.
    pub(crate) fn run_on<T: Send + 'static>(
        &mut self,
        pool: &Pool,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut Loop, Result<T>) + Send + 'static,
    ) -> Result<()> {
        let mailbox = self.inbox.mailbox.clone();
        let work = Box::new(move || {
            let result = catch_unwind(AssertUnwindSafe(work));
            let result = result.map_err(|payload| Error::panicked(&*payload));
            mailbox.tell(move |lp| done(lp, result));
        });
        self.engine.offload(work).map_or(Ok(()), |work| pool.submit(work))
    }
}
