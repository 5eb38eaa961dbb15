//! The simulator finds a framing bug that loopback hides: `cargo run --example sim_framing`.
//!
//! The protocol is a two-byte length and then that many bytes; the server answers with the bytes in
//! upper case. The careless server waits for the body, but assumes that the length comes whole.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::panic::catch_unwind;

use twinloop::sim::{self, Sim};
use twinloop::{Builder, ConnId, Cx, Handler, Input};

const REQUEST: &[u8] = b"\x00\x05hello";
const REPLY: &[u8] = b"HELLO";
const SEEDS: u64 = 1000;

#[derive(Clone, Copy)]
struct Shout {
    careless: bool,
}

impl Handler for Shout {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while cx.ready(conn) {
            let len = match *input.bytes() {
                [high, low, ..] => u16::from_be_bytes([high, low]),
                // The bug: half a length is thrown away as junk.
                [_] if self.careless => {
                    input.consume_all();
                    return;
                }
                _ => return,
            };
            let Some(frame) = input.take(2 + usize::from(len)) else { return };
            cx.write_owned(conn, frame[2..].to_ascii_uppercase());
        }
    }
}

/// The test, as it would stand in a `#[test]` function inside `sim::check`.
fn answers_each_request(sim: &Sim, server: Shout) {
    sim.server("shout:7000", move |_| server);
    let client = sim.connect("shout:7000");
    client.send(REQUEST);
    client.expect(REPLY);
}

/// The same exchange, many times, on a real socket.
fn passes_on_loopback(server: Shout) -> twinloop::Result<()> {
    let group = Builder::new().listen("127.0.0.1:0").spawn(move |_| server)?;
    let mut client = TcpStream::connect(group.addresses()[0].to_string())?;
    for _ in 0..SEEDS {
        let mut reply = [0; REPLY.len()];
        client.write_all(REQUEST)?;
        client.read_exact(&mut reply)?;
        assert_eq!(reply, REPLY);
    }
    Ok(())
}

fn main() -> twinloop::Result<()> {
    let (careless, fixed) = (Shout { careless: true }, Shout { careless: false });

    passes_on_loopback(careless)?;
    println!("On loopback, the careless server answers {SEEDS} requests correctly.");

    println!("In the simulator:");
    let outcome = catch_unwind(|| sim::check(SEEDS, |sim| answers_each_request(sim, careless)));
    println!("{}", if outcome.is_err() { "It fails, as shown above." } else { "It passes." });

    sim::check(SEEDS, |sim| answers_each_request(sim, fixed));
    println!("The fixed server passes.");
    Ok(())
}
