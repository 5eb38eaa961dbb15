//! The writing half of a stream.

use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use super::closing::Dropped;
use super::entry::{Entry, Output, Wait};
use super::input::BULK;
use super::link::Link;
use super::remote_write::RemoteWrites;
use crate::task::executor::Executor;
use crate::task::lock;
use crate::task::remote::outside_its_tasks;
use crate::task::scheduler::{spend_budget, spend_on_bytes};
use crate::{Cx, Reply};

/// The most bytes that one write takes, and so the most by which it passes the high watermark.
pub(super) const MAX_WRITE: usize = 256 << 10;

/// The writing half of a [`Stream`](super::Stream). Dropping it sends what was written, then FIN.
///
/// A write goes into the connection's queue, which the loop sends at the end of the turn, so it
/// needs neither a `BufWriter` nor a `flush`. It waits while the queue is above the high
/// [watermark](crate::Limits::watermarks). `flush` and `shutdown` wait until the kernel has every
/// byte, which takes at least a turn. If the last write was still waiting for room, as when a
/// timeout cancelled it, `shutdown` returns at once, and the bytes follow as the peer reads.
pub struct OwnedWriteHalf {
    pub(super) link: Link,
    /// Locked only by the methods that take `&self`.
    remote: Mutex<Remote>,
}

/// What has been done from other threads since the half was last used on its loop.
#[derive(Default)]
struct Remote(Option<Box<RemoteWrites>>);

impl Entry {
    /// Waits until a write would be taken.
    #[inline]
    pub(super) fn poll_room(
        &mut self,
        cx: &mut Cx,
        task: &Context<'_>,
        wait: Wait,
    ) -> Poll<io::Result<()>> {
        if cx.writable(self.link.conn) {
            Poll::Ready(Ok(()))
        } else {
            self.wait_to_write(task, wait)
        }
    }

    fn poll_reserve(&mut self, cx: &mut Cx, task: &Context<'_>) -> Poll<io::Result<Reply>> {
        let conn = self.link.conn;
        if !cx.writable(conn) || cx.conn(conn).is_some_and(|it| it.has_too_many_replies_due()) {
            return self.wait_to_write(task, Wait::Shared);
        }
        ready!(spend_budget(task));
        self.note_write(true);
        Poll::Ready(Ok(cx.reserve(conn)))
    }

    fn wait_to_write<T>(&mut self, task: &Context<'_>, wait: Wait) -> Poll<io::Result<T>> {
        if matches!(self.output, Output::Shut | Output::Cut) || self.failure.is_some() {
            return wait.final_result(task, Err(self.error()));
        }
        // It is congested, or a callback is about to say why it has ended.
        self.output = Output::Blocked;
        wait.among(&mut self.writers, task)
    }

    #[inline]
    fn poll_write(
        &mut self,
        cx: &mut Cx,
        task: &Context<'_>,
        wait: Wait,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_room(cx, task, wait))?;
        let (mut taken, mut whole) = (0, true);
        for slice in slices {
            let len = slice.len().min(MAX_WRITE - taken);
            if len > 0 && !cx.write(self.link.conn, &slice[..len]) {
                return self.wait_to_write(task, wait);
            }
            taken += len;
            if len < slice.len() {
                whole = false;
                break;
            }
        }
        self.note_write(whole);
        Poll::Ready(Ok(taken))
    }

    /// Hands a large write straight to the kernel, which saves a copy. `None` leaves it to the queue.
    fn poll_write_directly(
        &mut self,
        cx: &mut Cx,
        task: &Context<'_>,
        slices: &[IoSlice<'_>],
        len: usize,
    ) -> Poll<io::Result<Option<usize>>> {
        // Queueing more would keep the queue from ever emptying, and every write would be copied.
        if self.kernel_is_full && cx.conn(self.link.conn).is_some_and(|conn| conn.queued() > 0) {
            return self.wait_to_write(task, Wait::Alone);
        }
        ready!(spend_on_bytes(task, len));
        let sent = cx.write_directly(self.link.conn, slices);
        self.kernel_is_full = sent == Some(0);
        let sent = sent.filter(|sent| *sent > 0);
        if let Some(sent) = sent {
            self.note_write(sent == len);
        }
        Poll::Ready(Ok(sent))
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Cx, task: &Context<'_>) -> Poll<io::Result<()>> {
        if self.lost_output {
            Wait::Alone.final_result(task, Err(self.error()))
        } else if cx.conn(self.link.conn).is_some_and(|conn| conn.queued() > 0) {
            self.writers.set(task)
        } else {
            Poll::Ready(Ok(()))
        }
    }

    pub(super) fn poll_shutdown(
        &mut self,
        cx: &mut Cx,
        task: &Context<'_>,
    ) -> Poll<io::Result<()>> {
        // On tokio such a write has filled the kernel and no more, so `shutdown` does not wait there.
        let was_blocked = self.output == Output::Blocked;
        if self.output != Output::Cut {
            self.output = Output::Shut;
            cx.shutdown_write(self.link.conn);
        }
        if was_blocked && !self.lost_output {
            Poll::Ready(Ok(()))
        } else {
            self.poll_flush(cx, task)
        }
    }
}

