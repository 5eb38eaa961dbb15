//! Short connections: connect, exchange one burst, and close in good order from both sides.

use std::time::Instant;

use anyhow::Result;

use super::Load;
use super::meter::{Meter, Phase};
use super::wire::Wire;

pub fn run(load: &Load, wire: &mut Wire, meter: &mut Meter) -> Result<()> {
    let mut dialled = 0;
    let mut dial = |id: usize, wire: &mut Wire| -> Result<Option<Instant>> {
        let start = Instant::now();
        dialled += 1;
        wire.redial(id, dialled)?;
        wire.request(id)?;
        Ok(Some(start))
    };
    // When each slot's connection began; `None` once the slot has retired.
    let mut starts = (0..load.connections).map(|id| dial(id, wire)).collect::<Result<Vec<_>>>()?;
    meter.advance(Instant::now())?;

    let mut busy = starts.len();
    while busy > 0 {
        let arrival = wire.next(meter)?;
        let id = arrival.id;
        if arrival.complete {
            wire[id].shutdown()?;
        } else if wire[id].is_closed()
            && let Some(start) = starts[id].take()
        {
            meter.count(1);
            let now = meter.lap(start)?;
            match meter.advance(now)? {
                Phase::Drain => busy -= 1,
                _ => starts[id] = dial(id, wire)?,
            }
        }
    }
    Ok(())
}
