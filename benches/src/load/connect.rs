//! Short connections: connect, exchange one burst, and close in good order from both sides.

use std::time::Instant;

use anyhow::Result;

use super::meter::Meter;
use super::wire::Wire;
use super::{Driver, Load};

pub struct Connect {
    wire: Wire,
    slots: usize,
    dialled: usize,
}

impl Connect {
    pub fn new(load: &Load, wire: Wire) -> Self {
        Self { wire, slots: load.connections, dialled: 0 }
    }

    fn dial(&mut self, id: usize) -> Result<Option<Instant>> {
        let start = Instant::now();
        self.dialled += 1;
        self.wire.redial(id, self.dialled)?;
        self.wire.request(id)?;
        Ok(Some(start))
    }
}

impl Driver for Connect {
    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        // When each slot's connection began; `None` once the slot has retired.
        let mut starts = (0..self.slots).map(|id| self.dial(id)).collect::<Result<Vec<_>>>()?;
        let mut busy = starts.len();
        while busy > 0 {
            let arrival = self.wire.next(meter)?;
            let id = arrival.id;
            if arrival.complete {
                self.wire[id].shutdown()?;
            } else if self.wire[id].is_closed()
                && let Some(start) = starts[id].take()
            {
                if meter.lap(start, 1)? {
                    starts[id] = self.dial(id)?;
                } else {
                    busy -= 1;
                }
            }
        }
        Ok(())
    }
}