impl Remote {
    /// On the stream's loop, lets what other threads have written take its place in the queue.
    #[inline]
    fn settle(&mut self, link: &Link) {
        if self.0.is_some() && link.queue.is_current() {
            link.queue.visit(Executor::receive_messages);
            self.0 = None;
        }
    }

    /// Calls `here` in a task of the stream's loop, and `away` anywhere else.
    #[inline]
    fn poll<T>(
        &mut self,
        link: &Link,
        here: impl FnOnce(&mut Entry, &mut Cx) -> Poll<T>,
        away: impl FnOnce(&mut RemoteWrites) -> Poll<T>,
    ) -> Poll<T> {
        self.settle(link);
        link.with(here).unwrap_or_else(|| away(self.0.get_or_insert_default()))
    }

    #[inline]
    fn poll_write(
        &mut self,
        link: &Link,
        task: &Context<'_>,
        wait: Wait,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll(
            link,
            |entry, cx| entry.poll_write(cx, task, wait, slices),
            |remote| remote.poll_write(link, task, slices),
        )
    }
}

impl OwnedWriteHalf {
    pub(super) fn new(link: Link) -> Self {
        Self { link, remote: Mutex::default() }
    }

    #[inline]
    fn parts(&mut self) -> (&mut Remote, &Link) {
        (self.remote.get_mut().unwrap_or_else(PoisonError::into_inner), &self.link)
    }

    /// The link, for a call that must come after every write so far.
    pub(super) fn settled(&self) -> &Link {
        lock(&self.remote).settle(&self.link);
        &self.link
    }

    pub(super) fn poll_room(&self, task: &Context<'_>) -> Poll<io::Result<()>> {
        lock(&self.remote).poll(
            &self.link,
            |entry, cx| entry.poll_room(cx, task, Wait::Shared),
            |remote| remote.poll_room(&self.link, task),
        )
    }

    pub(super) fn poll_reserve(&self, task: &Context<'_>) -> Poll<io::Result<Reply>> {
        let here = self.settled().with(|entry, cx| entry.poll_reserve(cx, task));
        here.unwrap_or_else(|| Poll::Ready(Err(outside_its_tasks())))
    }

    pub(super) fn write_now(
        &self,
        task: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        lock(&self.remote).poll_write(&self.link, task, Wait::Never, slices)
    }
}

impl AsyncWrite for OwnedWriteHalf {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (remote, link) = self.get_mut().parts();
        let len = slices.iter().map(|slice| slice.len()).sum();
        if len >= BULK && remote.0.is_none() {
            let direct = link.queue.with(|state, cx| match state.streams.has_barrier {
                true => Poll::Ready(Ok(None)),
                false => state.streams.entry(link.key).poll_write_directly(cx, task, slices, len),
            });
            if let Some(sent) = ready!(direct.unwrap_or(Poll::Ready(Ok(None))))? {
                return Poll::Ready(Ok(sent));
            }
        }
        remote.poll_write(link, task, Wait::Alone, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (remote, link) = self.get_mut().parts();
        remote.poll(
            link,
            |entry, cx| entry.poll_flush(cx, task),
            |away| away.poll_flush(link, task),
        )
    }

    fn poll_shutdown(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (remote, link) = self.get_mut().parts();
        remote.poll(
            link,
            |entry, cx| entry.poll_shutdown(cx, task),
            |away| away.poll_shutdown(link, task),
        )
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        let (remote, link) = self.parts();
        let (key, why) = (link.key, Dropped::now());
        remote.settle(link);
        link.queue.update(move |state, cx| state.streams.drop_writer(cx, key, why));
    }
}

impl fmt::Debug for OwnedWriteHalf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedWriteHalf").field(&self.link).finish()
    }
}
