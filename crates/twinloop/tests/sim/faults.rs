use std::io::{ErrorKind, Read};

use twinloop::sim::{self, Faults, Sim};
use twinloop_testkit::Pattern;

use crate::{SECOND, echo};

fn sim_with(faults: Faults) -> Sim {
    let sim = Sim::new(1);
    sim.set_faults(faults);
    sim
}

#[test]
fn lossless_faults_lose_no_byte_and_leak_nothing() {
    sim::check(50, |sim| {
        let server = sim.server("echo:7", echo);
        let (client, bytes) = (sim.connect("echo:7"), Pattern::new(sim.seed()).next_bytes(100_000));
        client.send(&bytes);
        client.half_close();
        assert!(client.receive_to_end() == bytes);
        sim.run();
        server.peek(|echo| assert_eq!(echo.endings, ["closed by the peer"]));
        assert_eq!(sim.descriptors(), 1, "only the listener is left");
    });
}

#[test]
fn reads_are_split_and_merged() {
    let mut sizes = Vec::new();
    sim::check(30, |sim| {
        let server = sim.server("echo:7", echo);
        let client = sim.connect("echo:7");
        for _ in 0..10 {
            client.send("0123456789");
            sim.run_for(SECOND / 100_000);
        }
        client.receive(100);
        server.peek(|echo| sizes.extend(&echo.reads));
    });
    assert!(sizes.iter().any(|size: &usize| *size < 10) && sizes.iter().any(|size| *size > 10));
}

#[test]
fn with_no_faults_a_message_comes_whole_after_the_latency() {
    let sim = sim_with(Faults::none().latency(SECOND..=SECOND));
    let server = sim.server("echo:7", echo);
    let client = sim.connect("echo:7");
    let start = sim.elapsed();
    client.send([7; 5000]);
    client.receive(5000);
    assert_eq!((sim.elapsed() - start).as_millis(), 2000);
    server.peek(|echo| assert_eq!(echo.reads, [5000]));
    assert_eq!(server.stats().sends, 1);
}

#[test]
fn short_writes_take_several_sends() {
    let sim = sim_with(Faults::none().short_writes(1.0));
    let server = sim.server("echo:7", echo);
    let client = sim.connect("echo:7");
    client.send([7; 5000]);
    client.expect([7; 5000]);
    assert!(server.stats().sends > server.stats().reads);
}

#[test]
fn a_client_that_does_not_read_fills_the_window_and_stalls() {
    let sim = sim_with(Faults::none().window(1000..=1000));
    let server = sim.server("echo:7", echo);
    let client = sim.connect("echo:7");
    client.pause();
    client.send(vec![0; 1 << 20]);
    sim.run_for(59 * SECOND);
    assert_eq!((server.stats().bytes_written, server.stats().closed), (2000, 0));
    sim.run_for(20 * SECOND);
    server.peek(|echo| assert!(echo.endings[0].starts_with("the peer stopped reading")));
    client.expect_reset();
}

#[test]
fn dials_are_refused_unanswered_or_unresolved() {
    let sim = Sim::new(1);
    sim.server("echo:7", echo);
    let failure = |to: &str| sim.try_connect(to).unwrap_err().kind();
    assert_eq!(failure("echo:8"), ErrorKind::ConnectionRefused);
    assert_eq!(failure("localhost:7"), ErrorKind::ConnectionRefused);
    assert_eq!(failure("10.9.9.9:7"), ErrorKind::TimedOut);
    assert_eq!(failure("nowhere:7"), ErrorKind::NotFound);
    sim.set_faults(Faults::none().refusals(1.0));
    assert_eq!(failure("echo:7"), ErrorKind::ConnectionRefused);
}

#[test]
fn a_reset_reaches_both_ends() {
    let sim = sim_with(Faults::none().resets(1.0));
    let server = sim.server("echo:7", echo);
    let client = sim.connect("echo:7");
    client.send("x");
    client.expect_reset();
    sim.run();
    server.peek(|echo| assert!(echo.endings[0].contains("reset"), "{:?}", echo.endings));
}

#[test]
fn accepting_resumes_after_errors() {
    let sim = sim_with(Faults::none().accept_errors(1.0));
    let server = sim.server("echo:7", echo);
    let client = sim.connect("echo:7");
    client.send("x");
    sim.run_for(SECOND);
    let stats = server.stats();
    assert!(stats.accepted == 0 && stats.accept_errors > 1 && stats.turns < 100, "{stats:?}");
    sim.set_faults(Faults::none());
    client.expect("x");
}

#[test]
fn a_partition_holds_bytes_until_it_heals() {
    sim::check(20, |sim| {
        let server = sim.server("echo:7", echo);
        let client = sim.connect("echo:7");
        sim.partition("client", "echo");
        client.send("late");
        sim.run_for(30 * SECOND);
        assert_eq!(server.stats().bytes_read, 0);
        sim.heal("echo", "client");
        client.expect("late");
    });
}

#[test]
fn keepalive_ends_a_connection_across_a_lasting_partition() {
    let sim = Sim::new(1);
    let server = sim.server("echo:7", echo);
    let client = sim.connect("echo:7");
    sim.partition("client", "echo");
    assert_eq!((&client).read(&mut [0]).unwrap_err().kind(), ErrorKind::TimedOut);
    sim.run();
    assert_eq!(server.stats().connections, 0);
}

#[test]
fn partitions_from_the_seed_heal_by_themselves() {
    let sim = sim_with(Faults::none().partitions(1.0, 10 * SECOND));
    sim.server("echo:7", echo);
    let client = sim.connect("echo:7");
    for _ in 0..10 {
        client.send("x");
        client.expect("x");
    }
    assert!(sim.elapsed() > 10 * SECOND);
}
