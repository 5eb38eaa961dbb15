//! Loops that borrow on command, and the listener that they dial.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use twinloop::pool::*;
use twinloop::*;
use twinloop_testkit::{PATIENCE, Stream, eventually};

pub const BRIEF: Duration = Duration::from_millis(20);

/// Options under which nothing happens by itself.
pub fn patient(max: usize) -> PoolOptions {
    let never = Duration::MAX;
    PoolOptions::new().max(max).wait_timeout(never).exchange_timeout(never).heartbeat(never)
}

/// Sends the name of each exchange that is listed, and expects `ok`.
pub struct Lines(&'static [Exchange]);

impl Protocol for Lines {
    /// How many exchanges have begun.
    type State = u32;

    fn start(&mut self, cx: &mut Cx, conn: ConnId, count: &mut u32, exchange: Exchange) -> Step {
        *count += 1;
        if !self.0.contains(&exchange) {
            return Step::Done;
        }
        cx.write(conn, format!("{exchange:?}\n"));
        Step::Wait
    }

    fn on_data(
        &mut self,
        _: &mut Cx,
        _: ConnId,
        _: &mut u32,
        input: &mut Input,
    ) -> Result<Step, BoxError> {
        match input.take_until(b'\n') {
            None => Ok(Step::Wait),
            Some(b"ok\n") => Ok(Step::Done),
            Some(b"panic\n") => panic!("as asked"),
            Some(other) => Err(format!("it said {}", other.trim_ascii().escape_ascii()).into()),
        }
    }

    /// A borrower asks for no reset by setting the count to zero.
    fn needs_reset(count: &u32) -> bool {
        *count > 0
    }

    fn goodbye(&mut self, cx: &mut Cx, conn: ConnId) {
        cx.write(conn, "bye\n");
    }
}

type OnInput = Box<dyn FnOnce(&mut Borrower, &mut Cx, ConnId, &mut Input)>;

/// Consumes no input, and keeps its leases until told otherwise.
pub struct Borrower {
    pool: Pool<Lines>,
    leases: ConnMap<Lease<Lines>>,
    checkouts: Vec<Checkout<Lines>>,
    pub guards: Vec<Guard>,
    pub unconsumed: usize,
    /// What it does with the next input.
    pub on_input: Option<OnInput>,
}

impl Borrower {
    pub fn ask(&mut self, cx: &mut Cx) -> Answer {
        let (sender, answer) = mpsc::channel();
        self.checkouts.push(self.pool.checkout(cx, move |this: &mut Self, cx, lease| {
            let _ = sender.send(lease.map(|lease| this.keep(cx, lease)));
        }));
        Answer(answer)
    }

    pub fn try_ask(&mut self, cx: &mut Cx) -> Option<ConnId> {
        self.pool.try_checkout::<Self>(cx).map(|lease| self.keep(cx, lease))
    }

    fn keep(&mut self, cx: &mut Cx, lease: Lease<Lines>) -> ConnId {
        let conn = lease.conn();
        SOCKETS.lock().unwrap().insert(conn, cx.conn(conn).unwrap().local_addr().unwrap());
        self.leases.insert(conn, lease);
        conn
    }

    pub fn release_clean(&mut self, cx: &mut Cx, conn: ConnId) {
        *self.leases[conn].state_mut() = 0;
        self.release(cx, conn);
    }

    pub fn cancel_last(&mut self) {
        self.checkouts.pop();
    }

    pub fn release(&mut self, cx: &mut Cx, conn: ConnId) {
        self.leases.remove(conn).unwrap().release(cx);
    }

    pub fn abandon(&mut self, conn: ConnId) {
        drop(self.leases.remove(conn).unwrap());
    }

    pub fn exchanges(&self, conn: ConnId) -> u32 {
        *self.leases[conn].state()
    }

    /// Keeps one checkout waiting and releases each lease at once, for ever.
    pub fn churn(&mut self, cx: &mut Cx) {
        let again = |this: &mut Self, cx: &mut Cx, lease: Result<Lease<Lines>, _>| {
            this.churn(cx);
            lease.unwrap().release(cx);
        };
        self.pool.checkout(cx, again).detach();
    }
}

impl Handler for Borrower {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        self.unconsumed = input.len();
        if let Some(act) = self.on_input.take() {
            act(self, cx, conn, input);
        }
    }

    fn on_close(&mut self, _: &mut Cx, conn: ConnId, _: &Ending) {
        self.leases.remove(conn);
    }

    fn on_shutdown(&mut self, _: &mut Cx) {}
}

/// The local address of each lease's connection, which unlike its id outlasts the lease.
static SOCKETS: Mutex<BTreeMap<ConnId, Address>> = Mutex::new(BTreeMap::new());

pub fn same_socket(a: ConnId, b: ConnId) -> bool {
    let sockets = SOCKETS.lock().unwrap();
    sockets[&a] == sockets[&b]
}

pub struct Answer(mpsc::Receiver<Result<ConnId, PoolError>>);

impl Answer {
    #[track_caller]
    pub fn lease(self) -> ConnId {
        self.0.recv_timeout(PATIENCE).unwrap().unwrap()
    }

