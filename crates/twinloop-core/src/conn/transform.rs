//! A layer between a connection's handler and its socket, such as TLS.

use std::any::{Any, TypeId};
use std::io::{self, IoSlice};

use super::Encoder;

/// Bytes in and bytes out, between a handler and its socket; see
/// [`Cx::set_transform`](crate::Cx::set_transform).
///
/// An error closes the connection with [`Protocol`](crate::CloseReason::Protocol). `encode` is then
/// called once more, with nothing, so that the transform can tell the peer why. If that call
/// produces no bytes, the peer is reset.
pub trait Transform: Any {
    /// Takes all of `wire`, which may be empty, and appends what it yields to `plain`.
    fn decode(&mut self, wire: &[u8], plain: &mut Encoder<'_>) -> io::Result<()>;

    /// Appends to `wire` any messages of its own, and the encoding of all of `plain`. During the
    /// handshake `plain` is empty.
    fn encode(&mut self, plain: &[IoSlice<'_>], wire: &mut Encoder<'_>) -> io::Result<()>;

    /// Appends its end marker, if it has one. Nothing is encoded afterwards.
    fn finish(&mut self, _wire: &mut Encoder<'_>) -> io::Result<()> {
        Ok(())
    }

    /// How far it has got.
    fn phase(&self) -> Phase {
        Phase::Open
    }

    /// Whether it has messages of its own for `encode` to send.
    fn has_output(&self) -> bool {
        false
    }

    /// Whether the input would be incomplete if it ended here.
    fn expects_more(&self) -> bool {
        false
    }

    /// How many bytes it keeps between calls, such as part of a record. They count towards
    /// [`max_buffered`](crate::Builder::max_buffered).
    fn buffered(&self) -> usize {
        0
    }

    /// Whether its connection may [move](crate::Cx::detach) to another loop. By default it may not.
    /// A transform that is `Send` opts in with `Some(Movable::new(self))`.
    fn movable(&self) -> Option<Movable> {
        None
    }
}

/// Proof that a [`Transform`] is `Send`; see [`Transform::movable`].
#[derive(Clone, Copy, Debug)]
pub struct Movable {
    of: TypeId,
    cast: fn(Box<dyn Any>) -> Box<dyn Transform + Send>,
}

impl Movable {
    /// The proof for the type of `transform`. It does not hold for one that wraps it.
    pub fn new<T: Transform + Send>(_transform: &T) -> Self {
        Self {
            of: TypeId::of::<T>(),
            cast: |transform| transform.downcast::<T>().expect("the type has been checked"),
        }
    }

    pub(super) fn of(transform: &dyn Transform) -> Option<Self> {
        transform.movable().filter(|proof| proof.of == (transform as &dyn Any).type_id())
    }

    pub(super) fn cast(self, transform: Box<dyn Transform>) -> Box<dyn Transform + Send> {
        (self.cast)(transform)
    }
}

/// How far a [`Transform`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It cannot carry data yet. Writes wait.
    Handshake,
    /// It carries data.
    Open,
    /// It has read the peer's end marker, and still carries writes.
    Ended,
}

/// What becomes of input that is unconsumed when a transform is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftover {
    /// It is the transform's first input. This suits a new connection, and MySQL, whose client
    /// starts the handshake without waiting.
    Feed,
    /// It closes the connection. This suits SMTP and Postgres, where it would be an injection.
    Refuse,
}
