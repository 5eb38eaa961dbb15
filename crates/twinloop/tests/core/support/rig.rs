use std::mem::discriminant;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::probe::Record;
use super::*;

/// A listening loop with a [`Probe`], which the test's own thread turns.
///
/// Dropping it checks that every connection's callbacks came in a lawful order.
pub struct Rig {
    pub lp: Loop,
    pub key: Key<Probe>,
    pub address: Address,
    /// How many callbacks the test means to panic. Any other is a failed assertion in a script.
    pub panics: u64,
}

impl Rig {
    pub fn new(builder: Builder) -> Self {
        Self::at(builder, ANY_PORT)
    }

    pub fn at(builder: Builder, endpoint: impl ToEndpoint) -> Self {
        let mut lp = builder.build().unwrap();
        let key = lp.add(Probe::default());
        let address = lp.listen(key, endpoint).unwrap();
        Self { lp, key, address, panics: 0 }
    }

    pub fn cx<T>(&mut self, run: impl FnOnce(&mut Cx) -> T) -> T {
        self.lp.with(self.key, |_, cx| run(cx))
    }

    fn edit(&mut self, change: impl FnOnce(&mut Probe)) {
        self.lp.with(self.key, |probe, _| change(probe));
    }

    pub fn on_data(&mut self, script: impl FnMut(&mut Cx, ConnId, &mut Input) + 'static) {
        self.edit(|probe| probe.on_data = Some(Box::new(script)));
    }

    /// Runs `script` in each callback of one kind.
    pub fn on(&mut self, call: Heard, mut script: impl FnMut(&mut Cx, ConnId) + 'static) {
        self.on_call(move |cx, conn, heard| _ = (heard == call).then(|| script(cx, conn)));
    }

    pub fn on_call(&mut self, script: impl FnMut(&mut Cx, ConnId, Heard) + 'static) {
        self.edit(|probe| probe.on_call = Some(Box::new(script)));
    }

    pub fn before_sleep(&mut self, script: impl FnMut(&mut Cx) -> io::Result<()> + 'static) {
        self.edit(|probe| probe.before_sleep = Some(Box::new(script)));
    }

    pub fn keep_open(&mut self) {
        self.edit(|probe| probe.keep_open = true);
    }

    pub fn probe(&self) -> &Probe {
        self.lp.handler(self.key)
    }

    #[track_caller]
    pub fn record(&self, conn: ConnId) -> &Record {
        &self.probe().records[&conn]
    }

    pub fn count(&self, conn: ConnId, call: Heard) -> usize {
        self.probe().records.get(&conn).map_or(0, |record| record.count(call))
    }

    #[track_caller]
    pub fn info(&mut self, conn: ConnId) -> ConnInfo {
        self.cx(|cx| cx.conn(conn).map(|mut view| view.info())).expect("the connection is gone")
    }

    /// Connects a client, and waits for its connection to open.
    pub fn accept(&mut self) -> (Stream, ConnId) {
        let (client, earlier) = (connect(&self.address), self.probe().opened.len());
        self.until(|rig| rig.probe().opened.len() > earlier);
        (client, self.probe().opened[earlier])
    }

    /// Takes one turn, without waiting.
    pub fn step(&mut self) {
        self.lp.turn(Some(Duration::ZERO)).unwrap();
    }

    /// Takes turns until `holds`. The loop sleeps as it likes, so a lost wake-up fails the test.
    #[track_caller]
    pub fn until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !holds(self) {
            self.edit(|probe| (probe.watched, probe.has_news) = (true, false));
            self.lp.turn(Some(PATIENCE)).unwrap();
            assert!(start.elapsed() < PATIENCE, "gave up waiting");
        }
        self.edit(|probe| probe.watched = false);
    }

    #[track_caller]
    pub fn await_call(&mut self, conn: ConnId, call: Heard) {
        self.until(|rig| rig.count(conn, call) > 0);
    }

    #[track_caller]
    pub fn await_read(&mut self, conn: ConnId, total: usize) {
        self.until(|rig| rig.info(conn).bytes_read >= total as u64);
    }

    /// Waits for the close callback, checks its reason, and returns the count of unsent bytes.
    #[track_caller]
    pub fn expect_ending(&mut self, conn: ConnId, reason: CloseReason) -> usize {
        self.await_call(conn, Heard::Close);
        let ending = self.record(conn).ending.as_ref().unwrap();
        assert!(ending.reason == discriminant(&reason), "not {reason:?} but: {}", ending.text);
        ending.unsent
    }

    #[track_caller]
    pub fn dial_error(&mut self, conn: ConnId) -> &Error {
        self.await_call(conn, Heard::DialFailed);
        self.record(conn).dial_error.as_ref().unwrap()
    }

    /// Runs the loop for `time`, and returns how many turns that took.
    pub fn spend(&mut self, time: Duration) -> u64 {
        let (end, before) = (Instant::now() + time, self.lp.stats().turns);
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.lp.turn(Some(left)).unwrap();
        }
        self.lp.stats().turns - before
    }

    /// Asserts that the loop goes to sleep and stays there, once the work in hand is done.
    #[track_caller]
    pub fn assert_sleeps(&mut self) {
        let quiet = (0..20).any(|_| {
            // One turn takes a wait's worth of time only if nothing ends the wait.
            self.spend(A_WHILE) == 1 && self.spend(A_WHILE) == 1
        });
        assert!(quiet, "the loop keeps waking up");
    }

    /// Runs the loop while `clients` runs on another thread.
    pub fn serve<T: Send>(&mut self, clients: impl FnOnce() -> T + Send) -> T {
        let (waker, done) = (self.cx(|cx| cx.waker()), AtomicBool::new(false));
        thread::scope(|scope| {
            let clients = scope.spawn(|| {
                let outcome = catch_unwind(AssertUnwindSafe(clients));
                done.store(true, SeqCst);
                waker.wake();
                outcome
            });
            let mut running = true;
            while running && !done.load(SeqCst) {
                running = self.lp.turn(None).unwrap();
            }
            clients.join().unwrap().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    /// Asserts that every connection closes, and gives back its buffers.
    #[track_caller]
    pub fn expect_empty(&mut self) {
        self.until(|rig| rig.lp.stats().connections == 0);
        assert_eq!(self.lp.stats().buffered, 0);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !thread::panicking() {
            assert_eq!(self.lp.stats().panics, self.panics, "panics in callbacks");
            for (conn, record) in &self.probe().records {
                assert!(record.is_well_formed(), "{conn} heard {:?}", record.calls);
            }
        }
    }
}
