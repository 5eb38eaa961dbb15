//! The log on a disk that is slow or fails. `cargo xtask disk` has the crashes.

use std::io::{self, ErrorKind};
use std::time::Duration;

use twinloop::log::{Log, LogOptions};
use twinloop::sim::{self, DiskFaults, Faults, Host, Sim};
use twinloop::{Builder, Channel, ConnId, Cx, Handler, Input, Key, Reply};

use crate::SECOND;

const SYNC: Duration = Duration::from_millis(20);

/// Stores each line and answers `+`. An empty line is answered `.` with no wait.
struct Store {
    log: Log,
    replayed: usize,
    most_unsynced: u64,
}

impl Handler for Store {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while cx.ready(conn)
            && let Some(line) = input.take_until(b'\n')
        {
            if line == b"\n" {
                cx.write(conn, ".");
                continue;
            }
            let position = self.log.append(cx, line).unwrap();
            self.most_unsynced = self.most_unsynced.max(self.log.stats().unsynced);
            self.log.hold_until(cx, conn, position);
            cx.write(conn, "+");
        }
    }
}

fn start(sim: &Sim, options: LogOptions) -> Host<Key<Store>> {
    sim.disk("db").set_faults(DiskFaults::none().sync_time(SYNC..=SYNC));
    sim.server("db:1", move |cx| {
        let mut replayed = 0;
        let log = Log::open(cx, "log", options.clone(), |_, _| {
            replayed += 1;
            Ok(())
        })
        .unwrap();
        Store { log, replayed, most_unsynced: 0 }
    })
}

#[test]
fn slow_syncs_are_shared_and_delay_only_the_replies_that_are_held() {
    let sim = Sim::new(0);
    sim.set_faults(Faults::none());
    let server = start(&sim, LogOptions::new());
    let (writers, reader) =
        (Vec::from_iter((0..40).map(|_| sim.connect("db:1"))), sim.connect("db:1"));
    let began = sim.elapsed();
    for writer in &writers {
        writer.send("\nnote\n\n");
        writer.expect(".");
    }
    reader.send("\n");
    reader.expect(".");
    assert!(sim.elapsed() - began < SYNC / 4, "a reply that needs no sync has waited for one");
    for writer in &writers {
        writer.expect("+.");
        assert!(sim.elapsed() - began > SYNC);
    }
    assert_eq!(server.peek(|store| store.log.stats().syncs), 2);
}

#[test]
fn a_disk_that_falls_behind_pushes_back_on_the_writer() {
    sim::check(5, |sim| {
        let server = start(sim, LogOptions::new().high_watermark(50_000));
        let (client, line) = (sim.connect("db:1"), "x".repeat(999) + "\n");
        client.send(line.repeat(1000));
        client.expect("+".repeat(1000));
        assert!(server.peek(|store| store.most_unsynced) < 60_000);
    });
}

#[test]
fn an_append_past_the_limit_is_refused_until_the_disk_has_caught_up() {
    let sim = Sim::new(0);
    let server = start(&sim, LogOptions::new().max_unsynced(1000));
    let append = || server.with(|store, cx| store.log.append(cx, [0; 5000]).map_err(|e| e.kind()));
    append().unwrap();
    assert_eq!(append(), Err(ErrorKind::WouldBlock));
    sim.run();
    append().unwrap();
    server.shutdown().unwrap();
    server.restart();
    assert_eq!(server.peek(|store| store.replayed), 2);
}

#[test]
fn a_failed_sync_or_a_full_disk_stops_the_loop_and_no_held_reply_leaves() {
    for faults in [DiskFaults::none().failed_syncs(1.0), DiskFaults::none().capacity(0)] {
        sim::check(10, |sim| {
            let (server, client) = (start(sim, LogOptions::new()), sim.connect("db:1"));
            server.disk().set_faults(faults.clone());
            client.send("note\n");
            let error = server.join().unwrap_err().to_string();
            assert!(error.contains("the log has failed") && error.contains("01.seg"), "{error}");
            assert!(server.with(|store, cx| store.log.append(cx, "more").is_err()));
            assert_eq!(server.stats().bytes_written, 0);
            client.expect_reset();
        });
    }
}

#[test]
fn a_disk_with_no_room_for_zeros_ahead_still_takes_records() {
    let sim = Sim::new(0);
    let (server, client) = (start(&sim, LogOptions::new()), sim.connect("db:1"));
    server.disk().set_faults(DiskFaults::none().capacity(100_000));
    for _ in 0..15 {
        client.send("note\n");
        client.expect("+");
        sim.run_for(SECOND);
    }
}

#[test]
fn a_log_opens_in_the_background_unless_it_is_open_already() {
    let sim = Sim::new(0);
    let (server, client) = (start(&sim, LogOptions::new()), sim.connect("db:1"));
    server.with(|_, cx| {
        let refused = |_: &mut Store, _: &mut Cx, log: io::Result<Log>| {
            assert_eq!(log.unwrap_err().kind(), ErrorKind::ResourceBusy);
        };
        let switch = |store: &mut Store, _: &mut Cx, log: io::Result<Log>| store.log = log.unwrap();
        Log::open_in_background(cx, "log", LogOptions::new(), |_, _| Ok(()), refused);
        Log::open_in_background(cx, "other", LogOptions::new(), |_, _| Ok(()), switch);
    });
    sim.run();
    client.send("note\n");
    client.expect("+");
    let stored = server.disk().read_durable("other/000000000001.seg").unwrap();
    assert!(stored.windows(5).any(|bytes| bytes == b"note\n"));
}

/// Has the second loop's log store each line, whichever loop its client is on.
struct Shard {
    log: Option<Log>,
    replayed: usize,
    requests: Channel<(Vec<u8>, Reply)>,
}

impl Shard {
    fn open(cx: &mut Cx) -> io::Result<Self> {
        let mut replayed = 0;
        let count = |_, _: &[u8]| {
            replayed += 1;
            Ok(())
        };
        let log = (cx.loop_index() == 1).then(|| Log::open(cx, "log", LogOptions::new(), count));
        let store = |shard: &mut Self, cx: &mut Cx, (line, reply): (Vec<u8>, Reply)| {
            let log = shard.log.as_ref().unwrap();
            let position = log.append(cx, &line).unwrap();
            log.complete_when_durable(cx, position, reply, line);
        };
        Ok(Self { log: log.transpose()?, replayed, requests: cx.channel(store) })
    }
}

impl Handler for Shard {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while let Some(line) = input.take_until(b'\n') {
            self.requests.ask(cx, conn, 1, |reply| (line.to_vec(), reply));
        }
    }
}

#[test]
fn a_reply_to_another_loop_is_completed_only_once_its_record_is_durable() {
    sim::check(30, |sim| {
        let settings = |builder: Builder| builder.threads(2).listen("0.0.0.0:1");
        let host = sim.host_with("db", settings, |lp| Ok(lp.try_add_with(Shard::open)?));
        let client = sim.connect("db:1");
        client.send("one\ntwo\n");
        client.expect("one\ntwo\n");
        host.restart();
        assert_eq!(host.on_loop(1).peek(|shard| shard.replayed), 2);

        let client = sim.connect("db:1");
        host.disk().set_faults(DiskFaults::none().failed_syncs(1.0));
        client.send("three\n");
        assert!(host.join().unwrap_err().to_string().contains("the log has failed"));
        assert_eq!(host.stats().bytes_written, 0);
        client.expect_reset();
    });
}
