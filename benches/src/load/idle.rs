//! Connections that exchange one burst and then stay open in silence.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::meter::Meter;
use super::wire::Wire;
use super::{Driver, Load};

/// The least time that the server gets to release buffers after the last exchange.
const SETTLE: Duration = Duration::from_millis(100);

pub struct Idle {
    wire: Wire,
    connections: usize,
}

impl Idle {
    pub fn open(load: &Load, mut wire: Wire) -> Result<Self> {
        wire.connect(0)?;
        Ok(Self { wire, connections: load.connections })
    }
}

impl Driver for Idle {
    /// One connection warms the server's fixed pools, so that growth is the connections' own.
    fn warm_up(&mut self, meter: &mut Meter) -> Result<()> {
        while round_trip(0, &mut self.wire, meter)? {}
        Ok(())
    }

    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        for stream in 1..=self.connections {
            let id = self.wire.connect(stream)?;
            round_trip(id, &mut self.wire, meter)?;
        }
        thread::sleep(meter.end().saturating_duration_since(Instant::now()).max(SETTLE));
        // A server that saved memory by dropping connections fails here.
        while self.wire.try_next(meter)?.is_some() {}
        Ok(())
    }
}

/// Returns whether the phase has time left.
fn round_trip(id: usize, wire: &mut Wire, meter: &mut Meter) -> Result<bool> {
    let start = Instant::now();
    wire.request(id)?;
    while !wire.next(meter)?.complete {}
    meter.lap(start, 1)
}
