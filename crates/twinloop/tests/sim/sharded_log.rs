//! A log for each loop, and the mistakes that must not lose what was acknowledged.

use std::io;

use twinloop::log::{Log, LogOptions};
use twinloop::sim::{self, DiskFaults, Host, Sim};
use twinloop::{Builder, Channel, ConnId, Cx, Handler, Input, Key, Reply};

use crate::SECOND;

/// Has the last loop store each line, which then holds the client and completes its reply.
struct Shard {
    log: Log,
    replayed: usize,
    requests: Channel<Reply>,
}

impl Shard {
    fn open(cx: &mut Cx) -> io::Result<Self> {
        let mut replayed = 0;
        let log = Log::open_shard(cx, "data", LogOptions::new(), |_, _| {
            replayed += 1;
            Ok(())
        })?;
        Ok(Self { log, replayed, requests: cx.channel(Self::store) })
    }

    fn store(&mut self, cx: &mut Cx, reply: Reply) {
        let position = self.log.append(cx, "record").unwrap();
        self.log.hold_until(cx, reply.conn(), position);
        reply.complete(cx, "+");
    }
}

impl Handler for Shard {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while let Some(line) = input.take_until(b'\n') {
            self.requests.ask(cx, conn, cx.loop_count() - 1, |reply| reply);
            if line == b"last\n" {
                cx.close(conn);
            }
        }
    }
}

fn start(sim: &Sim, loops: usize) -> Host<Key<Shard>> {
    let settings = move |builder: Builder| builder.threads(loops).listen("0.0.0.0:1");
    sim.host_with("db", settings, |lp| Ok(lp.try_add_with(Shard::open)?))
}

#[test]
fn a_hold_covers_a_reply_that_was_reserved_before_it() {
    for request in ["line\n", "last\n"] {
        sim::check(20, |sim| {
            let host = start(sim, 1);
            host.disk().set_faults(DiskFaults::none().sync_time(SECOND..=SECOND));
            let client = sim.connect("db:1");
            client.send(request);
            client.expect("+");
            host.crash();
            host.restart();
            assert_eq!(host.peek(|shard| shard.replayed), 1);
        });
    }
}

#[test]
fn a_hold_on_a_connection_of_another_loop_fails_and_acknowledges_nothing() {
    sim::check(5, |sim| {
        let host = start(sim, 2);
        let client = sim.connect("db:1");
        client.send("line\n");
        assert!(host.join().unwrap_err().to_string().contains("complete_when_durable"));
        client.expect_reset();
    });
}

#[test]
fn the_logs_of_another_number_of_loops_are_refused() {
    sim::check(1, |sim| {
        let open = |name: &'static str, cx: &mut Cx| {
            Log::open_shard(cx, name, LogOptions::new(), |_, _| Ok(())).unwrap_err().to_string()
        };
        let host = start(sim, 1);
        host.with(move |_, cx| {
            for folder in ["old/shard-0-of-3", "single"] {
                Log::open(cx, folder, LogOptions::new(), |_, _| Ok(())).unwrap();
            }
            assert!(open("old", cx).ends_with("this group has 1: start it with 3 threads"));
            assert!(open("single", cx).contains("holds a single log"));
            assert!(open("data", cx).contains("data/shard-0-of-1 is in use"));
            let error = Log::open(cx, "data", LogOptions::new(), |_, _| Ok(())).unwrap_err();
            assert!(error.to_string().contains("`Log::open_shard`"), "{error}");
        });
    });
}
