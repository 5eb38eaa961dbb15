//! Connections that exchange one burst and then stay open in silence.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Load;
use super::meter::{Meter, Phase};
use super::wire::Wire;

/// The least time that the server gets to release buffers after the last exchange.
const SETTLE: Duration = Duration::from_millis(100);

pub fn run(load: &Load, wire: &mut Wire, meter: &mut Meter) -> Result<()> {
    // One connection warms the server's fixed pools, so that growth is the connections' own.
    let first = wire.connect(0)?;
    while meter.advance(Instant::now())? == Phase::WarmUp {
        round_trip(first, wire, meter)?;
    }
    for stream in 1..=load.connections {
        let id = wire.connect(stream)?;
        round_trip(id, wire, meter)?;
        meter.count(1);
    }
    thread::sleep(meter.phase_end().saturating_duration_since(Instant::now()).max(SETTLE));
    meter.advance(Instant::now())?;
    // A server that saved memory by dropping connections fails here.
    while wire.try_next(meter)?.is_some() {}
    Ok(())
}

fn round_trip(id: usize, wire: &mut Wire, meter: &mut Meter) -> Result<()> {
    let start = Instant::now();
    wire.request(id)?;
    while !wire.next(meter)?.complete {}
    meter.lap(start).map(drop)
}
