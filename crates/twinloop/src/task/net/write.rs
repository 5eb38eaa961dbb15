//! The writing half of a stream.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread;

use tokio::io::AsyncWrite;

use super::Link;
use super::entry::{Entry, Flags};
use crate::Cx;
use crate::task::runtime::Release;

/// The most bytes that one write takes, and so the most by which it passes the high watermark.
const MAX_WRITE: usize = 256 << 10;

/// The writing half of a [`Stream`](super::Stream). Dropping it sends what was written, then FIN.
///
/// A write goes into the connection's queue, which the loop sends at the end of the turn, so it
/// needs neither a `BufWriter` nor a `flush`. It waits while the queue is above the high
/// [watermark](crate::Limits::watermarks). `flush` and `shutdown` wait until the kernel has every
/// byte, which takes at least a turn.
#[derive(Debug)]
pub struct OwnedWriteHalf {
    pub(super) link: Link,
}

impl Entry {
    #[inline]
    fn poll_write(
        &mut self,
        cx: &mut Cx,
        task: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if cx.writable(self.conn) {
            let mut room = MAX_WRITE;
            let queued = slices.iter().all(|slice| {
                let len = slice.len().min(room);
                room -= len;
                len == 0 || cx.write(self.conn, &slice[..len])
            });
            if queued {
                return Poll::Ready(Ok(MAX_WRITE - room));
            }
        }
        match self.is(Flags::SHUT) || self.failure.is_some() {
            true => Poll::Ready(Err(self.error())),
            // It is congested, or a callback is about to say why it has ended.
            false => self.wait_to_write(task),
        }
    }

    fn poll_flush(&mut self, cx: &mut Cx, task: &Context<'_>) -> Poll<io::Result<()>> {
        if self.is(Flags::LOST) {
            Poll::Ready(Err(self.error()))
        } else if cx.conn(self.conn).is_some_and(|conn| conn.queued() > 0) {
            self.wait_to_write(task)
        } else {
            Poll::Ready(Ok(()))
        }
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
        self.link.with(|entry, cx| entry.poll_write(cx, task, slices))?
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.link.with(|entry, cx| entry.poll_flush(cx, task))?
    }

    fn poll_shutdown(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.link.with(|entry, cx| {
            entry.flags.insert(Flags::SHUT);
            cx.shutdown_write(entry.conn);
            entry.poll_flush(cx, task)
        })?
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        let (key, panicking) = (self.link.key, thread::panicking());
        self.link.home.release(Release::Writer { key, panicking });
    }
}
