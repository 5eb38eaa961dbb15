//! Closed-loop traffic: a connection sends its next burst when the last one has arrived.

use std::time::Instant;

use anyhow::Result;

use super::meter::Meter;
use super::wire::Wire;
use super::{Driver, Load, Traffic};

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

pub struct Exchange {
    load: Load,
    wire: Wire,
    lanes: Vec<Lane>,
}

impl Exchange {
    pub fn open(load: Load, mut wire: Wire) -> Result<Self> {
        let lanes = (0..load.connections)
            .map(|stream| Lane::open(stream, load.traffic, &mut wire))
            .collect::<Result<_>>()?;
        for _ in 0..load.traffic.idle_connections() {
            wire.connect(0)?;
        }
        Ok(Self { load, wire, lanes })
    }
}

impl Driver for Exchange {
    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        let Self { load, wire, lanes } = self;
        for lane in lanes.iter_mut() {
            lane.send(load.burst_bytes(), wire)?;
        }
        let endpoints_per_lane = if load.traffic.is_relayed() { 2 } else { 1 };
        let mut busy = lanes.len();
        while busy > 0 {
            let arrival = wire.next(meter)?;
            // An idle connection has no lane, and is reported once as writable.
            let Some(lane) = lanes.get_mut(arrival.id / endpoints_per_lane) else { continue };
            if lane.mirror == Some(arrival.id) {
                wire.send(arrival.id, arrival.bytes)?;
            } else if arrival.complete {
                if meter.lap(lane.burst_start, load.depth)? {
                    lane.send(load.burst_bytes(), wire)?;
                } else {
                    busy -= 1;
                }
            }
        }
        Ok(())
    }
}
