//! What a loop lends to its tasks while they are polled, and how their handles find it.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use async_task::Runnable;
use crossbeam_queue::SegQueue;
use scoped_tls_hkt::scoped_thread_local;
use slab::Slab;

use super::net::{Listeners, Streams};
use super::scheduler::Scheduler;
use super::time::{AlarmKey, Alarms};
use crate::Cx;

scoped_thread_local!(static RUNTIME: Runtime);
scoped_thread_local!(static mut CX: Cx);

const NO_TASK: &str =
    "this needs a twinloop task: call it in `task::block_on` or `task::spawn`, outside `with_cx`";
pub(super) const AWAY: &str = "it was used outside the tasks of the twinloop loop that made it";

/// The async side of one loop.
pub(super) struct Runtime {
    pub home: Arc<Home>,
    pub scheduler: Scheduler,
    /// Borrowed only together with the `Cx`, so a missing `Cx` also means "do not borrow".
    pub state: RefCell<State>,
    /// The loop is gone. Any `Cx` on this thread is another loop's.
    pub over: Cell<bool>,
}

/// What streams, listeners and timers are handles to.
#[derive(Default)]
pub(super) struct State {
    pub streams: Streams,
    pub listeners: Listeners,
    pub alarms: Alarms,
    pub stop_waiters: Slab<Waker>,
}

/// A handle that was dropped.
pub(super) enum Release {
    Reader(usize),
    Writer { key: usize, panicking: bool },
    Listener(usize),
    Alarm(AlarmKey),
    StopWaiter(usize),
}

impl State {
    fn release(&mut self, cx: &mut Cx, what: Release) {
        match what {
            Release::Reader(key) => self.streams.drop_reader(cx, key),
            Release::Writer { key, panicking } => self.streams.drop_writer(cx, key, panicking),
            Release::Listener(key) => self.listeners.remove(cx, &mut self.streams, key),
            Release::Alarm(key) => self.alarms.remove(key),
            Release::StopWaiter(key) => _ = self.stop_waiters.remove(key),
        }
    }
}

pub(super) enum Letter {
    Run(Runnable),
    Release(Release),
}

/// The part of a runtime that any thread can reach. Its address is the runtime's identity.
pub(super) struct Home {
    letters: SegQueue<Letter>,
    /// Set by the first letter since the loop last looked, so that a burst costs one wake-up.
    rung: AtomicBool,
    bell: Waker,
}

impl Home {
    pub fn post(&self, letter: Letter) {
        self.letters.push(letter);
        if !self.rung.swap(true, Ordering::AcqRel) {
            self.bell.wake_by_ref();
        }
    }

    /// Calls `run` if this is the current runtime.
    #[inline]
    pub fn visit<T>(&self, run: impl FnOnce(&Runtime) -> T) -> Option<T> {
        let here = |runtime: &Runtime| std::ptr::eq(&*runtime.home, self).then(|| run(runtime));
        RUNTIME.is_set().then(|| RUNTIME.with(here))?
    }

    /// Calls `run` with the state, if the caller is a task of this runtime.
    #[inline]
    pub fn with<T>(&self, run: impl FnOnce(&mut State, &mut Cx) -> T) -> io::Result<T> {
        let answer = self.visit(|runtime| runtime.has_cx().then(|| runtime.with(run)));
        answer.flatten().ok_or_else(|| io::Error::other(AWAY))
    }

    pub fn release(&self, what: Release) {
        if self.visit(Runtime::has_cx) == Some(true) {
            current(|runtime| runtime.with(|state, cx| state.release(cx, what)));
        } else {
            self.post(Letter::Release(what));
        }
    }
}

impl Runtime {
    pub fn new(bell: Waker) -> Self {
        Self {
            home: Arc::new(Home { letters: SegQueue::new(), rung: AtomicBool::new(false), bell }),
            scheduler: Scheduler::default(),
            state: RefCell::default(),
            over: Cell::new(false),
        }
    }

    /// Makes this the current runtime, with the loop's `Cx`, while `run` runs.
    #[inline]
    pub fn enter<T>(&self, cx: &mut Cx, run: impl FnOnce() -> T) -> T {
        RUNTIME.set(self, || CX.set(cx, run))
    }

    /// Ends every task, once the loop is gone.
    pub fn tear_down(&self) {
        self.over.set(true);
        RUNTIME.set(self, || self.cancel_all());
    }

    #[inline]
    pub fn has_cx(&self) -> bool {
        !self.over.get() && CX.is_set()
    }

    #[inline]
    #[track_caller]
    pub fn with<T>(&self, run: impl FnOnce(&mut State, &mut Cx) -> T) -> T {
        assert!(self.has_cx(), "{NO_TASK}");
        CX.with(|cx| run(&mut self.state.borrow_mut(), cx))
    }

    #[inline]
    pub fn has_letters(&self) -> bool {
        self.home.rung.load(Ordering::Relaxed)
    }

    /// Takes in what has been posted so far. Later letters ring again.
    pub fn open_letters(&self) {
        self.home.rung.swap(false, Ordering::AcqRel);
        let letters = &self.home.letters;
        for letter in std::iter::from_fn(|| letters.pop()).take(letters.len()) {
            match letter {
                Letter::Run(task) => self.scheduler.push(task),
                Letter::Release(_) if self.over.get() => {}
                Letter::Release(what) => self.with(|state, cx| state.release(cx, what)),
            }
        }
    }
}

/// Calls `run` with the runtime of the calling task.
#[inline]
#[track_caller]
pub(super) fn current<T>(run: impl FnOnce(&Runtime) -> T) -> T {
    assert!(RUNTIME.is_set(), "{NO_TASK}");
    RUNTIME.with(run)
}

/// Lends the calling task its loop: to stop it, read its counters, write to any of its connections
/// or [reach](Cx::defer) another handler. The current handler is [`Tasks`](super::Tasks).
///
/// ```
/// # use twinloop::task;
/// let engine = task::block_on(async { task::with_cx(|cx| cx.engine_name()) })?;
/// # assert!(["nio", "aio"].contains(&engine));
/// # Ok::<(), twinloop::Error>(())
/// ```
///
/// # Panics
///
/// Outside a task. Streams and timers do not work inside `run`, nor does this function.
#[track_caller]
pub fn with_cx<T>(run: impl FnOnce(&mut Cx) -> T) -> T {
    current(|runtime| runtime.with(|_, cx| run(cx)))
}
