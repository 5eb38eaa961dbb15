//! The kinds of client. Each makes one connection, and checks every byte that comes back.

use std::io::{self, Read};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use twinloop::Address;
use twinloop_testkit::{Pattern, Stream, connect};

/// A client, which returns how many bytes it checked.
type Kind = fn(&Address, &mut Rng) -> u64;

pub const KINDS: [Kind; 6] = [chatty, bulk, slow, half_closing, resetting, vanishing];

#[derive(Default)]
pub struct Tally {
    pub connections: AtomicU64,
    pub bytes: AtomicU64,
}

impl Tally {
    pub fn add(&self, bytes: u64) {
        self.connections.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }
}

/// Sends `rounds` messages, each after the last has come back.
fn converse(stream: &Stream, rng: &mut Rng, rounds: usize) -> Pattern {
    let mut pattern = Pattern::new(rng.u64(..));
    for _ in 0..rounds {
        let message = pattern.next_bytes(rng.usize(1..2000));
        stream.send(&message);
        stream.expect(&message);
    }
    pattern
}

fn chatty(address: &Address, rng: &mut Rng) -> u64 {
    converse(&connect(address), rng, 20).position()
}

/// Sends `len` bytes and FIN from one thread, while this one reads after `delay`, and rests
/// between reads.
fn stream(address: &Address, rng: &mut Rng, len: u64, delay: Duration, rest: Duration) -> u64 {
    let (stream, mut pattern) = (connect(address), Pattern::new(rng.u64(..)));
    let (mut source, mut buffer) = (pattern.clone().take(len), vec![0; 64 << 10]);
    thread::scope(|scope| {
        scope.spawn(|| {
            io::copy(&mut source, &mut &stream).unwrap();
            stream.half_close();
        });
        thread::sleep(delay);
        while let read @ 1.. = (&stream).read(&mut buffer).unwrap() {
            pattern.check(&buffer[..read]);
            thread::sleep(rest);
        }
    });
    assert_eq!(pattern.position(), len, "the echo ended early");
    len
}

fn bulk(address: &Address, rng: &mut Rng) -> u64 {
    let len = rng.u64(..1 << 20);
    stream(address, rng, len, Duration::ZERO, Duration::ZERO)
}

/// Now and then it sends more than the kernel holds, so that the server has to push back.
fn slow(address: &Address, rng: &mut Rng) -> u64 {
    let len = if rng.u8(..20) == 0 { 12 << 20 } else { rng.u64(..256 << 10) };
    stream(address, rng, len, Duration::from_millis(100), Duration::from_millis(1))
}

fn half_closing(address: &Address, rng: &mut Rng) -> u64 {
    let (stream, request) =
        (connect(address), Pattern::new(rng.u64(..)).next_bytes(rng.usize(..30_000)));
    stream.send(&request);
    stream.half_close();
    assert!(stream.receive_to_end() == request, "the echo differs");
    request.len() as u64
}

/// Leaves, in the way given, with a request under way.
fn leave(address: &Address, rng: &mut Rng, how: fn(Stream)) -> u64 {
    let (stream, rounds) = (connect(address), rng.usize(..3));
    let mut pattern = converse(&stream, rng, rounds);
    let checked = pattern.position();
    stream.send(pattern.next_bytes(rng.usize(..60_000)));
    how(stream);
    checked
}

fn resetting(address: &Address, rng: &mut Rng) -> u64 {
    leave(address, rng, Stream::reset)
}

fn vanishing(address: &Address, rng: &mut Rng) -> u64 {
    leave(address, rng, drop)
}
