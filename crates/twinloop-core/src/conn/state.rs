//! What a connection is, and what can be asked of it.

use std::collections::VecDeque;
use std::net::{SocketAddr, SocketAddrV4};
use std::rc::Rc;

use twinloop_engine::{Address, Batch, Close};

use super::deadline::Deadlines;
use super::direct::Reader;
use super::layer::{Layer, Stage};
use super::metered::Meters;
use super::reserved::Reserved;
use super::segment::Segments;
use super::{CloseReason, Kept, SecondWriter};
use crate::id::{ConnId, HandlerId};
use crate::limits::Limits;
use crate::timer::Time;

/// How a connection came to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// Accepted, with a place under the connection limit.
    Counted,
    /// Adopted, or accepted by a listener that is exempt from the limit.
    Uncounted,
    Dialled,
    /// Past the limit, and reading its refusal. It is not listed and does not keep the loop running.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Life {
    /// The engine has no socket for it yet.
    Dialling(Intent),
    Open(Intent),
    /// Only the last callback remains: `on_dial_failed`, or `on_close` once the engine has let go.
    DialFailed,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Intent {
    Serve,
    /// Input is discarded, and it closes once nothing more is due to be written.
    Finish,
    /// Input is discarded, and it ends once both sides have finished.
    Close,
}

/// The input side, towards the socket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Inflow {
    Stopped,
    Reading,
    /// The peer has finished, or reading failed.
    Ended(Told),
}

/// What the present handler has heard of the end of input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Told {
    Nothing,
    Hangup,
    /// `on_end` is running, and may yet pass the connection on.
    Telling,
    End,
}

/// The input side, towards the handler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Offer {
    /// The handler has not had `on_open`.
    Unannounced,
    Blocked,
    /// The kept input is to be offered without waiting for more.
    Due,
    UpToDate,
}

/// Where input goes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Route {
    #[default]
    Handler,
    /// To the other side of a relay, once both are connected.
    Waiting(ConnId),
    Forward(ConnId),
    /// The same, but the relay reads the socket itself.
    Bypass(ConnId),
}

/// Whether the results of offloaded work are due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Results {
    None,
    Due,
    /// So many that no more input is offered.
    Full,
}

/// The output side. It ends with FIN, or with a reset once the peer has acknowledged the output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outflow {
    Open,
    /// Like a write, the end is queued, then released by the before-sleep hook, then sent.
    EndQueued(Close),
    EndReleased(Close),
    Ended(Close),
    /// Nothing more can be sent. Input that had arrived is still delivered.
    Failed,
}

/// Who has the sending half of the socket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sender {
    Idle,
    /// The engine has a batch. It is `Blocked` if that did not come back within its turn.
    InFlight,
    Blocked,
    /// A segment waits for room in the socket.
    AwaitingRoom,
    /// A file's next piece is being read from the disk.
    AwaitingDisk,
    /// The next bytes wait for their time under the write rate.
    AwaitingRate,
    /// The second writer is sending. When it has done so it asks for a flush.
    AwaitingWriter,
    WriterAsked,
}

/// The backlog against the watermarks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pressure {
    Low,
    /// It has passed the high watermark and not yet fallen to the low one.
    High,
    /// The same with backpressure on, so its feeders are stopped.
    Jamming,
    /// It has fallen, and `on_writable` has not yet returned.
    Relieved,
}

/// What is known of the peer's acknowledgements for bytes that the kernel has taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Acks {
    Confirmed,
    /// The connection is in the list of those to be looked at.
    Unconfirmed,
    /// Some were missing at that look, so the stall clock runs.
    Outstanding,
}

/// An IPv4 address in place, and the larger kinds out of line.
pub(super) enum Peer {
    Unknown,
    V4(SocketAddrV4),
    Other(Box<Address>),
    /// The peer's address and the local one, as a proxy in between has reported them.
    Reported(Box<(Address, Address)>),
}

/// All that an idle connection costs above the engine.
pub(crate) struct Conn {
    /// The loop and the generation of its id, and the generation of its first id.
    pub(super) stamp: u64,
    pub(super) first_generation: u32,
    pub(super) handler: HandlerId,
    pub(super) role: Role,
    pub(super) life: Life,
    pub(super) limits: Rc<Limits>,
    pub(super) peer: Peer,
    pub(super) opened: Time,
    /// When it last received, sent or was resumed.
    pub(super) active: Time,
    /// Set while any of its clocks runs.
    pub(super) deadlines: Option<Box<Deadlines>>,
    pub(super) extra: Option<Box<Extra>>,

    pub(super) inflow: Inflow,
    pub(super) offer: Offer,
    pub(super) results: Results,
    pub(super) kept: Option<Box<Kept>>,
    pub(super) bytes_read: u64,

