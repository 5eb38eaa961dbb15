//! The connection state machine, written once above the engines.
//!
//! Each file adds one concern to [`Cx`](crate::Cx). None of them calls a handler: what a handler
//! must hear goes into the notice queue, or is delivered by `dispatch`.

mod budget;
mod deadline;
mod ending;
mod flow;
mod id;
mod input;
mod lifecycle;
mod map;
mod output;
mod queue;
mod segment;
mod table;
mod transform;
mod write;

use std::net::{SocketAddr, SocketAddrV4};
use std::rc::Rc;

use twinloop_engine::Batch;

pub(crate) use self::deadline::Watch;
pub use self::ending::{CloseReason, Ending};
pub use self::flow::Guard;
pub(crate) use self::flow::{Effect, Links};
pub use self::id::ConnId;
pub(crate) use self::id::Slot;
pub use self::input::Input;
pub(crate) use self::input::{Kept, Progress};
pub use self::map::ConnMap;
pub use self::queue::Encoder;
pub(crate) use self::segment::{Segments, Source};
pub(crate) use self::table::Table;
pub(crate) use self::transform::Layer;
pub use self::transform::{Leftover, Phase, Transform};
use crate::handler::HandlerId;
use crate::relay::Relay;
use crate::thread::RemoteWriter;
use crate::timer::Time;
use crate::{Address, Limits};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) struct State: u64 {
        /// The engine has no socket for it yet.
        const DIALLING = 1;
        /// Its handler has had `on_open`.
        const ANNOUNCED = 1 << 1;
        /// It was accepted or adopted, so its own backlog stops its reads.
        const SELF_FEED = 1 << 2;
        /// It holds a place under the connection limit.
        const COUNTED = 1 << 3;
        /// The loop's own: it is not listed and does not keep the loop running.
        const BACKGROUND = 1 << 4;

        /// The engine has been told to read.
        const READING = 1 << 5;
        /// Input must not be offered now.
        const BLOCKED = 1 << 6;
        /// The kept input is to be offered without waiting for more.
        const UNOFFERED = 1 << 7;
        /// The engine will read no more.
        const INPUT_ENDED = 1 << 8;
        const END_TOLD = 1 << 9;
        const HANGUP_TOLD = 1 << 10;

        /// It is in the list that the next before-sleep hook releases.
        const DIRTY = 1 << 11;
        /// The engine has its batch.
        const SENDING = 1 << 12;
        /// The backlog has passed the high watermark and not yet fallen to the low one.
        const CONGESTED = 1 << 13;
        /// The backlog is above the soft limit.
        const OVER_SOFT = 1 << 14;
        /// A deadline is watching for the peer's acknowledgements.
        const WATCHED = 1 << 15;
        /// Writes are refused. FIN is queued, then released by the hook, then sent.
        const FIN_QUEUED = 1 << 16;
        const FIN_RELEASED = 1 << 17;
        const FIN_SENT = 1 << 18;

        /// Input is discarded, and it closes once both sides have finished.
        const CLOSING = 1 << 19;
        /// The socket reported an error. Only input that had arrived is still delivered.
        const FAILED = 1 << 20;
        /// Only its last callback remains.
        const DEAD = 1 << 21;

        /// Worker results are due, as many as may be, and it closes after the last.
        const JOBS_DUE = 1 << 22;
        const JOBS_FULL = 1 << 23;
        const FINISHING = 1 << 24;

        /// Each stands for a field of `Extra`, so that the usual paths need not look there.
        const REMOTE = 1 << 25;
        const LAYERED = 1 << 26;
        const RELAYED = 1 << 27;
        /// A file or pipe at the front of the output waits for room in the socket.
        const AWAITS_ROOM = 1 << 28;
        /// A transform is set, and has yet to take over the input.
        const LAYER_PENDING = 1 << 29;
        const HANDSHAKING = 1 << 30;
        /// The input ended without the transform's end marker.
        const TRUNCATED = 1 << 31;
        /// It is relayed, and the other side is not ready for its input yet.
        const RELAY_PENDING = 1 << 32;
        /// The relay reads it, instead of the engine.
        const SPLICING = 1 << 33;
        /// In place of FIN it is reset, once the peer has acknowledged the output.
        const RESET_AFTER = 1 << 34;
        /// It is no connection, but a descriptor that the program watches.
        const FOREIGN = 1 << 35;
    }
}

