//! Connections, written once above the engines.
//!
//! A [`Conn`] is a state machine: `state` has its enums, and `transition` the methods that change
//! them, which need no loop. [`Conns`] holds a loop's connections. After any change it calls
//! `settle`, the one place that works out what follows. Nothing here calls a handler: what a handler
//! must hear becomes a notice.

mod budget;
mod deadline;
mod direct;
mod ending;
mod file_source;
mod flow;
mod info;
mod input;
mod invariants;
mod kept;
mod layer;
mod life;
mod metered;
mod moving;
mod parcel;
mod queue;
mod reserved;
mod segment;
mod send;
mod settle;
mod state;
mod table;
mod transform;
mod transition;
mod wind_down;
mod write;
mod writer;

use twinloop_engine::Batch;
use twinloop_engine::file::{Buffer, Operation};

use self::deadline::Unconfirmed;
pub use self::ending::{CloseReason, Ending};
pub use self::flow::Guard;
use self::flow::Links;
pub use self::info::{ConnInfo, Paused};
pub use self::input::Input;
pub(crate) use self::input::Progress;
use self::kept::Kept;
pub use self::moving::MoveError;
pub(crate) use self::parcel::Parcel;
pub use self::parcel::{ConnState, Origin, OutputState};
pub use self::queue::Encoder;
pub(crate) use self::reserved::Place;
pub(crate) use self::segment::Source;
pub(crate) use self::state::{Conn, Results, Role, Route};
use self::table::Table;
pub use self::transform::{Leftover, Movable, Phase, Transform};
pub(crate) use self::transition::EndOfInput;
pub(crate) use self::writer::{Collect, Piece, SecondWriter};
use crate::buffers::Spare;
use crate::env::Env;
use crate::id::{ConnId, HandlerId, Slot};

/// A loop's connections. Outside this folder a connection changes only through these methods.
pub(crate) struct Conns {
    table: Table,
    links: Links,
    /// The connections to flush after the next before-sleep hook, and after the present one.
    to_flush: Vec<ConnId>,
    sealed: Vec<ConnId>,
    /// The connections whose send began in this turn.
    sending: Vec<ConnId>,
    /// Reads of cold files that output waits for, until the loop starts them.
    fetches: Vec<(ConnId, Operation<Buffer>)>,
    /// The connections whose input a callback has now. What it will leave is not known yet.
    being_read: Vec<Slot>,
    unconfirmed: Unconfirmed,
    spare_batches: Spare<Box<Batch>>,
    spare_inputs: Spare<Box<Kept>>,
    /// Bytes that ended connections have with the engine, which hands them back in the next wait.
    returning: usize,
    stopping: bool,
    /// The connections that a stop finishes once they are not in use.
    winding_down: Vec<ConnId>,
    /// The handlers that asked for that. It goes for connections that move in to them later, too.
    wound_down: Vec<HandlerId>,
}

impl Conns {
    pub fn new(loop_serial: u32, has_descriptors: bool) -> Self {
        Self {
            table: Table::new(loop_serial, has_descriptors),
            links: Links::default(),
            to_flush: Vec::new(),
            sealed: Vec::new(),
            sending: Vec::new(),
            fetches: Vec::new(),
            being_read: Vec::new(),
            unconfirmed: Unconfirmed::default(),
            spare_batches: Spare::default(),
            spare_inputs: Spare::default(),
            returning: 0,
            stopping: false,
            winding_down: Vec::new(),
            wound_down: Vec::new(),
        }
    }

    /// Makes a transition, and then whatever follows from it.
    #[inline]
    pub fn update<T>(
        &mut self,
        env: &mut Env,
        slot: Slot,
        change: impl FnOnce(&mut Conn) -> T,
    ) -> T {
        let outcome = change(&mut self.table[slot]);
        self.settle(env, slot);
        outcome
    }

    /// The connection that an id of the program's names.
    #[inline]
    pub fn get(&self, id: ConnId) -> Option<&Conn> {
        self.table.get(id)
    }

    /// The connection that an id of the loop's own names. It may have been given a new id since.
    #[inline]
    pub fn find(&self, id: ConnId) -> Option<&Conn> {
        self.table.find(id)
    }

    /// Whether an id comes from this loop, stale or not.
    #[inline]
    pub fn is_own(&self, id: ConnId) -> bool {
        id.loop_serial() == self.table.loop_serial()
    }

    /// The connection's present id.
    #[inline]
    pub fn id(&self, slot: Slot) -> ConnId {
        self.table.id(slot)
    }

    /// The present id of the other side of a connection's relay.
    pub fn partner_of(&self, id: ConnId) -> Option<ConnId> {
        let partner = self.get(id)?.partner()?;
        self.find(partner).map(|_| self.id(partner.slot))
    }

    /// The relays that have a side with `handler`, each once and with a dialled side last.
    pub fn relays_of(&self, handler: HandlerId) -> Vec<[ConnId; 2]> {
        let rank = |id: ConnId| (self[id.slot].role == Role::Dialled, id.slot);
        let relayed = self.select(|conn| conn.is_serving() && conn.partner().is_some());
        let pairs = relayed.into_iter().filter_map(|id| Some([id, self.partner_of(id)?]));
        pairs
            .filter(|[first, second]| rank(*first) < rank(*second))
            .filter(|sides| sides.iter().any(|side| self[side.slot].handler == handler))
            .collect()
    }

    /// The ids of those that `wanted` picks.
    pub fn select(&self, wanted: impl Fn(&Conn) -> bool) -> Vec<ConnId> {
        self.table.iter().filter(|(_, conn)| wanted(conn)).map(|(id, _)| id).collect()
    }

    /// How many there are, not counting refused clients.
    pub fn served(&self) -> usize {
        self.table.served()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }
}

impl std::ops::Index<Slot> for Conns {
    type Output = Conn;

    #[inline]
    fn index(&self, slot: Slot) -> &Conn {
        &self.table[slot]
    }
}
