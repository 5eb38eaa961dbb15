//! The handler that turns a loop's callbacks into wake-ups, and polls the tasks.

use std::sync::Arc;
use std::{fmt, io};

use super::drain::{BusyLoops, Drain};
use super::executor::{Executor, State};
use super::net::lend_input;
use super::remote::RemoteQueue;
use super::tokio_context::TokioContext;
use super::waiters::Waiters;
use super::{Handle, JoinHandle, Tokio};
use crate::{Address, ConnId, Cx, Ending, Error, Handler, Input, Key, LoopHandle};

/// The most polls that follow one event. Tasks that are still ready wait for the turn's end.
const POLLS_PER_EVENT: usize = 16;

/// The most polls between one turn's events and the sending of its output.
const POLLS_PER_TURN: usize = 1024;

/// The handler that runs a loop's tasks and owns their connections.
///
/// Add it yourself to have tasks and callbacks on one loop.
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
    pub(super) executor: Executor,
    pub(super) drain: Drain,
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
        Self::with_tokio(cx, Tokio::default())
    }

    /// Like [`new`](Self::new), with a choice of the tokio runtime that tasks find. If that cannot
    /// start, the loop fails.
    pub fn with_tokio(cx: &mut Cx, tokio: Tokio) -> Self {
        let tokio = if cx.engine_name() == "sim" { Tokio::Off } else { tokio };
        let tokio = TokioContext::new(tokio).unwrap_or_else(|error| {
            cx.fail(io::Error::new(error.kind(), format!("cannot start tokio's runtime: {error}")));
            TokioContext::default()
        });
        let notifier = cx.notifier(|tasks: &mut Self, cx| {
            tasks.step(cx, POLLS_PER_EVENT, Executor::receive_messages);
        });
        let executor = Executor::new(RemoteQueue::new(notifier), tokio);
        Self { executor, drain: Drain::default(), key: cx.key(), keeper: None, deferred: false }
    }

    /// Makes the only handler of a loop. No before-sleep hook then stands between a write and the
    /// kernel.
    pub(super) fn alone(cx: &mut Cx, tokio: Tokio) -> Self {
        let mut tasks = Self::with_tokio(cx, tokio);
        tasks.executor.state.get_mut().streams.has_barrier = false;
        tasks
    }

    pub(super) fn in_group(mut self, loops: &Arc<BusyLoops>) -> Self {
        self.drain.join(loops);
        self
    }

    /// Starts a task, and polls it at once unless others are waiting. A listener that it binds before
    /// it first waits is therefore bound while a group is set up, and is shared.
    ///
    /// Another handler gets here by [`Cx::defer`], and another thread by a [`LoopHandle`].
    pub fn spawn<F: Future + 'static>(&mut self, cx: &mut Cx, future: F) -> JoinHandle<F::Output> {
        self.step(cx, POLLS_PER_EVENT, |_| super::spawn(future))
    }

    /// Starts tasks on this loop, from any thread.
    pub fn handle(&self) -> Handle {
        Handle(self.executor.queue.clone())
    }

    /// Starts the task of `run` or `block_on`.
    pub(super) fn spawn_main<F: Future + 'static>(
        &mut self,
        cx: &mut Cx,
        future: F,
    ) -> JoinHandle<F::Output> {
        let main = self.spawn(cx, future);
        self.drain.set_main(main.abort_handle());
        main
    }

    /// Cancels every task, ends every stream and stops the loop.
    pub(super) fn wind_up(&mut self, cx: &mut Cx) {
        self.step(cx, 0, |executor| {
            executor.cancel_all();
            executor.with(|state, cx| state.streams.wind_up(cx));
        });
        cx.stop();
    }

    /// Calls the program's `act` as if from a task, then polls the tasks that it has woken.
    pub(super) fn enter<T>(&mut self, cx: &mut Cx, act: impl FnOnce() -> T) -> T {
        self.step(cx, POLLS_PER_EVENT, |executor| {
            let _entered = executor.tokio.enter();
            act()
        })
    }

    /// Changes the state, then polls the tasks that this has woken.
    #[inline]
    pub(super) fn update(&mut self, cx: &mut Cx, change: impl FnOnce(&mut State, &mut Cx)) {
        self.step(cx, POLLS_PER_EVENT, |executor| executor.with(change));
    }

    /// Like `update`, for one of many changes in a row. The tasks are polled after the last, still
    /// before the loop sleeps.
    #[inline]
    pub(super) fn update_in_batch(
        &mut self,
        cx: &mut Cx,
        change: impl FnOnce(&mut State, &mut Cx),
    ) {
        self.step(cx, 0, |executor| executor.with(change));
    }

    #[inline]
    fn step<T>(&mut self, cx: &mut Cx, polls: usize, act: impl FnOnce(&Executor) -> T) -> T {
        let (executor, scheduler) = (&self.executor, &self.executor.scheduler);
        let value = executor.enter(cx, || {
            let value = act(executor);
            executor.run(polls);
            value
        });
        if scheduler.has_work() && !self.deferred {
            self.deferred = true;
            cx.defer(self.key, Self::catch_up);
        }
        if (scheduler.live_tasks() > 0) != self.keeper.is_some() {
            self.keeper = self.keeper.is_none().then(|| cx.handle(self.key));
        }
        if cx.is_stopping() {
            self.drain.wait_for_tasks(cx, scheduler.finishing_tasks() > 0);
        }
        value
    }

    fn catch_up(&mut self, cx: &mut Cx) {
        self.deferred = false;
        self.step(cx, POLLS_PER_TURN, |executor| executor.scheduler.readmit_yielded());
    }

    #[inline]
    fn wake_writers(&mut self, cx: &mut Cx, conn: ConnId) {
        let writers = self.executor.state.get_mut().streams.take_writers(conn);
        self.wake(cx, writers);
    }

    /// Wakes tasks, and polls them.
    #[inline]
    pub(super) fn wake(&mut self, cx: &mut Cx, mut waiters: Waiters) {
        if !waiters.is_empty() {
            self.step(cx, POLLS_PER_EVENT, |_| waiters.wake());
        }
    }
}