    pub(super) outflow: Outflow,
    pub(super) sender: Sender,
    pub(super) pressure: Pressure,
    pub(super) acks: Acks,
    /// Whether it is in the list that is flushed after the next before-sleep hook.
    pub(super) flush_listed: bool,
    /// While the backlog stays below this, a write changes nothing that `settle` looks at.
    pub(super) quick_limit: u32,
    /// The queue, but for a batch that the engine has.
    pub(super) queue: Option<Box<Batch>>,
    /// Bytes written and not handed to the kernel, and how many of them may be sent.
    pub(super) backlog: usize,
    pub(super) released: usize,
    /// The size in KiB of the buffer that was last sent from. It is held until its last byte has gone.
    pub(super) front_kib: u32,
    pub(super) bytes_written: u64,
}

const _: () = assert!(size_of::<Option<Conn>>() <= 144);

/// What only some connections have, or have only at their end.
#[derive(Default)]
pub(super) struct Extra {
    /// The guards on its input, and how many of the connections that it feeds are jamming.
    pub pauses: u32,
    /// How many of the pauses are for a move.
    pub departures: u32,
    pub holds: u32,
    pub links: u32,
    pub jams: u32,
    pub route: Route,
    pub reader: Reader,
    /// Set if the handler wants `on_close` to have the input that is discarded, which is then here.
    pub input_for_close: Option<Vec<u8>>,
    /// Whether the socket is set to be reset if the process dies.
    pub resets_on_crash: bool,
    pub layer: Option<Box<Layer>>,
    pub writer: Option<Box<dyn SecondWriter>>,
    /// Whether a finish waits for that writer.
    pub awaits_writer: bool,
    pub meters: Option<Box<Meters>>,
    /// Bytes that dismissed writers have sent directly.
    pub sent_by_former_writers: u64,
    /// Dismissed writers whose last bytes are still held.
    pub former_writers: Vec<Box<dyn SecondWriter>>,
    pub segments: Segments,
    /// Each hold's number, and the place in the stream from which output waits for it.
    pub output_holds: VecDeque<(u32, u64)>,
    pub last_hold: u32,
    pub reserved: Option<Box<Reserved>>,
    /// Memory that the program holds for it.
    pub held: usize,
    /// Whether a wrapper keeps it from the handler that it wraps.
    pub unlisted: bool,
    pub reason: Option<CloseReason>,
    /// Bytes that were written and will never be sent.
    pub dropped: usize,
}

impl Conn {
    /// A connection with no socket yet.
    pub(super) fn new(handler: HandlerId, role: Role, limits: Rc<Limits>, now: Time) -> Self {
        Self {
            stamp: 0,
            first_generation: 0,
            handler,
            role,
            life: Life::Dialling(Intent::Serve),
            limits,
            peer: Peer::Unknown,
            opened: now,
            active: now,
            deadlines: None,
            extra: None,
            inflow: Inflow::Stopped,
            offer: Offer::Unannounced,
            results: Results::None,
            kept: None,
            bytes_read: 0,
            outflow: Outflow::Open,
            sender: Sender::Idle,
            pressure: Pressure::Low,
            acks: Acks::Confirmed,
            flush_listed: false,
            quick_limit: 0,
            queue: None,
            backlog: 0,
            released: 0,
            front_kib: 0,
            bytes_written: 0,
        }
    }

    pub(super) fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    /// A part of `Extra`, or its default if the connection has none.
    #[inline]
    pub(super) fn peek<T: Default>(&self, part: impl FnOnce(&Extra) -> T) -> T {
        self.extra.as_deref().map(part).unwrap_or_default()
    }

    #[inline]
    pub fn handler(&self) -> HandlerId {
        self.handler
    }

    pub fn role(&self) -> Role {
        self.role
    }

    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The bytes that it has read, and handed to the kernel.
    pub fn totals(&self) -> (u64, u64) {
        (self.bytes_read, self.bytes_written + self.sent_by_writer())
    }

    pub fn peer(&self) -> Option<Address> {
        match &self.peer {
            Peer::Unknown => None,
            Peer::V4(addr) => Some(Address::Tcp(SocketAddr::V4(*addr))),
            Peer::Other(address) => Some(Address::clone(address)),
            Peer::Reported(addresses) => Some(addresses.0.clone()),
        }
    }

    #[inline]
    pub(super) fn intent(&self) -> Option<Intent> {
        match self.life {
            Life::Dialling(intent) | Life::Open(intent) => Some(intent),
            Life::DialFailed | Life::Closed => None,
        }
    }

