//! SIGINT and SIGTERM, heard as bytes on a socket pair so that no thread has to wait for them.

use std::io;
use std::os::unix::net::UnixStream;

use signal_hook::SigId;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level::{pipe, unregister};

use crate::conn::State;
use crate::{Builder, ConnId, Cx, Loop};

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

    fn register(&mut self, cx: &mut Cx) -> io::Result<()> {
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

impl Builder {
    /// Makes SIGINT and SIGTERM stop the loops with a drain, and a second signal stop them at once.
    /// Off by default.
    ///
    /// The signals' default action, ending the process, does not come back afterwards.
    pub fn stop_on_signals(mut self, stop: bool) -> Self {
        self.stop_on_signals = stop;
        self
    }

    /// Every loop listens for itself, as any of them may be the last one running.
    pub(crate) fn watch_signals(&self, lp: &mut Loop) -> io::Result<()> {
        if !self.stop_on_signals {
            return Ok(());
        }
        let house = crate::Key::<crate::handler::House>::new(crate::handler::HOUSE);
        lp.with(house, |house, cx| house.signals.register(cx))
    }
}
