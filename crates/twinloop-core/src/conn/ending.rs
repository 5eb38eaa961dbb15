use std::{fmt, io};

use strum::{EnumDiscriminants, VariantNames};

use crate::stats::Closes;

/// How a connection ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ending {
    /// The first error or other cause.
    pub reason: CloseReason,
    /// Bytes that were written and never handed to the kernel.
    pub unsent: usize,
    /// Input that was never consumed, if the handler [asked](crate::ConnView::keep_input_for_close).
    pub unconsumed: Vec<u8>,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unsent {
            0 => self.reason.fmt(f),
            unsent => write!(f, "{}, with {unsent} bytes unsent", self.reason),
        }
    }
}

/// Why a connection ended. The limits and timeouts are those of [`Limits`](crate::Limits).
#[derive(Debug, thiserror::Error, EnumDiscriminants)]
#[strum_discriminants(name(Kind), vis(), derive(VariantNames), strum(serialize_all = "snake_case"))]
#[non_exhaustive]
pub enum CloseReason {
    /// This side finished first, and the peer followed.
    #[error("closed")]
    Closed,
    /// The peer finished first, and this side followed.
    #[error("closed by the peer")]
    PeerClosed,
    /// It closed in good order while the loop was stopping.
    #[error("closed at shutdown")]
    Shutdown,
    /// It was [detached](crate::Cx::detach), and goes on elsewhere under another id.
    #[error("moved elsewhere")]
    Moved,
    /// [`Cx::abort`](crate::Cx::abort) or [`Cx::cut`](crate::Cx::cut) was called.
    #[error("aborted")]
    Aborted,
    /// Reading or writing failed, as after a reset.
    #[error("{0}")]
    Error(io::Error),
    /// The peer broke the protocol: a transform failed, or [`Cx::reject`](crate::Cx::reject) was
    /// called.
    #[error("{0}")]
    Protocol(io::Error),
    /// The peer closed without the transform's end marker, such as TLS's close_notify, so the
    /// input may have been cut short.
    #[error("the peer closed without ending the session, so its data may be truncated")]
    Truncated,
    /// The transform's handshake did not finish in time.
    #[error("the handshake timed out")]
    HandshakeTimeout,
    /// The other side of its relay broke or could not be dialled.
    #[error("the other side of the relay broke")]
    RelayBroken,
    /// Its relay was closed in one direction, and silent in the other for too long.
    #[error("the half-closed relay was silent for too long")]
    HalfClosedTimeout,
    /// Nothing was received or sent for the idle timeout.
    #[error("idle for too long")]
    IdleTimeout,
    /// The peer acknowledged none of the waiting output for the stall timeout.
    #[error("the peer stopped reading")]
    Stalled,
    /// The peer received everything, but did not close within the linger time.
    #[error("the peer did not close in time")]
    LingerTimeout,
    /// The queued output passed the hard limit, or stayed above the soft one.
    #[error("too much output was queued")]
    OutputLimit,
    /// The handler left or needed more input than the limit.
    #[error("a message was longer than the input limit")]
    InputLimit,
    /// The loop's buffers passed their budget, and this connection held the most.
    #[error("the loop ran out of buffer memory")]
    MemoryLimit,
    /// A [`Reply`](crate::Reply) was dropped. Or another loop completed a reply or wrote to the
    /// connection, and then failed before its before-sleep hook had succeeded.
    #[error("a reply was dropped before it could be sent")]
    ReplyDropped,
    /// One of its callbacks panicked.
    #[error("a callback panicked")]
    Panicked,
    /// It was still open when the drain time ran out, or when the loop failed or was dropped.
    #[error("the loop stopped first")]
    LoopStopped,
}

impl CloseReason {
    /// Whether both sides finished in good order or it moved, with no error, limit or deadline.
    pub fn is_clean(&self) -> bool {
        matches!(self, Self::Closed | Self::PeerClosed | Self::Shutdown | Self::Moved)
    }
}

const _: () = assert!(Kind::VARIANTS.len() <= size_of::<Closes>() / size_of::<u64>());

impl Closes {
    pub(crate) fn count(&mut self, reason: &CloseReason) {
        self.0[Kind::from(reason) as usize] += 1;
    }

    /// Every reason's name, such as `peer_closed`, and its count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        Kind::VARIANTS.iter().copied().zip(self.0)
    }
}

impl fmt::Debug for Closes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().filter(|(_, count)| *count > 0)).finish()
    }
}
