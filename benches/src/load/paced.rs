//! Open-loop traffic. Latency counts from when a burst was due, so a stall is charged to every
//! burst that it delays and not only to the one that met it.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::meter::Meter;
use super::wire::Wire;
use super::{Driver, Load};

pub struct Paced {
    load: Load,
    wire: Wire,
    bursts_per_second: u32,
    sent: u64,
}

impl Paced {
    pub fn open(load: Load, bursts_per_second: u32, mut wire: Wire) -> Result<Self> {
        for stream in 0..load.connections {
            wire.connect(stream)?;
        }
        Ok(Self { load, wire, bursts_per_second, sent: 0 })
    }
}

impl Driver for Paced {
    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        let Self { load, wire, bursts_per_second, sent } = self;
        let (lanes, burst_bytes) = (load.connections as u64, load.burst_bytes());
        let (start, first) = (Instant::now(), *sent);
        // Bursts go to the connections in turn, so a burst's number gives its time and connection.
        let due = |burst: u64| start + Duration::from_secs(burst - first) / *bursts_per_second;
        let mut answered = first;
        loop {
            if *sent > first && due(*sent) >= meter.end() {
                if answered == *sent {
                    return Ok(());
                }
            } else if Instant::now() >= due(*sent) {
                wire.request((*sent % lanes) as usize)?;
                *sent += 1;
            }
            // Spin: a sleep would overshoot by more than the latency being measured.
            let Some(arrival) = wire.try_next(meter)? else { continue };
            let received = wire[arrival.id].received();
            for nth in (received - arrival.bytes) / burst_bytes..received / burst_bytes {
                meter.lap(due(nth * lanes + arrival.id as u64), load.depth)?;
                answered += 1;
            }
        }
    }
}
