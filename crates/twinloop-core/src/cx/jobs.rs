//! `Cx`: work that blocks.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use twinloop_engine::Work;

use super::{Cx, Handler, Handlers, Message};
use crate::error::{Error, Result};
use crate::id::ConnId;
use crate::jobs::Outcome;
use crate::thread::{Wanted, Workers};

/// What is done with a job's outcome.
pub(crate) type Done = Box<dyn FnOnce(&mut Handlers, &mut Cx, Outcome)>;

/// Work that blocks. It runs on the group's [workers](crate::Builder::workers), and keeps the loop
/// running, through a drain too.
impl Cx {
    /// Runs `work` on a worker, then `done` here with the current handler and the result.
    ///
    /// A connection's jobs may run side by side, but their `done`s are called in the order that the
    /// jobs were given. With 64 results due, the connection is not [ready](Self::ready). A panic in
    /// `work` is treated as a panic in the connection's callback. If the connection ends, its jobs
    /// still run, after those of other connections, and their results are dropped.
    ///
    /// The input that the calling `on_data` consumes counts towards
    /// [`max_buffered`](crate::Builder::max_buffered) until the results are in. While such input takes
    /// half of that, no connection with a result due is ready.
    ///
    /// ```
    /// # use twinloop::*;
    /// # struct Db;
    /// # fn query(request: &[u8]) -> Vec<u8> { request.to_vec() }
    /// # impl Handler for Db {
    /// fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
    ///     while cx.ready(conn) && let Some(line) = input.take_until(b'\n') {
    ///         let request = line.to_vec();
    ///         let reply = move |_: &mut Self, cx: &mut Cx, rows| cx.put_owned(conn, rows);
    ///         if cx.offload(conn, move || query(&request), reply).is_err() {
    ///             cx.abort(conn);
    ///         }
    ///     }
    /// }
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Full`] if the pool's queue is full, or jobs hold three quarters of `max_buffered`.
    /// Neither closure is called.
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
        self.start_job((None, Some(conn)), work, unless_panicked(done))
    }

    /// Like [`offload`](Self::offload), on a pool of your own. A connection's results keep their order
    /// across pools.
    #[track_caller]
    pub fn offload_to<H: Handler, T: Send + 'static>(
        &mut self,
        pool: &Workers,
        conn: ConnId,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut H, &mut Cx, T) + 'static,
    ) -> Result<()> {
        self.start_job((Some(pool), Some(conn)), work, unless_panicked(done))
    }

    /// Like [`offload`](Self::offload), for work that belongs to no connection. `done` is called as
    /// soon as the work ends, with [`Error::Panicked`] if it panicked.
    #[track_caller]
    pub fn spawn_blocking<H: Handler, T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut H, &mut Cx, Result<T>) + 'static,
    ) -> Result<()> {
        self.start_job((None, None), work, done)
    }

    /// Like [`spawn_blocking`](Self::spawn_blocking), on a pool of your own.
    #[track_caller]
    pub fn spawn_blocking_on<H: Handler, T: Send + 'static>(
        &mut self,
        pool: &Workers,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut H, &mut Cx, Result<T>) + 'static,
    ) -> Result<()> {
        self.start_job((Some(pool), None), work, done)
    }

    /// Calls `done` with the current handler and the output of a future that needs no runtime, such
    /// as a [`Call`](crate::Call). No thread waits for it, and it keeps the loop running.
    ///
    /// ```
    /// # use twinloop::*;
    /// # struct Admin;
    /// # impl Handler for Admin {
    /// fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
    ///     let reply = cx.reserve(conn);
    ///     cx.when(cx.control().connections(), move |_: &mut Self, cx, all| {
    ///         reply.complete_with(cx, |out| writeln!(out, "{} online", all.map_or(0, |all| all.len())));
    ///     });
    /// }
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn when<H: Handler, F: Future + 'static>(
        &mut self,
        future: F,
        done: impl FnOnce(&mut H, &mut Cx, F::Output) + 'static,
    ) {
        // The callback lives for as long as its waker, which it lets go of once it is done.
        let own_waker = Rc::new(Cell::new(None::<Waker>));
        let (shared, mut future, mut rest) =
            (own_waker.clone(), Box::pin(future), Some((done, self.delay_stop())));
        let waker = self.notifier(move |handler, cx| {
            let Some(waker) = shared.take() else { return };
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Pending => shared.set(Some(waker)),
                Poll::Ready(output) => {
                    if let Some((done, _guard)) = rest.take() {
                        done(handler, cx, output);
                    }
                }
            }
        });
        waker.wake_by_ref();
        own_waker.set(Some(waker));
    }

    /// Lets a job that has no effects skip its work once the connection has failed or ended.
    pub fn wanted(&mut self, conn: ConnId) -> Wanted {
        self.jobs.wanted(&self.conns, conn)
    }

    #[track_caller]
    fn start_job<H: Handler, T: Send + 'static>(
        &mut self,
        owner: (Option<&Workers>, Option<ConnId>),
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut H, &mut Cx, Result<T>) + 'static,
    ) -> Result<()> {
        let (key, mailbox) = (self.key(), self.inbox.mailbox.clone());
        let make = |index| -> Work {
            Box::new(move || {
                let outcome =
                    catch_unwind(AssertUnwindSafe(|| Box::new(work()) as Box<dyn Any + Send>));
                let outcome = outcome.map_err(|payload| Box::new(Error::panicked(&*payload)));
                mailbox.tell(Message::JobDone(index, outcome));
            })
        };
        let done: Done = Box::new(move |handlers, cx, outcome| {
            let typed = |value: Box<dyn Any + Send>| {
                *value.downcast().expect("a job's two halves have one type")
            };
            let result = outcome.map(typed).map_err(|panic| *panic);
            handlers.with(cx, key, |handler, cx| done(handler, cx, result));
        });
        self.jobs.start(&mut self.env, &mut self.conns, owner, make, done)
    }
}

/// The loop has dealt with the panic of a connection's job already.
fn unless_panicked<H, T>(
    done: impl FnOnce(&mut H, &mut Cx, T),
) -> impl FnOnce(&mut H, &mut Cx, Result<T>) {
    |handler, cx, result| {
        if let Ok(value) = result {
            done(handler, cx, value);
        }
    }
}
