//! Streams and listeners. Each is a handle to an entry in its runtime's tables.

mod buffer;
mod entry;
mod family;
mod handover;
mod listener;
mod lobby;
mod read;
mod stream;
mod table;
mod write;

use std::sync::Arc;
use std::{fmt, io};

pub use self::family::Family;
pub use self::listener::{AnyListener, Listener, TcpListener, UnixListener};
pub(super) use self::lobby::Listeners;
pub use self::read::OwnedReadHalf;
pub(super) use self::read::lend_input;
pub use self::stream::{AnyStream, Stream, TcpStream, UnixStream};
pub(super) use self::table::Streams;
pub use self::write::OwnedWriteHalf;
use super::runtime::Home;
use crate::Cx;

/// Where a stream's entry is.
#[derive(Clone)]
struct Link {
    home: Arc<Home>,
    key: usize,
}

impl Link {
    #[inline]
    fn with<T>(&self, run: impl FnOnce(&mut entry::Entry, &mut Cx) -> T) -> io::Result<T> {
        self.home.with(|state, cx| run(state.streams.entry(self.key), cx))
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.with(|entry, _| entry.conn) {
            Ok(conn) => conn.fmt(f),
            Err(_) => f.write_str(".."),
        }
    }
}
