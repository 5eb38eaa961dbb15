//! `Cx`: bulk reads and writes that skip the loop's buffers.

use std::io::IoSlice;

use bytes::BufMut;

use super::Cx;
use crate::id::ConnId;

/// Bulk transfers with no copy. They are worthwhile from about 16 KiB a call, and work only on a
/// plain socket of the operating system: elsewhere they return `None`, and the usual way still
/// works.
impl Cx {
    /// Reads from the socket straight into `into`, and returns how many bytes, which is never 0.
    ///
    /// The first call only asks the engine to stop reading. After that, `on_data` is called with no
    /// bytes whenever the socket is ready, and reads there work, up to about 1 MiB. If it reads
    /// little or nothing, the engine takes over again, and reports the end of input as usual.
    ///
    /// Inside `on_data`, consume what was offered first.
    #[inline]
    pub fn read_directly(&mut self, conn: ConnId, into: &mut impl BufMut) -> Option<usize> {
        self.on_live(conn, |conns, env, slot| conns.read_directly(env, slot, into))?
    }

    /// Hands the kernel as much of `slices` as it takes now, and returns how many bytes that was.
    /// Like [`flush`](Self::flush), it does not wait for the before-sleep hook.
    ///
    /// It returns `None` if output is queued or held, or the connection takes no writes.
    pub fn write_directly(&mut self, conn: ConnId, slices: &[IoSlice<'_>]) -> Option<usize> {
        if self.env.failure.is_some() {
            return None;
        }
        self.on_live(conn, |conns, env, slot| conns.write_directly(env, slot, slices))?
    }
}