/// An IPv4 address in place, and the larger kinds out of line.
pub(crate) enum Peer {
    Unknown,
    V4(SocketAddrV4),
    Other(Box<Address>),
}

impl Peer {
    pub fn new(address: Address) -> Self {
        match address {
            Address::Tcp(SocketAddr::V4(addr)) => Self::V4(addr),
            other => Self::Other(Box::new(other)),
        }
    }

    pub fn address(&self) -> Option<Address> {
        match self {
            Self::Unknown => None,
            Self::V4(addr) => Some(Address::Tcp((*addr).into())),
            Self::Other(address) => Some(Address::clone(address)),
        }
    }
}

/// All that an idle connection costs above the engine.
pub(crate) struct Conn {
    /// The loop and the generation of its id.
    stamp: u64,
    pub state: State,
    pub handler: HandlerId,
    pub limits: Rc<Limits>,
    /// The queue, but for a batch that the engine has.
    pub output: Option<Box<Batch>>,
    /// Bytes written and not handed to the kernel, and how many of them the hook has released.
    pub backlog: usize,
    pub released: usize,
    /// The size in KiB of the buffer that was last sent from. It is held until its last byte has gone.
    pub front_kib: u32,
    pub input: Option<Box<Kept>>,
    /// The guards on it, and how many of the connections that it feeds are congested.
    pub pauses: u32,
    pub holds: u32,
    pub links: u32,
    pub jams: u32,
    /// Its entry among the deadlines.
    pub watch: Option<u32>,
    pub opened: Time,
    pub active: Time,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub peer: Peer,
    pub reason: Option<Box<CloseReason>>,
    pub extra: Option<Box<Extra>>,
}

const _: () = assert!(size_of::<Conn>() <= 152);

/// What only some connections have.
#[derive(Default)]
pub(crate) struct Extra {
    pub remote: Option<RemoteWriter>,
    pub layer: Option<Layer>,
    pub relay: Option<Relay>,
    pub segments: Segments,
}

impl Conn {
    pub fn new(handler: HandlerId, limits: Rc<Limits>, state: State, now: Time) -> Self {
        Self {
            stamp: 0,
            state: state | State::BLOCKED,
            handler,
            limits,
            output: None,
            backlog: 0,
            released: 0,
            front_kib: 0,
            input: None,
            pauses: 0,
            holds: 0,
            links: 0,
            jams: 0,
            watch: None,
            opened: now,
            active: now,
            bytes_read: 0,
            bytes_written: 0,
            peer: Peer::Unknown,
            reason: None,
            extra: None,
        }
    }

    /// Whether any of `flags` is set.
    #[inline]
    pub fn is(&self, flags: State) -> bool {
        self.state.intersects(flags)
    }

    /// Sets `flag`, and tells whether it was clear.
    #[inline]
    pub fn raise(&mut self, flag: State) -> bool {
        let was_clear = !self.is(flag);
        self.state.insert(flag);
        was_clear
    }

    /// Clears `flag`, and tells whether it was set.
    #[inline]
    pub fn lower(&mut self, flag: State) -> bool {
        let was_set = self.is(flag);
        self.state.remove(flag);
        was_set
    }

    pub fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    /// How many bytes have been written, which is the place in the stream of the next one.
    pub fn write_offset(&self) -> u64 {
        self.bytes_written + self.backlog as u64
    }

    /// The part of the backlog that counts towards the memory limits.
    #[inline]
    pub fn backlog_in_memory(&self) -> usize {
        self.extra.as_ref().map_or(self.backlog, |extra| extra.segments.discount(self.backlog))
    }

    /// Whether its input is unwanted. A transform that is about to start needs it even for a close.
    #[inline]
    pub fn discards_input(&self) -> bool {
        self.is(State::DEAD) || (self.is(State::CLOSING) && !self.is(State::LAYER_PENDING))
    }

    /// How many bytes of input wait for the handler.
    pub fn kept_len(&self) -> usize {
        self.input.as_ref().map_or(0, |kept| kept.bytes().len())
    }
}
