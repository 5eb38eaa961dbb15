//! One speaker and many listeners. The next burst leaves when all of them have the last.

use std::time::Instant;

use anyhow::Result;

use super::meter::Meter;
use super::wire::Wire;
use super::{Driver, Load};

pub struct FanOut {
    load: Load,
    wire: Wire,
    speaker: usize,
}

impl FanOut {
    pub fn open(load: Load, mut wire: Wire) -> Result<Self> {
        for _ in 0..load.connections {
            wire.connect(0)?;
        }
        // Servers accept in order, so one that hears the speaker already knows every listener.
        let speaker = wire.connect(0)?;
        Ok(Self { load, wire, speaker })
    }
}

impl Driver for FanOut {
    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        let Self { load, wire, speaker } = self;
        let mut again = true;
        while again {
            for listener in 0..load.connections {
                wire[listener].expect(load.burst_bytes());
            }
            let start = Instant::now();
            wire.send(*speaker, load.burst_bytes())?;
            for _ in 0..load.connections {
                while !wire.next(meter)?.complete {}
                again = meter.lap(start, load.depth)?;
            }
        }
        Ok(())
    }
}
