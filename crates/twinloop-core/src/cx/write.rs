//! `Cx`: a connection's output.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{Cx, Topic};
use crate::conn::{Conns, Encoder, Guard};
use crate::id::ConnId;
use crate::notice::Effect;
use crate::remote::{RemoteWriter, WriteMode};

/// Writing. A write is queued whole, and a turn's writes leave together after the before-sleep
/// hook.
///
/// Each `write` method returns `false`, and drops the bytes, if the id is stale, the connection is
/// closing, shut down or failed, or the write has taken it past a memory limit.
impl Cx {
    /// Queues `bytes`. They are copied, unless they are a large part of the [`Input`](crate::Input)
    /// that is being offered: those are sent from the read buffer itself.
    #[inline]
    pub fn write(&mut self, conn: ConnId, bytes: impl AsRef<[u8]>) -> bool {
        self.conns.write(&mut self.env, conn, bytes.as_ref())
    }

    /// [`write`](Self::write) with no result, for a closure that has to return `()`.
    #[inline]
    pub fn put(&mut self, conn: ConnId, bytes: impl AsRef<[u8]>) {
        self.write(conn, bytes);
    }

    /// Queues several slices, such as a header and a body, as one [write](Self::write).
    #[inline]
    pub fn write_vectored(&mut self, conn: ConnId, slices: &[&[u8]]) -> bool {
        self.conns.write_slices(&mut self.env, conn, slices)
    }

    /// Queues `bytes` without copying them, unless they are under 2 KiB.
    pub fn write_owned(&mut self, conn: ConnId, bytes: Vec<u8>) -> bool {
        self.conns.write_owned(&mut self.env, conn, bytes)
    }

    /// [`write_owned`](Self::write_owned) with no result.
    pub fn put_owned(&mut self, conn: ConnId, bytes: Vec<u8>) {
        self.write_owned(conn, bytes);
    }

    /// Queues `bytes` by reference, or copies them if they are under 2 KiB. However many
    /// connections are given the same bytes, they count once towards the loop's memory budget.
    pub fn write_shared(&mut self, conn: ConnId, bytes: &Bytes) -> bool {
        self.conns.write_shared(&mut self.env, conn, bytes)
    }

    /// Lets `encode` build one write in the queue itself. It is not called if the write would be
    /// dropped.
    ///
    /// ```
    /// # fn reply(cx: &mut twinloop::Cx, conn: twinloop::ConnId, count: u64) {
    /// cx.write_with(conn, |out| write!(out, ":{count}\r\n"));
    /// # }
    /// ```
    #[inline]
    pub fn write_with(&mut self, conn: ConnId, encode: impl FnOnce(&mut Encoder<'_>)) -> bool {
        self.conns.write_with(&mut self.env, conn, encode)
    }

    /// Queues a range of a file, in order with other writes, and returns as they do.
    ///
    /// What is in the page cache goes by `sendfile` where it can, and otherwise, as under a transform,
    /// is copied a piece at a time. What is not is read by a [file operation](Self::disk), while the
    /// loop goes on. The range counts towards the watermarks but not the memory limits. If the file
    /// cannot be read, or ends early, the connection is reset with that error.
    pub fn write_file(
        &mut self,
        conn: ConnId,
        file: impl Into<Arc<File>>,
        range: Range<u64>,
    ) -> bool {
        self.conns.write_file(&mut self.env, conn, file.into(), range)
    }

    /// Whether the connection takes writes.
    #[inline]
    pub fn is_open(&self, conn: ConnId) -> bool {
        self.conns.get(conn).is_some_and(|conn| conn.takes_writes())
    }

    /// Whether the connection takes writes and its backlog is not above the high watermark.
    ///
    /// A producer writes while this holds, and goes on in
    /// [`on_writable`](crate::Handler::on_writable).
    #[inline]
    pub fn writable(&self, conn: ConnId) -> bool {
        self.conns.get(conn).is_some_and(|conn| conn.is_writable())
    }

    /// Starts to send what is queued now, without waiting for the before-sleep hook. Output that is
    /// [held](Self::hold_output) stays.
    pub fn flush(&mut self, conn: ConnId) {
        if self.env.failure.is_none() {
            self.on_live(conn, Conns::flush);
        }
    }

    /// Keeps back what is written to the connection from here on, and its FIN, until the guard is
    /// dropped or [released](Self::release). Held output counts towards the watermarks and the
    /// limits on memory, but the wait does not count towards any timeout.
    pub fn hold_output(&mut self, conn: ConnId) -> Guard {
        self.conns.guard(&mut self.env, conn, Effect::HoldOutput(0))
    }

    /// Like [`hold_output`](Self::hold_output), and it also keeps back the replies that were
    /// [reserved](Self::reserve) earlier and are completed from here on.
    pub fn hold_output_and_replies(&mut self, conn: ConnId) -> Guard {
        self.conns.guard(&mut self.env, conn, Effect::HoldReplies(0))
    }

    /// How many times the before-sleep hooks have begun. At a
    /// [`Trigger::Barrier`](crate::Trigger::Barrier), output that was queued at a lower count may be sent.
    #[inline]
    pub fn barriers(&self) -> u64 {
        self.env.stats.turns
    }

    /// A writer for other threads, or `None` if the connection takes no more writes.
    ///
    /// ```
    /// # use twinloop::*;
    /// # fn stream(cx: &mut Cx, conn: ConnId) {
    /// if let Some(writer) = cx.remote_writer(conn, WriteMode::Queued) {
    ///     std::thread::spawn(move || (0..100).try_for_each(|n| writer.write_blocking(format!("{n}\n"))));
    /// }
    /// # }
    /// ```
    pub fn remote_writer(&mut self, conn: ConnId, mode: WriteMode) -> Option<RemoteWriter> {
        let ask = || self.inbox.waker(Topic::RemoteWriter(conn));
        self.remotes.writer(&mut self.env, &mut self.conns, conn, mode, ask)
    }
}
