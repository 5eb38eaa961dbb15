//! Microbenchmarks of timers, the mailbox and the output queue, through the public API.

use std::io;
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use divan::counter::ItemsCount;
use divan::{AllocProfiler, Bencher};
use twinloop::{Builder, Bytes, ConnId, Cx, EngineKind, Handler, Input, Key, Loop};

#[global_allocator]
static ALLOCATOR: AllocProfiler = AllocProfiler::system();

const ENGINES: [EngineKind; 2] = [EngineKind::Nio, EngineKind::Aio];
/// Operations in one iteration. It fits the mailbox, and keeps output under the high watermark.
const BATCH: usize = 1000;

/// Counts what it is told to.
#[derive(Default)]
struct Counter(usize);

impl Counter {
    fn count(&mut self, _: &mut Cx) {
        self.0 += 1;
    }
}

impl Handler for Counter {
    fn on_data(&mut self, _: &mut Cx, _: ConnId, input: &mut Input) {
        input.consume_all();
    }
}

fn new_loop(engine: impl Into<Option<EngineKind>>) -> (Loop, Key<Counter>) {
    let mut lp = Builder::new().engine(engine).build().expect("the engine is available");
    let key = lp.add(Counter::default());
    (lp, key)
}

fn turn(lp: &mut Loop) {
    lp.turn(Some(Duration::ZERO)).expect("the loop turns");
}

fn run_batch(lp: &mut Loop, key: Key<Counter>) {
    while lp.handler(key).0 < BATCH {
        turn(lp);
    }
    lp.with(key, |counter, _| counter.0 = 0);
}

mod timers {
    use super::*;

    #[divan::bench(args = [0, 1_000, 1_000_000])]
    fn set_and_cancel_among(bencher: Bencher, pending: usize) {
        let (mut lp, key) = new_loop(None);
        let mut rng = fastrand::Rng::with_seed(0);
        let mut set =
            |cx: &mut Cx| cx.after(Duration::from_millis(rng.u64(..60_000)), Counter::count);
        lp.with(key, |_, cx| {
            let _pending: Vec<_> = (0..pending).map(|_| set(cx)).collect();
            bencher.counter(ItemsCount::new(1_u8)).bench_local(|| drop(set(cx)));
        });
    }

    #[divan::bench(items_count = BATCH)]
    fn set_and_fire(bencher: Bencher) {
        let (mut lp, key) = new_loop(None);
        bencher.bench_local(|| {
            lp.with(key, |_, cx| {
                (0..BATCH).for_each(|_| cx.after(Duration::ZERO, Counter::count).detach());
            });
            run_batch(&mut lp, key);
        });
    }
}

mod mailbox {
    use super::*;

    #[divan::bench(args = ENGINES, items_count = BATCH)]
    fn post_and_run(bencher: Bencher, engine: EngineKind) {
        let (mut lp, key) = new_loop(engine);
        let handle = lp.handle(key);
        bencher.bench_local(|| {
            (0..BATCH).for_each(|_| assert!(handle.post(Counter::count).is_ok()));
            run_batch(&mut lp, key);
        });
    }

    /// A round trip to a loop that sleeps on another thread.
    #[divan::bench(args = ENGINES, sample_count = 2000)]
    fn call_across_threads(bencher: Bencher, engine: EngineKind) {
        let (sender, receiver) = std::sync::mpsc::channel();
        let server = thread::spawn(move || {
            let (mut lp, key) = new_loop(engine);
            sender.send(lp.handle(key)).expect("the caller waits");
            lp.run()
        });
        let handle = receiver.recv().expect("the loop starts");
        bencher.bench_local(|| handle.call(Counter::count).wait().expect("the loop answers"));
        drop(handle);
        server.join().expect("the loop does not panic").expect("the loop ends cleanly");
    }
}

#[divan::bench_group(items_count = BATCH, sample_count = 2000, sample_size = 1)]
mod output_queue {
    use std::cell::RefCell;

    use super::*;

    const SIZES: [usize; 3] = [16, 64, 200];

    /// Times the queueing of a batch. Sending it is left out.
    fn queue(bencher: Bencher, write: impl Fn(&mut Cx, ConnId) -> bool) {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let socket = listener.local_addr().and_then(std::net::TcpStream::connect);
        let (mut sink, _) = listener.accept().expect("the connection is accepted");
        thread::spawn(move || io::copy(&mut sink, &mut io::sink()));
        let (mut lp, key) = new_loop(None);
        let conn = lp.with(key, |_, cx| cx.adopt(socket?)).expect("a connected socket");
        let lp = RefCell::new(lp);
        let flush = || {
            let lp = &mut *lp.borrow_mut();
            while lp.with(key, |_, cx| cx.conn(conn).expect("still open").queued()) > 0 {
                turn(lp);
            }
        };
        bencher.with_inputs(flush).bench_local_values(|()| {
            lp.borrow_mut().with(key, |_, cx| assert!((0..BATCH).all(|_| write(cx, conn))));
        });
    }

    #[divan::bench(args = SIZES)]
    fn write(bencher: Bencher, size: usize) {
        let message = vec![b'x'; size];
        queue(bencher, |cx, conn| cx.write(conn, &message));
    }

    #[divan::bench(args = SIZES)]
    fn write_shared(bencher: Bencher, size: usize) {
        let message = Bytes::from(vec![b'x'; size]);
        queue(bencher, |cx, conn| cx.write_shared(conn, &message));
    }

    #[divan::bench(args = SIZES)]
    fn write_with(bencher: Bencher, size: usize) {
        let message = vec![b'x'; size];
        queue(bencher, |cx, conn| cx.write_with(conn, |out| _ = out.put(&message)));
    }
}

fn main() {
    divan::main();
}
