//! The handler that turns a loop's callbacks into wake-ups, and polls the tasks.

use std::{fmt, io};

use super::JoinHandle;
use super::net::lend_input;
use super::runtime::{Runtime, State};
use crate::{Address, ConnId, Cx, Ending, Error, Handler, Input, Key, LoopHandle};

/// The most polls that follow one event. Tasks that are still ready wait for the turn's end.
const POLLS_PER_EVENT: usize = 16;

/// The most polls between one turn's events and the sending of its output.
const POLLS_PER_TURN: usize = 1024;

/// The handler that runs a loop's tasks and owns their connections.
///
/// Add it yourself to have tasks and callbacks on one loop, or to run tasks in a simulation.
///
/// ```
/// # use std::time::Duration;
/// use twinloop::task::{self, Tasks};
///
/// let mut lp = twinloop::Loop::new()?;
/// let tasks = lp.add_with(Tasks::new);
/// let nap = async { task::sleep(Duration::from_millis(1)).await };
/// let nap = lp.with(tasks, |tasks, cx| tasks.spawn(cx, nap));
/// lp.run()?;
/// assert!(nap.is_finished());
/// # Ok::<(), twinloop::Error>(())
/// ```
///
/// The loop runs for as long as it has a task, unless it is [stopped](super::stopping). Tasks that
/// are left when it is dropped are cancelled.
pub struct Tasks {
    runtime: Runtime,
    key: Key<Self>,
    /// Keeps the loop running while a task lives, since another thread may yet wake it.
    keeper: Option<LoopHandle<Self>>,
    /// Whether the next turn will begin by polling tasks.
    deferred: bool,
}

impl Tasks {
    /// Makes the handler. Pass this function to [`Loop::add_with`](crate::Loop::add_with), or to
    /// [`Loop::add_layer`](crate::Loop::add_layer) if the builder's listeners are another handler's.
    pub fn new(cx: &mut Cx) -> Self {
        Self { runtime: Runtime::new(cx.waker()), key: cx.key(), keeper: None, deferred: false }
    }

    /// Starts a task, and polls it at once unless others are waiting. A listener that it binds before
    /// it first waits is therefore bound while a group is set up, and is shared.
    ///
    /// Another handler gets here by [`Cx::defer`], and another thread by a [`LoopHandle`].
    pub fn spawn<F: Future + 'static>(&mut self, cx: &mut Cx, future: F) -> JoinHandle<F::Output> {
        self.enter(cx, || super::spawn(future))
    }

    /// Cancels every task.
    pub(super) fn cancel_all(&mut self, cx: &mut Cx) {
        self.step(cx, 0, Runtime::cancel_all);
    }

    /// Calls `act` as if from a task, then polls the tasks that it has woken.
    pub(super) fn enter<T>(&mut self, cx: &mut Cx, act: impl FnOnce() -> T) -> T {
        self.step(cx, POLLS_PER_EVENT, |_| act())
    }

    /// Changes the state, then polls the tasks that this has woken.
    #[inline]
    pub(super) fn update(&mut self, cx: &mut Cx, change: impl FnOnce(&mut State, &mut Cx)) {
        self.step(cx, POLLS_PER_EVENT, |runtime| runtime.with(change));
    }

    #[inline]
    fn step<T>(&mut self, cx: &mut Cx, polls: usize, act: impl FnOnce(&Runtime) -> T) -> T {
        let (runtime, scheduler) = (&self.runtime, &self.runtime.scheduler);
        let value = runtime.enter(cx, || {
            let value = act(runtime);
            scheduler.run(polls);
            value
        });
        if scheduler.has_work() && !self.deferred {
            self.deferred = true;
            cx.defer(self.key, Self::catch_up);
        }
        if scheduler.has_tasks() != self.keeper.is_some() {
            self.keeper = scheduler.has_tasks().then(|| cx.handle(self.key));
        }
        value
    }

    fn catch_up(&mut self, cx: &mut Cx) {
        self.deferred = false;
        self.step(cx, POLLS_PER_TURN, |runtime| runtime.scheduler.readmit_yielded());
    }

    #[inline]
    fn wake_writer(&mut self, cx: &mut Cx, conn: ConnId) {
        if let Some(writer) = self.runtime.state.get_mut().streams.take_writer(conn) {
            self.enter(cx, || writer.wake());
        }
    }
}

impl Handler for Tasks {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        // The reader runs while the engine's buffer is still lent, so it copies straight from there.
        let reader = self.runtime.state.get_mut().streams.begin_offer(conn, input.len());
        if let Some(reader) = reader {
            lend_input(input.bytes(), || self.enter(cx, || reader.wake()));
        }
        self.runtime.state.get_mut().streams.end_offer(cx, conn, input);
    }

    fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
        self.update(cx, |state, cx| {
            if !state.streams.on_open(conn) {
                state.listeners.on_client(cx, &mut state.streams, conn, None);
            }
        });
    }

    fn on_accept(&mut self, cx: &mut Cx, conn: ConnId, listener: &Address) {
        self.update(cx, |state, cx| {
            state.listeners.on_client(cx, &mut state.streams, conn, Some(listener));
        });
    }

    fn on_secured(&mut self, cx: &mut Cx, conn: ConnId) {
        self.update(cx, |state, _| state.streams.on_secured(conn));
    }

    fn on_dial_failed(&mut self, cx: &mut Cx, conn: ConnId, error: Error) {
        self.update(cx, |state, _| state.streams.on_dial_failed(conn, error.into()));
    }

    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, rest: &[u8]) {
        self.update(cx, |state, _| state.streams.on_end(conn, rest));
    }

    fn on_writable(&mut self, cx: &mut Cx, conn: ConnId) {
        self.wake_writer(cx, conn);
    }

    fn on_flushed(&mut self, cx: &mut Cx, conn: ConnId) {
        self.wake_writer(cx, conn);
    }

    fn on_write_failed(&mut self, cx: &mut Cx, conn: ConnId, error: &io::Error) {
        self.update(cx, |state, cx| state.streams.on_write_failed(cx, conn, error));
    }

    fn on_close(&mut self, cx: &mut Cx, conn: ConnId, ending: &Ending) {
        self.update(cx, |state, _| state.streams.on_close(conn, ending));
    }

    fn after_sleep(&mut self, cx: &mut Cx) {
        if self.runtime.has_letters() {
            self.step(cx, POLLS_PER_EVENT, Runtime::open_letters);
        }
    }

    fn on_shutdown(&mut self, cx: &mut Cx) {
        self.update(cx, |state, cx| {
            state.stop_waiters.iter().for_each(|(_, waiter)| waiter.wake_by_ref());
            state.listeners.on_shutdown(cx, &mut state.streams);
            state.streams.wake_readers();
        });
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.runtime.tear_down();
    }
}

impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").field("live", &self.runtime.scheduler.live.borrow().len()).finish()
    }
}
