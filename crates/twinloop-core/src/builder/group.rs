//! Starting a group of loops, and seeing it to its end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::{fmt, mem};

use twinloop_engine::{Address, as_last_work};

use super::Builder;
use crate::cx::{Control, Cx, Handler, Pools, Shared};
use crate::driver::Loop;
use crate::error::{BoxError, Error, Result};
use crate::thread::{Call, Cores, Pinned, lock, unpin};

/// What each loop of a group is made from.
struct Plan<'a, S> {
    builder: &'a Builder,
    setup: S,
    shared: Arc<Shared>,
    pools: Pools,
    cores: Option<Cores>,
}

impl<S: Fn(&mut Loop) -> Result<(), BoxError> + Sync> Plan<'_, S> {
    /// The life of one loop. `ready` sees it set up, and says whether it is to run.
    fn live(&self, index: usize, ready: impl FnOnce(&mut Loop) -> Result<bool>) -> Result<()> {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let _pinned = self.cores.map(|cores| Pinned::new(cores, index)).transpose()?;
            let (engine, group) = (self.builder.open_engine()?, (&self.shared, &self.pools));
            let (mut lp, ()) = self.builder.set_up(engine, group, index, &self.setup)?;
            if ready(&mut lp)? {
                lp.run()?;
            }
            Ok(())
        }));
        let outcome = outcome.unwrap_or_else(|payload| Err(Error::panicked(&*payload)));
        if outcome.is_err() {
            self.shared.stop();
        }
        outcome
    }

    /// Runs the first loop on this thread. No loop takes a turn until all are set up.
    fn run(&self, on_ready: impl FnOnce(&mut Loop)) -> Result<()> {
        thread::scope(|scope| {
            let mut threads = Vec::new();
            let first = self.live(0, |first| {
                let mut starters = Vec::new();
                for index in 1..self.shared.len() {
                    let ((report, is_ready), (start, started)) = (mpsc::channel(), mpsc::channel());
                    let ready =
                        move |_: &mut Loop| Ok(report.send(()).is_ok() && started.recv().is_ok());
                    let thread = thread::Builder::new().name(format!("twinloop-{index}"));
                    threads.push(thread.spawn_scoped(scope, move || {
                        unpin(self.cores);
                        as_last_work(|| self.live(index, ready))
                    })?);
                    starters.push((start, is_ready));
                }
                if starters.iter().any(|(_, is_ready)| is_ready.recv().is_err()) {
                    return Ok(false);
                }
                self.builder.report_ready(first);
                on_ready(first);
                Ok(starters.iter().all(|(start, _)| start.send(()).is_ok()))
            });
            let join = |thread: thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|payload| Err(Error::panicked(&*payload)))
            };
            let outcome = threads.into_iter().map(join).fold(first, Result::and);
            // A loop that never started has not closed its own.
            (0..self.shared.len()).for_each(|index| drop(self.shared.mailbox(index).close()));
            outcome
        })
    }
}

/// Running. If one loop fails to start or dies, the others stop and its error is returned.
impl Builder {
    /// Calls `make` on each loop to create its handler, and runs the loops until they end. The
    /// first loop runs on this thread.
    ///
    /// `make` can start timers and dials, and learns its loop from [`Cx::loop_index`]. The loops
    /// end together, after a stop or once none has any work left, such as a listener, a connection,
    /// a timer, a job or a message.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, the engine cannot start, an address cannot be bound, or a loop
    /// fails as described for [`Loop::run`].
    pub fn run<H: Handler>(self, make: impl Fn(&mut Cx) -> H + Sync) -> Result<()> {
        self.run_with(|lp| Ok(_ = lp.add_with(&make)))
    }

    /// Like [`run`](Self::run), for several handlers or a start that can fail: `setup` fills each
    /// loop. Loops that listen on the same address share the listener.
    ///
    /// ```no_run
    /// # use twinloop::*;
    /// # struct Data; struct Admin;
    /// # impl Handler for Data {}
    /// # impl Handler for Admin {}
    /// Builder::new().threads(4).run_with(|lp| {
    ///     let (data, admin) = (lp.add(Data), lp.add(Admin));
    ///     lp.listen(data, "127.0.0.1:7000")?;
    ///     lp.listen_with(admin, "127.0.0.1:7001", ListenOptions::new().exempt_from_limit(true))?;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn run_with(self, setup: impl Fn(&mut Loop) -> Result<(), BoxError> + Sync) -> Result<()> {
        self.run_group(setup, |_| {})
    }

    /// Like [`run`](Self::run), in the background. It returns once every loop is ready.
    pub fn spawn<H: Handler>(
        self,
        make: impl Fn(&mut Cx) -> H + Send + Sync + 'static,
    ) -> Result<Group> {
        self.spawn_with(move |lp| Ok(_ = lp.add_with(&make)))
    }

    /// Like [`run_with`](Self::run_with), in the background. It returns once every loop is ready.
    pub fn spawn_with(
        self,
        setup: impl Fn(&mut Loop) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Result<Group> {
        let ((report, ready), (finish, outcome)) = (mpsc::channel(), Call::pending());
        let thread = thread::Builder::new().name("twinloop-0".into()).spawn(move || {
            let describe = move |lp: &mut Loop| {
                _ = report.send((lp.control(), lp.cx().group_addresses(), lp.engine_name()))
            };
            let _ = finish.send(as_last_work(|| self.run_group(setup, describe)));
        })?;
        let Ok((control, addresses, engine_name)) = ready.recv() else {
            let _ = thread.join();
            return Err(outcome.wait().err().unwrap_or(Error::Stopped));
        };
        Ok(Group {
            control,
            addresses,
            engine_name,
            outcome: Some(outcome).into(),
            thread: Some(thread),
        })
    }

    fn run_group(
        mut self,
        setup: impl Fn(&mut Loop) -> Result<(), BoxError> + Sync,
        on_ready: impl FnOnce(&mut Loop),
    ) -> Result<()> {
        let cores = self.pin_cores.then(Cores::of_this_thread).transpose()?;
        let (shared, pools) = (self.make_shared(self.threads)?, self.make_pools(cores));
        Plan { builder: &self, setup, shared, pools, cores }.run(on_ready)
    }
}

/// Loops that run in the background; see [`Builder::spawn`]. Dropping it stops them at once.
#[must_use = "dropping a group stops it"]
pub struct Group {
    control: Control,
    addresses: Vec<Address>,
    engine_name: &'static str,
    /// The lock only makes the group `Sync`.
    outcome: Mutex<Option<Call<()>>>,
    thread: Option<JoinHandle<()>>,
}

impl Group {
    /// The addresses that the loops listened on when they were set up.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    /// The name of the first loop's engine.
    pub fn engine_name(&self) -> &'static str {
        self.engine_name
    }

    /// Stops, lists and adjusts the loops.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Blocks until the loops have ended, and returns the first error.
    pub fn join(self) -> Result<()> {
        pollster::block_on(self.finished())
    }

    /// [`join`](Self::join) for async programs, on any runtime. Dropping the future drops the
    /// group, which stops it.
    pub async fn finished(self) -> Result<()> {
        let outcome = lock(&self.outcome).take();
        match outcome {
            Some(outcome) => outcome.await,
            None => Ok(()),
        }
    }

    /// [Stops](Control::stop) the loops with a drain, and blocks until they have ended.
    pub fn shutdown(self) -> Result<()> {
        self.control.stop();
        self.join()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.control.stop_now();
        mem::take(&mut self.thread).map(JoinHandle::join);
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