    /// Whether only its last callback remains.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.intent().is_none()
    }

    pub fn is_dialling(&self) -> bool {
        matches!(self.life, Life::Dialling(_))
    }

    pub fn dial_failed(&self) -> bool {
        self.life == Life::DialFailed
    }

    #[inline]
    pub fn is_connected(&self) -> bool {
        matches!(self.life, Life::Open(_))
    }

    /// Whether it is neither finishing, closing nor ended.
    #[inline]
    pub fn is_serving(&self) -> bool {
        self.intent() == Some(Intent::Serve)
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.intent(), Some(Intent::Close) | None)
    }

    #[inline]
    pub fn is_announced(&self) -> bool {
        self.offer != Offer::Unannounced
    }

    /// Whether input may be offered now.
    #[inline]
    pub fn is_ready(&self) -> bool {
        matches!(self.offer, Offer::Due | Offer::UpToDate)
    }

    /// Whether its input is unwanted. A transform that is about to start needs it even for a close.
    #[inline]
    pub fn discards_input(&self) -> bool {
        !self.is_serving() && (self.has_ended() || !self.transform_is_pending())
    }

    #[inline]
    pub fn input_has_ended(&self) -> bool {
        matches!(self.inflow, Inflow::Ended(_))
    }

    /// Whether input waits for the handler, or the handler has said how much it needs.
    #[inline]
    pub fn keeps_input(&self) -> bool {
        self.kept.is_some()
    }

    pub fn kept_len(&self) -> usize {
        self.kept.as_ref().map_or(0, |kept| kept.bytes().len())
    }

    #[inline]
    pub fn route(&self) -> Route {
        self.peek(|extra| extra.route)
    }

    /// Where its input goes, if it is relayed.
    #[inline]
    pub fn partner(&self) -> Option<ConnId> {
        match self.route() {
            Route::Handler => None,
            Route::Waiting(to) | Route::Forward(to) | Route::Bypass(to) => Some(to),
        }
    }

    #[inline]
    pub(super) fn layer(&self) -> Option<&Layer> {
        self.extra.as_ref()?.layer.as_deref()
    }

    #[inline]
    pub fn has_transform(&self) -> bool {
        self.layer().is_some()
    }

    /// Whether a transform is set, and has yet to take over the input.
    #[inline]
    pub fn transform_is_pending(&self) -> bool {
        self.layer().is_some_and(|layer| matches!(layer.stage, Stage::Pending(_)))
    }

    #[inline]
    pub fn is_handshaking(&self) -> bool {
        self.layer().is_some_and(Layer::is_handshaking)
    }

    #[inline]
    pub fn writer(&self) -> Option<&dyn SecondWriter> {
        self.extra.as_ref()?.writer.as_deref()
    }

    #[inline]
    pub fn takes_writes(&self) -> bool {
        self.outflow == Outflow::Open
    }

    /// Whether more may join its output: by a write, or by a reply that is due.
    pub(super) fn may_send_more(&self) -> bool {
        self.takes_writes() || self.has_reservations()
    }

    #[inline]
    pub(super) fn is_congested(&self) -> bool {
        matches!(self.pressure, Pressure::High | Pressure::Jamming)
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.takes_writes() && !self.is_congested()
    }

    /// Whether nothing more can reach the peer.
    pub fn has_failed(&self) -> bool {
        self.outflow == Outflow::Failed
    }

    /// Whether the peer has been sent everything, and then FIN.
    pub fn has_sent_fin(&self) -> bool {
        self.outflow == Outflow::Ended(Close::Graceful)
    }

    pub fn has_segments(&self) -> bool {
        self.peek(|extra| !extra.segments.is_empty())
    }

    /// Bytes written and not handed to the kernel, whether or not they still can be.
    #[inline]
    pub fn unsent(&self) -> usize {
        self.backlog + self.behind_reservations() + self.peek(|extra| extra.dropped)
    }

    /// Whether there is a write, a hold or a reserved reply that later output must follow.
    pub fn has_output_ahead(&self) -> bool {
        self.backlog > 0 || self.holds_back_the_end()
    }

    #[inline]
    pub(super) fn holds_back_the_end(&self) -> bool {
        self.first_hold().is_some() || self.has_reservations()
    }

    /// The place in the output stream of the next byte to be written.
    #[inline]
    pub fn write_offset(&self) -> u64 {
        self.bytes_written + self.backlog as u64
    }

    #[inline]
    pub(super) fn first_hold(&self) -> Option<u64> {
        self.extra.as_ref()?.output_holds.front().map(|(_, at)| *at)
    }

    /// The part of the backlog that counts towards the memory limits.
    #[inline]
    pub(super) fn backlog_in_memory(&self) -> usize {
        self.extra.as_ref().map_or(self.backlog, |extra| {
            extra.segments.discount(self.backlog) + self.memory_of_reservations()
        })
    }
}
