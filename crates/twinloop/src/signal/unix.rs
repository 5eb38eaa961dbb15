//! SIGINT and SIGTERM, heard as bytes on a socket pair so that no thread has to wait for them.

use std::io;
use std::os::unix::net::UnixStream;

use signal_hook::SigId;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level::{pipe, unregister};

use crate::conn::State;
use crate::{ConnId, Cx};

/// The loop's registrations, which end with it.
#[derive(Default)]
pub(crate) struct Signals {
    registered: Vec<SigId>,
    conn: Option<ConnId>,
    heard: usize,
}

impl Signals {
    /// Takes note of `count` bytes on one of the loop's own connections.
    pub fn on_data(&mut self, cx: &mut Cx, conn: ConnId, count: usize) {
        if self.conn == Some(conn) {
            self.heard += count;
            if self.heard == 1 { cx.stop() } else { cx.control().stop_now() }
        }
    }

    pub(super) fn register(&mut self, cx: &mut Cx) -> io::Result<()> {
        let (reader, writer) = UnixStream::pair()?;
        for signal in [SIGINT, SIGTERM] {
            self.registered.push(pipe::register(signal, writer.try_clone()?)?);
        }
        let conn = cx.adopt_as(reader.into(), State::BACKGROUND)?;
        cx.conn(conn).into_iter().for_each(|mut conn| conn.set_limits(crate::Limits::new()));
        self.conn = Some(conn);
        Ok(())
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.registered.drain(..).for_each(|id| _ = unregister(id));
    }
}