impl Handler for Tasks {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        // The reader runs while the engine's buffer is still lent, so it copies straight from there.
        let readers = self.executor.state.get_mut().streams.begin_offer(conn, input.len());
        lend_input(input.bytes(), || self.wake(cx, readers));
        self.executor.state.get_mut().streams.end_offer(cx, conn, input);
    }

    fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
        self.update(cx, |state, cx| {
            if !state.streams.on_open(cx, conn) {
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
        self.wake_writers(cx, conn);
    }

    fn on_flushed(&mut self, cx: &mut Cx, conn: ConnId) {
        self.wake_writers(cx, conn);
    }

    fn on_write_failed(&mut self, cx: &mut Cx, conn: ConnId, error: &io::Error) {
        self.update(cx, |state, cx| state.streams.on_write_failed(cx, conn, error));
    }

    fn on_close(&mut self, cx: &mut Cx, conn: ConnId, ending: &Ending) {
        self.update(cx, |state, _| state.streams.on_close(conn, ending));
    }

    fn before_sleep(&mut self, cx: &mut Cx) -> io::Result<()> {
        let Executor { state, scheduler, .. } = &mut self.executor;
        state.get_mut().streams.count_held(cx);
        state.get_mut().alarms.before_sleep(cx, scheduler.live_tasks() > 0);
        Ok(())
    }

    fn on_shutdown(&mut self, cx: &mut Cx) {
        self.step(cx, POLLS_PER_EVENT, |executor| {
            for task in executor.queue.stop.raise() {
                executor.scheduler.let_finish(task);
            }
            executor.with(|state, cx| {
                state.listeners.on_shutdown(cx, &mut state.streams);
                state.streams.wake_readers();
            });
        });
        self.close_idle_streams(cx);
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        let tasks = self.executor.scheduler.finishing_tasks();
        if tasks > 0 {
            tracing::warn!(tasks, "the loop ended before its tasks had finished stopping");
        }
        self.executor.tear_down();
    }
}

impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").field("live", &self.executor.scheduler.live_tasks()).finish()
    }
}
