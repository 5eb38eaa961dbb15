//! Closed-loop traffic: a connection sends its next burst when the last one has arrived.

use std::time::Instant;

use anyhow::Result;

use super::meter::{Meter, Phase};
use super::wire::Wire;
use super::{Load, Traffic};

/// The endpoints that one stream of bursts passes.
struct Lane {
    source: usize,
    /// Where a burst ends: the source again, unless traffic goes one way.
    sink: usize,
    /// The endpoint behind a proxy that sends back what it receives.
    mirror: Option<usize>,
    burst_start: Instant,
}

impl Lane {
    fn open(stream: usize, traffic: Traffic, wire: &mut Wire) -> Result<Self> {
        let source = wire.connect(stream)?;
        let (sink, mirror) = match traffic {
            Traffic::RelayBulk => (wire.accept(stream)?, None),
            Traffic::RelayEcho => (source, Some(wire.accept(stream)?)),
            _ => (source, None),
        };
        Ok(Self { source, sink, mirror, burst_start: Instant::now() })
    }

    fn send(&mut self, bytes: u64, wire: &mut Wire) -> Result<()> {
        wire[self.sink].expect(bytes);
        if let Some(mirror) = self.mirror {
            wire[mirror].expect(bytes);
        }
        self.burst_start = Instant::now();
        wire.send(self.source, bytes)
    }
}

pub fn run(load: &Load, wire: &mut Wire, meter: &mut Meter) -> Result<()> {
    let mut lanes = (0..load.connections)
        .map(|stream| Lane::open(stream, load.traffic, wire))
        .collect::<Result<Vec<_>>>()?;
    while meter.advance(Instant::now())? != Phase::Drain {
        run_phase(load, &mut lanes, wire, meter)?;
    }
    Ok(())
}

/// Starts and ends with nothing in flight, so the server's work matches the count exactly.
/// Thousands of bursts straddling the window's edges would skew a short run by a tenth.
fn run_phase(load: &Load, lanes: &mut [Lane], wire: &mut Wire, meter: &mut Meter) -> Result<()> {
    for lane in lanes.iter_mut() {
        lane.send(load.burst_bytes(), wire)?;
    }
    let endpoints_per_lane = if load.traffic.is_relayed() { 2 } else { 1 };
    let mut busy = lanes.len();
    while busy > 0 {
        let arrival = wire.next(meter)?;
        let lane = &mut lanes[arrival.id / endpoints_per_lane];
        if lane.mirror == Some(arrival.id) {
            wire.send(arrival.id, arrival.bytes)?;
        } else if arrival.complete {
            meter.count(load.depth as u64);
            if meter.lap(lane.burst_start)? < meter.phase_end() {
                lane.send(load.burst_bytes(), wire)?;
            } else {
                busy -= 1;
            }
        }
    }
    Ok(())
}
