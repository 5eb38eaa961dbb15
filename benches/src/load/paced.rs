//! Open-loop traffic. Latency counts from when a burst was due, so a stall is charged to every
//! burst that it delays and not only to the one that met it.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Load;
use super::meter::{Meter, Phase};
use super::wire::Wire;

pub fn run(load: &Load, bursts_per_second: u32, wire: &mut Wire, meter: &mut Meter) -> Result<()> {
    for stream in 0..load.connections {
        wire.connect(stream)?;
    }
    let lanes = load.connections as u64;
    let start = Instant::now();
    // Bursts go to the connections in turn, so a burst's number gives its time and its connection.
    let due = |burst: u64| start + Duration::from_secs(burst) / bursts_per_second;
    let (mut sent, mut answered) = (0, 0);
    loop {
        let now = Instant::now();
        if meter.advance(now)? == Phase::Drain {
            if answered == sent {
                return Ok(());
            }
        } else if now >= due(sent) {
            wire.request((sent % lanes) as usize)?;
            sent += 1;
        }
        // Spin: a sleep would overshoot by more than the latency being measured.
        let Some(arrival) = wire.try_next(meter)? else { continue };
        let received = wire[arrival.id].received();
        for nth in (received - arrival.bytes) / load.burst_bytes()..received / load.burst_bytes() {
            meter.lap(due(nth * lanes + arrival.id as u64))?;
            meter.count(load.depth as u64);
            answered += 1;
        }
    }
}
