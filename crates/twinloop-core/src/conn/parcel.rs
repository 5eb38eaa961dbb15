//! A connection that belongs to no loop.

use std::time::Duration;

use twinloop_engine::{Address, Socket};

use super::layer::PackedLayer;
use super::{CloseReason, Role};
use crate::limits::{Account, Limits};

/// What a loop knew of a [detached](crate::Detached) connection, in a form that can be stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnState {
    /// The other end's address, as [`peer_addr`](crate::ConnView::peer_addr) gave it.
    pub peer: Address,
    /// This end's address, if a proxy in between has [reported](crate::ConnView::set_addresses) one.
    pub reported_local: Option<Address>,
    /// How it came to be.
    pub origin: Origin,
    /// Bytes that were read and not consumed. They come before any in the socket.
    pub unread: Vec<u8>,
    /// Whether the peer has finished sending.
    pub input_ended: bool,
    /// Bytes that were written and not handed to the kernel.
    pub unsent: Vec<u8>,
    /// Whether more can be written.
    pub output: OutputState,
    /// The time since it was accepted or dialled.
    pub age: Duration,
    /// The bytes that it has read, `unread` included.
    pub bytes_read: u64,
    /// The bytes that it has handed to the kernel.
    pub bytes_written: u64,
}

impl ConnState {
    /// The state of a connection that has just been adopted.
    pub fn new(peer: Address) -> Self {
        Self {
            peer,
            reported_local: None,
            origin: Origin::Adopted,
            unread: Vec::new(),
            input_ended: false,
            unsent: Vec::new(),
            output: OutputState::Open,
            age: Duration::ZERO,
            bytes_read: 0,
            bytes_written: 0,
        }
    }
}

/// How a connection came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It was accepted, and has a place under the connection limit.
    Accepted,
    /// It was adopted, or accepted by a listener that is exempt from the limit.
    Adopted,
    /// It was dialled.
    Dialled,
}

impl Origin {
    pub(super) fn of(role: Role) -> Self {
        match role {
            Role::Counted => Self::Accepted,
            Role::Dialled => Self::Dialled,
            Role::Uncounted | Role::Refused => Self::Adopted,
        }
    }

    pub(super) fn role(self) -> Role {
        match self {
            Self::Accepted => Role::Counted,
            Self::Adopted => Role::Uncounted,
            Self::Dialled => Role::Dialled,
        }
    }
}

/// How far a connection's output has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputState {
    /// It takes writes.
    Open,
    /// FIN is to follow the unsent bytes.
    Ending,
    /// FIN has been sent.
    Ended,
}

/// Its socket has a linger time of 0, so that it is reset if its holder dies or fails to attach it.
pub(crate) struct Parcel {
    /// Taken only as the parcel is used up.
    pub(super) socket: Option<Socket>,
    pub state: ConnState,
    /// `None` for those of the loop that takes it.
    pub limits: Option<Limits>,
    pub(super) layer: Option<PackedLayer>,
    pub(super) accounts: Option<[Account; 2]>,
    pub(super) reason: Option<CloseReason>,
    /// Whether a producer waits for `on_writable`.
    pub(super) congested: bool,
    /// Whether the linger time stays at 0 once it is attached.
    pub(super) resets_on_crash: bool,
}

impl Parcel {
    pub fn new(socket: socket2::Socket, state: ConnState) -> Self {
        Self {
            socket: Some(Socket::Os(socket)),
            // Whoever sent it cannot tell the peer if this process dies with the unsent bytes.
            resets_on_crash: state.output != OutputState::Ended,
            state,
            limits: None,
            layer: None,
            accounts: None,
            reason: None,
            congested: false,
        }
    }

    /// The socket, if it and the state are the whole connection.
    pub fn plain_socket(&self) -> Option<&socket2::Socket> {
        match &self.socket {
            Some(Socket::Os(socket)) if self.layer.is_none() => Some(socket),
            _ => None,
        }
    }

    /// Takes the socket out, so that a drop does not reset it.
    pub fn take_socket(&mut self) -> Option<Socket> {
        self.socket.take()
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if let Some(socket) = self.socket.take() {
            socket.reset();
        }
    }
}
