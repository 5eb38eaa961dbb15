//! Files without a ring: a read is tried on the page cache, and the rest goes to threads.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::{fmt, mem};

use super::{Files, Outcome, Output, Request, blocking};
use crate::Token;
use crate::sys::disk;
use crate::threads::{Refusal, Threads, Worker};

/// The most threads for reads, and the most for everything else.
const THREADS_PER_LANE: usize = 16;

/// The longest read, in bytes, that is copied from the page cache on the calling thread.
const LONGEST_INLINE_READ: usize = 1 << 20;

/// [`Files`] on I/O threads, which are started as they are needed.
///
/// Reads have threads of their own, so that a sync never waits behind them. Dropping this waits
/// for the operations that threads have begun, and drops the others.
pub struct FileThreads {
    reads: Lane,
    others: Lane,
    results: Arc<Results>,
    /// Outcomes that needed no thread.
    immediate: Vec<(Token, Outcome)>,
}

struct Results {
    list: Mutex<Vec<(Token, Outcome)>>,
    /// Whether `list` has any. It is changed only under that lock.
    any: AtomicBool,
    waker: Waker,
}

struct Lane {
    threads: Threads<Arc<Results>>,
    /// Whether requests have been queued since the threads were last woken.
    has_news: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Worker for Arc<Results> {
    type Backlog = VecDeque<(Token, Request)>;
    type Outcome = (Token, Outcome);
    const NAME: &str = "twinloop-io";

    fn run(&self, (id, request): (Token, Request)) -> (Token, Outcome) {
        (id, request.run())
    }

    fn report(&self, outcome: (Token, Outcome)) {
        let mut list = lock(&self.list);
        list.push(outcome);
        self.any.store(true, Release);
        let is_first = list.len() == 1;
        drop(list);
        if is_first {
            self.waker.wake_by_ref();
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.threads.join();
    }
}

impl FileThreads {
    /// Threads that wake `waker` when an operation has finished. One that needs no thread wakes
    /// nothing: ask [`has_finished`](Files::has_finished) before sleeping.
    pub fn new(waker: Waker) -> Self {
        let results = Arc::new(Results { list: Mutex::default(), any: false.into(), waker });
        let lane =
            || Lane { threads: Threads::new(results.clone(), THREADS_PER_LANE), has_news: false };
        Self { reads: lane(), others: lane(), results, immediate: Vec::new() }
    }
}

/// Tells whether `request` was a read that the page cache has satisfied.
#[inline]
fn read_from_cache(request: &mut Request) -> bool {
    let is_valid = request.check().is_ok();
    let Request::Read(transfer) = request else { return false };
    let (file, _, bytes) = transfer.rest();
    let is_worth_trying = is_valid && !file.options().direct && bytes.len() <= LONGEST_INLINE_READ;
    is_worth_trying && blocking::read(transfer, disk::read_cached_at).is_ok()
}

impl Files for FileThreads {
    fn start(&mut self, id: Token, mut request: Request) {
        if read_from_cache(&mut request) {
            return self.immediate.push((id, request.finish(Ok(Output::Done))));
        }
        let lane = if request.is_read() { &mut self.reads } else { &mut self.others };
        lane.has_news = true;
        if let Err(((_, request), refusal)) = lane.threads.push((id, request), usize::MAX) {
            let Refusal::NoThread(error) = refusal else { unreachable!("the queue has no limit") };
            self.immediate.push((id, request.finish(Err(error))));
        }
    }

    #[inline]
    fn submit(&mut self) {
        for lane in [&mut self.reads, &mut self.others] {
            if mem::take(&mut lane.has_news) {
                lane.threads.wake();
            }
        }
    }

    fn take_finished(&mut self, finished: &mut Vec<(Token, Outcome)>) {
        finished.append(&mut self.immediate);
        if self.results.any.load(Acquire) {
            let mut list = lock(&self.results.list);
            finished.append(&mut list);
            self.results.any.store(false, Release);
        }
    }

    #[inline]
    fn has_finished(&self) -> bool {
        !self.immediate.is_empty() || self.results.any.load(Acquire)
    }
}

impl fmt::Debug for FileThreads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileThreads").finish_non_exhaustive()
    }
}
