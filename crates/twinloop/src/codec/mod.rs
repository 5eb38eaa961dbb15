//! Handling input a message at a time.
//!
//! [`Decode::next`] yields each whole message, in place. It returns `None` while the connection is
//! not [ready](Cx::ready), and [rejects](Cx::reject) the connection if a message is bad or too
//! long.
//!
//! ```
//! use twinloop::codec::{Decode, Encode, Lines};
//! use twinloop::{ConnId, Cx, Handler, Input};
//!
//! struct Shout(Lines);
//!
//! impl Handler for Shout {
//!     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
//!         while let Some(line) = self.0.next(cx, conn, input) {
//!             self.0.send(cx, conn, &line.to_ascii_uppercase()).expect("a line has no newline");
//!         }
//!     }
//! }
//! ```
//!
//! [`Lines`] and [`LengthPrefixed`] keep no state, so one serves every connection.

mod length;
mod lines;
#[cfg(feature = "tokio-codec")]
mod tokio;

use std::io;

pub use self::length::LengthPrefixed;
pub use self::lines::{Line, Lines};
#[cfg(feature = "tokio-codec")]
pub use self::tokio::TokioCodec;
use crate::{ConnId, Cx, Input};

/// The default limit on a message, in bytes.
const DEFAULT_MAX_LEN: usize = 1 << 20;

/// Cuts input into messages.
pub trait Decode {
    /// One message, which may borrow the input.
    type Message<'a>;

    /// Consumes the next message, if all of it is there. Call this instead of
    /// [`next`](Self::next) to answer an error yourself.
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> io::Result<Option<Self::Message<'a>>>;

    /// Like `decode`, when no more input will come. By default a partial message is an error.
    fn decode_end<'a>(&mut self, input: &mut Input<'a>) -> io::Result<Option<Self::Message<'a>>> {
        match self.decode(input)? {
            None if !input.is_empty() => Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the input ended inside a message",
            )),
            message => Ok(message),
        }
    }

    /// The next message for [`on_data`](crate::Handler::on_data) to handle, if the connection is
    /// ready for one. An error [rejects](Cx::reject) the connection.
    #[inline]
    fn next<'a>(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        input: &mut Input<'a>,
    ) -> Option<Self::Message<'a>> {
        if cx.ready(conn) { or_reject(cx, conn, self.decode(input)) } else { None }
    }

    /// The next message for [`on_end`](crate::Handler::on_end) to handle. Wrap that callback's
    /// `rest` in `Input::new`, and call this until it returns `None`. An error
    /// [rejects](Cx::reject) the connection.
    fn next_at_end<'a>(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        rest: &mut Input<'a>,
    ) -> Option<Self::Message<'a>> {
        or_reject(cx, conn, self.decode_end(rest))
    }
}

#[inline]
fn or_reject<T>(cx: &mut Cx, conn: ConnId, decoded: io::Result<Option<T>>) -> Option<T> {
    decoded.unwrap_or_else(|error| {
        cx.reject(conn, error);
        None
    })
}

/// Frames messages of type `M`.
pub trait Encode<M> {
    /// Queues `message` as one write, and returns what [`Cx::write`] does.
    ///
    /// # Errors
    ///
    /// If the message cannot be framed. Nothing is written.
    fn send(&mut self, cx: &mut Cx, conn: ConnId, message: M) -> io::Result<bool>;
}

#[cold]
fn too_long(what: &str, limit: usize) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("a {what} is longer than the limit of {limit} bytes"),
    )
}
