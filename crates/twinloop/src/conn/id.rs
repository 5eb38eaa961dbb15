use std::fmt;
use std::str::FromStr;

use twinloop_engine::Token;

/// A place in the connection table, which is also the engine's name for the socket.
pub(crate) type Slot = Token;

/// Names one connection of one loop. Once that connection is gone the id is stale, and harmless:
/// it never names another.
///
/// It prints as three numbers, such as `0.12.7`, and parses back from them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnId {
    /// The loop's serial number in the high half, the generation in the low.
    pub(super) stamp: u64,
    pub(crate) slot: Slot,
}

impl ConnId {
    pub(super) fn new(loop_serial: u32, generation: u32, slot: Slot) -> Self {
        Self { stamp: u64::from(loop_serial) << 32 | u64::from(generation), slot }
    }

    fn loop_serial(self) -> u32 {
        (self.stamp >> 32) as u32
    }

    pub(super) fn generation(self) -> u32 {
        self.stamp as u32
    }
}

impl fmt::Display for ConnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.loop_serial(), self.slot.0, self.generation())
    }
}

impl fmt::Debug for ConnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConnId({self})")
    }
}

impl FromStr for ConnId {
    type Err = std::io::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers: Result<Vec<u32>, _> = text.trim().splitn(4, '.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[serial, slot, generation]) => Ok(Self::new(serial, generation, Token(slot))),
            _ => Err(std::io::Error::new(
                std::io::ErrorKind::InvalidInput,
                format!("bad connection id {text:?}: it is three numbers, such as 0.12.7"),
            )),
        }
    }
}
