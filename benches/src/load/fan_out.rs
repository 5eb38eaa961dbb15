//! One speaker and many listeners. The next burst leaves when all of them have the last.

use std::time::Instant;

use anyhow::Result;

use super::Load;
use super::meter::{Meter, Phase};
use super::wire::Wire;

pub fn run(load: &Load, wire: &mut Wire, meter: &mut Meter) -> Result<()> {
    let listeners = (0..load.connections).map(|_| wire.connect(0)).collect::<Result<Vec<_>>>()?;
    // Servers accept in order, so one that hears the speaker already knows every listener.
    let speaker = wire.connect(0)?;
    while meter.advance(Instant::now())? != Phase::Drain {
        for &listener in &listeners {
            wire[listener].expect(load.burst_bytes());
        }
        let start = Instant::now();
        wire.send(speaker, load.burst_bytes())?;
        for _ in &listeners {
            while !wire.next(meter)?.complete {}
            meter.count(load.depth as u64);
            meter.lap(start)?;
        }
    }
    Ok(())
}