    /// Asserts that the lease is of the connection that had the id `earlier`.
    #[track_caller]
    pub fn lease_of(self, earlier: ConnId) -> ConnId {
        let conn = self.lease();
        assert!(same_socket(conn, earlier), "another connection was lent");
        conn
    }

    #[track_caller]
    pub fn lease_other_than(self, earlier: ConnId) {
        assert!(!same_socket(self.lease(), earlier), "the same connection was lent");
    }

    #[track_caller]
    pub fn error(self) -> PoolError {
        self.0.recv_timeout(PATIENCE).unwrap().unwrap_err()
    }

    #[track_caller]
    pub fn expect_none_ever(self) {
        assert_eq!(self.0.recv_timeout(PATIENCE).err(), Some(mpsc::RecvTimeoutError::Disconnected));
    }
}

pub struct Rig {
    group: Group,
    pub backend: Backend,
    pub address: SocketAddr,
    server: Socket,
    borrowers: Vec<LoopHandle<Borrower>>,
}

impl Rig {
    /// One loop, and a back end that listens and needs no exchanges.
    pub fn new(engine: EngineKind, options: PoolOptions) -> Self {
        Self::start(engine, options, 1, &[])
    }

    pub fn start(
        engine: EngineKind,
        options: PoolOptions,
        loops: usize,
        exchanges: &'static [Exchange],
    ) -> Self {
        let server = bound();
        server.listen(128).unwrap();
        Self::around(server, engine, options, loops, exchanges)
    }

    pub fn refusing(engine: EngineKind, options: PoolOptions) -> Self {
        Self::around(bound(), engine, options, 1, &[])
    }

    fn around(
        server: Socket,
        engine: EngineKind,
        options: PoolOptions,
        loops: usize,
        exchanges: &'static [Exchange],
    ) -> Self {
        let address = server.local_addr().unwrap().as_socket().unwrap();
        let backend = Backend::new(address, options).unwrap();
        let handles = Arc::new(Mutex::new(vec![None; loops]));
        let (shared, found) = (backend.clone(), handles.clone());
        let builder = Builder::new().engine(engine).threads(loops).drain_timeout(10 * PATIENCE);
        let group = builder.spawn_with(move |lp| {
            let (pool, (leases, checkouts, guards)) =
                (shared.pool(lp, Lines(exchanges)), Default::default());
            let key =
                lp.add(Borrower { pool, leases, checkouts, guards, unconsumed: 0, on_input: None });
            found.lock().unwrap()[lp.index()] = Some(lp.handle(key));
            Ok(())
        });
        let borrowers = handles.lock().unwrap().drain(..).flatten().collect();
        Self { group: group.unwrap(), backend, address, server, borrowers }
    }

    pub fn listen(&self) {
        self.server.listen(128).unwrap();
    }

    #[track_caller]
    pub fn accept(&self) -> Stream {
        Stream::new(self.server.accept().unwrap().0)
    }

    /// Leaves the back end to a loop that ignores its input and closes when its clients do.
    pub fn serve_quietly(&self) -> Group {
        struct Quiet;

        impl Handler for Quiet {
            fn on_data(&mut self, _: &mut Cx, _: ConnId, input: &mut Input) {
                input.consume_all();
            }
        }

        let server = self.server.try_clone().unwrap();
        let serve = move |lp: &mut Loop| {
            let key = lp.add(Quiet);
            lp.with(key, |_, cx| cx.listen_on(&server, ListenOptions::new()))?;
            Ok(())
        };
        Builder::new().spawn_with(serve).unwrap()
    }

    pub fn on<T: Send + 'static>(
        &self,
        index: usize,
        run: impl FnOnce(&mut Borrower, &mut Cx) -> T + Send + 'static,
    ) -> T {
        self.borrowers[index].call(run).wait().unwrap()
    }

    pub fn ask(&self) -> Answer {
        self.on(0, Borrower::ask)
    }

    pub fn release(&self, conn: ConnId) {
        self.on(0, move |borrower, cx| borrower.release(cx, conn));
    }

    /// A lease on a new connection of the first loop, and the back end's side of it.
    #[track_caller]
    pub fn fresh(&self) -> (ConnId, Stream) {
        let (conn, server) = (self.ask().lease(), self.accept());
        self.on(0, move |_, cx| cx.write(conn, "hi\n"));
        server.expect("hi\n");
        (conn, server)
    }

    /// Waits until the first loop has this many connections open, idle and leased, and checkouts
    /// waiting.
    #[track_caller]
    pub fn settles_at(&self, counts: [usize; 4]) {
        eventually(&format!("the pool is at {counts:?}"), || {
            let stats = self.backend.stats()[0];
            [stats.open, stats.idle, stats.leased, stats.waiting] == counts
        });
    }

    pub fn stop(&self) {
        self.group.control().stop();
    }

    /// Waits for the loops to end by themselves.
    pub fn expect_end(self) {
        eventually("the loops end", || self.backend.stats().is_empty());
        self.group.join().unwrap();
    }
}

fn bound() -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Plays the back end's part in an exchange.
#[track_caller]
pub fn confirm(server: &Stream, exchange: Exchange) {
    server.expect(format!("{exchange:?}\n"));
    server.send("ok\n");
}
