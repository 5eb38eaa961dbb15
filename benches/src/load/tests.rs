//! The generator against small servers, honest and faulty.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::thread;
use std::time::Duration;

use super::*;
use crate::probe::Unobserved;

const TIMING: Timing = Timing {
    warm_up: Duration::from_millis(20),
    window: Duration::from_millis(300),
    patience: Duration::from_secs(1),
};
const ECHO: Load = Load { traffic: Traffic::Echo, connections: 1, size: 64, depth: 1 };

/// Edits the reply to a connection's nth read. Returning false closes after sending it.
type Fault = fn(nth: usize, reply: &mut Vec<u8>) -> bool;

/// Runs `load` against an echo server whose first connection suffers from `fault`.
fn run(load: Load, fault: Fault) -> Result<Tally> {
    let listener = TcpListener::bind(Loopback::ANY_PORT.addr())?;
    let server = listener.local_addr()?.to_string().parse()?;
    thread::spawn(move || {
        for (index, stream) in listener.incoming().enumerate() {
            let mut stream = stream.unwrap();
            stream.set_nodelay(true).unwrap();
            thread::spawn(move || {
                let mut buffer = [0; 16 * 1024];
                for nth in 0.. {
                    let Ok(len @ 1..) = stream.read(&mut buffer) else { break };
                    let mut reply = buffer[..len].to_vec();
                    let stay = index > 0 || fault(nth, &mut reply);
                    if stream.write_all(&reply).is_err() || !stay {
                        break;
                    }
                }
            });
        }
    });
    let mut generator = load.open(Target { server, upstream: None, tls: None })?;
    let tally = generator.run(TIMING, &mut Unobserved)?;
    // Connections outlast a slice, so each stream must go on from where it stopped.
    generator.run(Timing { window: Duration::ZERO, ..TIMING }, &mut Unobserved)?;
    Ok(tally)
}

#[track_caller]
fn assert_caught(load: Load, fault: Fault, message: &str) {
    let error = format!("{:#}", run(load, fault).err().expect("the fault went unnoticed"));
    assert!(error.contains(message), "{error}");
}

#[test]
fn an_honest_echo_passes() {
    for load in [
        Load { connections: 3, depth: 16, ..ECHO },
        Load { size: 1_000_003, ..ECHO },
        Load { traffic: Traffic::Trickle, size: 1_000_003, ..ECHO },
        Load { traffic: Traffic::Sparse { idle: 3 }, connections: 2, ..ECHO },
        Load { traffic: Traffic::Connect, connections: 2, ..ECHO },
        Load { traffic: Traffic::Paced { bursts_per_second: 1000 }, connections: 3, ..ECHO },
    ] {
        run(load, |_, _| true).unwrap_or_else(|error| panic!("{load:?}: {error:#}"));
    }
}

#[test]
fn idle_counts_each_connection_but_not_the_warm_up() {
    let load = Load { traffic: Traffic::Idle, connections: 5, ..ECHO };
    assert_eq!(run(load, |_, _| true).unwrap().messages, 5);
}

#[test]
fn a_flipped_bit_is_located() {
    let flip: Fault = |nth, reply| {
        reply[5] ^= u8::from(nth == 1);
        true
    };
    assert_caught(ECHO, flip, "byte 69 is corrupt");
}

#[test]
fn a_lost_byte_is_caught_while_other_connections_thrive() {
    let lose: Fault = |_, reply| reply.pop().is_some();
    assert_caught(Load { connections: 3, ..ECHO }, lose, "stalled with 1 bytes missing");
}

#[test]
fn an_early_close_is_caught() {
    let cut: Fault = |_, reply| {
        reply.truncate(60);
        false
    };
    assert_caught(ECHO, cut, "closed with 4 bytes missing");
}

#[test]
fn a_repeated_reply_is_caught() {
    let repeat: Fault = |_, reply| {
        reply.extend_from_within(..);
        true
    };
    assert_caught(ECHO, repeat, "64 bytes too many");
}

#[test]
fn a_stall_is_charged_to_every_burst_it_delays() {
    let stall: Fault = |nth, _| {
        if nth == 30 {
            thread::sleep(Duration::from_millis(150));
        }
        true
    };
    let load = Load { traffic: Traffic::Paced { bursts_per_second: 1000 }, ..ECHO };
    // Charged to one burst alone, the stall would not reach the 99th percentile.
    let p99 = Duration::from_nanos(run(load, stall).unwrap().p99_ns as u64);
    assert!(p99 >= Duration::from_millis(100), "p99 is only {p99:?}");
}

/// Runs bursts of datagrams against a server that drops those for which `fault` returns false.
fn run_datagrams(fault: Fault) -> Result<Tally> {
    let socket = UdpSocket::bind(Loopback::ANY_PORT.addr())?;
    let server = socket.local_addr()?.to_string().parse()?;
    thread::spawn(move || {
        let mut buffer = [0; 2048];
        for nth in 0.. {
            let (len, from) = socket.recv_from(&mut buffer).unwrap();
            let mut reply = buffer[..len].to_vec();
            if fault(nth, &mut reply) {
                socket.send_to(&reply, from).unwrap();
            }
        }
    });
    let load = Load { traffic: Traffic::Datagrams, depth: 4, ..ECHO };
    load.open(Target { server, upstream: None, tls: None })?.run(TIMING, &mut Unobserved)
}

#[test]
fn a_lost_or_shortened_datagram_is_caught() {
    let error = |fault| run_datagrams(fault).err().expect("the fault went unnoticed").to_string();
    assert!(run_datagrams(|_, _| true).unwrap().messages >= 4);
    assert!(error(|nth, _| nth != 1).contains("corrupt"));
    assert!(error(|nth, _| nth != 3).contains("were lost"));
    assert!(error(|_, reply| reply.pop().is_some()).contains("63 bytes"));
}

#[test]
fn only_loopback_addresses_parse() {
    assert!("127.0.0.1:7000".parse::<Loopback>().is_ok());
    assert!("[::1]:7000".parse::<Loopback>().is_ok());
    for text in ["192.0.2.1:7000", "0.0.0.0:7000", "localhost:7000"] {
        assert!(text.parse::<Loopback>().is_err(), "{text}");
    }
}
