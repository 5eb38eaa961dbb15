//! A connection between loops, as the program holds it.

use std::{fmt, io};

use twinloop_engine::{Socket, sys};

use super::StopGuard;
use crate::conn::{ConnState, Parcel};
use crate::descriptors::Claim;
use crate::listener::LimitPlace;

/// A connection that belongs to no loop; see [`Cx::detach`](crate::Cx::detach). It is `Send`.
///
/// While it exists, it counts towards the connection limit, and the loop that it left keeps
/// running, as for a [`StopGuard`]. Dropping it resets the peer.
#[must_use = "dropping it resets the connection"]
pub struct Detached {
    pub(super) parcel: Box<Parcel>,
    pub(super) place: LimitPlace,
    pub(super) work: Option<StopGuard>,
    _descriptor: Claim,
}

impl Detached {
    pub(super) fn new(parcel: Parcel, place: LimitPlace) -> Self {
        Self { parcel: Box::new(parcel), place, work: None, _descriptor: Claim::new(1) }
    }

    /// Puts together a connection that was taken apart, as by another process. It gets the limits
    /// of the listener that has its local address, or else those of the loop that attaches it. It is
    /// reset if this process dies before it has sent FIN.
    pub fn from_socket(socket: impl Into<socket2::Socket>, state: ConnState) -> io::Result<Self> {
        let socket = socket.into();
        // This fails only on a socket that is dead already, which reading reports.
        let _ = socket.set_linger(Some(std::time::Duration::ZERO));
        sys::prepare_for_adoption(&socket)?;
        Ok(Self::new(Parcel::new(socket, state), LimitPlace::NONE))
    }

    /// Its address, its buffered bytes and how far each direction has got.
    pub fn state(&self) -> &ConnState {
        &self.parcel.state
    }

    /// Puts bytes in front of its unread input, for code that had buffered them itself.
    pub fn unread(&mut self, bytes: &[u8]) {
        self.parcel.state.unread.splice(..0, bytes.iter().copied());
    }

    /// The socket, to pass a duplicate to another process. It is set to be reset when its last
    /// descriptor closes. There is none under a transform, or in a simulation.
    pub fn socket(&self) -> Option<&socket2::Socket> {
        self.parcel.plain_socket()
    }

    /// Closes this descriptor and leaves the socket as it is, for whoever has a duplicate.
    pub fn hand_over(mut self) {
        self.parcel.take_socket();
    }

    /// Takes it apart, for code that uses no loop. The socket is non-blocking, and converts into a
    /// `TcpStream` or a `UnixStream`. The state has the bytes that are still to be read and sent.
    ///
    /// # Errors
    ///
    /// Gives it back, whole, if it has no [`socket`](Self::socket).
    pub fn into_socket(mut self) -> Result<(socket2::Socket, ConnState), Self> {
        if self.socket().is_some()
            && let Some(Socket::Os(socket)) = self.parcel.take_socket()
        {
            // These undo what the loop set for itself, and fail only on a socket that is dead.
            let _ = (socket.set_linger(None), socket.set_read_timeout(None));
            let vacant = ConnState::new(self.state().peer.clone());
            return Ok((socket, std::mem::replace(&mut self.parcel.state, vacant)));
        }
        Err(self)
    }
}

impl fmt::Debug for Detached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Detached").field("peer", &self.state().peer).finish_non_exhaustive()
    }
}
