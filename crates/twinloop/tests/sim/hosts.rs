use std::cell::Cell;
use std::io::{self, ErrorKind, Read};
use std::rc::Rc;

use twinloop::sim::{self, Sim};
use twinloop::{ConnId, Cx, Error, Handler, Input};

use crate::{Echo, SECOND, echo};

#[test]
fn a_crashed_host_is_silent_until_its_restart_resets_old_connections() {
    sim::check(20, |sim| {
        let server = sim.server("echo:7", echo);
        let near = sim.host("near", echo);
        near.with(|_, cx| cx.dial("echo:7"));
        let client = sim.connect("echo:7");
        sim.run();
        server.crash();
        client.send("lost");
        sim.run_for(30 * SECOND);
        assert_eq!(near.stats().connections, 1);
        assert_eq!(sim.try_connect("echo:7").unwrap_err().kind(), ErrorKind::TimedOut);

        server.restart();
        client.expect_reset();
        let client = sim.connect("echo:7");
        client.send("new");
        client.expect("new");
        sim.run();
        assert_eq!(near.stats().connections, 0, "keepalive finds the idle one");
    });
}

/// Counts bytes, and acknowledges each. It syncs its count before the replies leave.
struct Counter {
    count: u8,
    disk: Rc<Cell<u8>>,
}

impl Handler for Counter {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        self.count += input.consume_all().len() as u8;
        cx.write(conn, [self.count]);
    }

    fn before_sleep(&mut self, _: &mut Cx) -> io::Result<()> {
        self.disk.set(self.count);
        Ok(())
    }
}

#[test]
fn what_was_acknowledged_survives_crashes_from_the_seed() {
    let boots = Rc::new(Cell::new(0));
    sim::check(20, |sim| {
        let (disk, boots) = (Rc::new(Cell::new(0)), boots.clone());
        let shared = disk.clone();
        let server = sim.server("db:1", move |_| {
            boots.set(boots.get() + 1);
            Counter { count: shared.get(), disk: shared.clone() }
        });
        server.crash_at_random(0.05);
        for _ in 0..20 {
            let (Ok(client), mut count) = (sim.try_connect("db:1"), [0]) else { continue };
            client.send("+");
            if (&client).read_exact(&mut count).is_ok() {
                assert!(disk.get() >= count[0]);
            }
        }
    });
    assert!(boots.get() > 60, "only {} boots", boots.get());
}

#[test]
fn a_shutdown_drains_and_frees_the_port() {
    sim::check(20, |sim| {
        let server = sim.server("echo:7", echo);
        let client = sim.connect("echo:7");
        client.send("x");
        client.expect("x");
        server.shutdown().unwrap();
        assert_eq!(client.receive_to_end(), b"");
        assert_eq!(sim.try_connect("echo:7").unwrap_err().kind(), ErrorKind::ConnectionRefused);
    });
}

struct FullDisk(bool);

impl Handler for FullDisk {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        self.0 = cx.write(conn, input.consume_all());
    }

    fn before_sleep(&mut self, _: &mut Cx) -> io::Result<()> {
        if self.0 { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

#[test]
fn join_returns_the_loops_error() {
    let sim = Sim::new(1);
    let server = sim.server("db:1", |_| FullDisk(false));
    let client = sim.connect("db:1");
    client.send("x");
    assert!(matches!(server.join(), Err(Error::Barrier(_))));
    assert_eq!((&client).read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn loopback_and_unix_listeners_belong_to_their_host() {
    let sim = Sim::new(1);
    let host = sim.host("a", |cx| {
        for address in ["127.0.0.1:7", "unix:/run/a.sock"] {
            cx.listen(address).unwrap();
            assert_eq!(cx.listen(address).unwrap_err().kind(), ErrorKind::AddrInUse);
            cx.dial(address);
        }
        assert_eq!(cx.listen("10.9.9.9:7").unwrap_err().kind(), ErrorKind::AddrNotAvailable);
        Echo::default()
    });
    assert!(sim.try_connect("a:7").is_err() && sim.try_connect("unix:/run/a.sock").is_err());
    sim.run();
    assert_eq!((host.stats().accepted, host.stats().dialled), (2, 2));
}
