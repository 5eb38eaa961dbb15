//! Reading and writing through a shared reference, in the style of readiness and tries.

use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::task::{Context, Poll};

use bytes::BufMut;
use tokio::io::ReadBuf;

use super::entry::Wait;
use super::{OwnedReadHalf, OwnedWriteHalf, Stream};
use crate::Reply;
use crate::task::waiters::attempt;

impl OwnedReadHalf {
    fn try_with(&self, read: impl FnOnce(&[u8]) -> usize) -> io::Result<usize> {
        attempt(|task| {
            self.poll_shared(task, Wait::Never, |bytes| {
                let len = read(bytes);
                (len, len)
            })
        })
    }
}

/// Gives a type the reading methods of the half that `$half` finds.
macro_rules! reading_methods {
    ($self:ident => $half:expr) => {
        /// Waits until a read would not wait.
        pub async fn readable(&self) -> io::Result<()> {
            poll_fn(|task| self.poll_read_ready(task)).await
        }

        /// [`readable`](Self::readable), for hand-written futures.
        pub fn poll_read_ready(&$self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
            // An error is left for the read to report.
            let _ = std::task::ready!($half.poll_shared(task, Wait::Shared, |_| (0, ())));
            Wait::Shared.final_result(task, Ok(()))
        }

        /// Reads what has arrived, or fails with `WouldBlock`. It gives 0 at the end of input.
        pub fn try_read(&self, into: &mut [u8]) -> io::Result<usize> {
            self.try_read_buf(&mut { into })
        }

        /// Like [`try_read`](Self::try_read), into the free space of a buffer.
        pub fn try_read_buf<B: BufMut>(&$self, into: &mut B) -> io::Result<usize> {
            $half.try_with(|bytes| {
                let len = bytes.len().min(into.remaining_mut());
                into.put_slice(&bytes[..len]);
                len
            })
        }

        /// Like [`try_read`](Self::try_read), into several slices.
        pub fn try_read_vectored(&$self, into: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
            $half.try_with(|mut bytes| bytes.read_vectored(into).unwrap_or_default())
        }

        /// Waits for input and copies it, leaving it to be read.
        pub async fn peek(&self, into: &mut [u8]) -> io::Result<usize> {
            poll_fn(|task| self.poll_peek(task, &mut ReadBuf::new(into))).await
        }

        /// [`peek`](Self::peek), for hand-written futures.
        pub fn poll_peek(
            &$self,
            task: &mut Context<'_>,
            into: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<usize>> {
            $half.top_up(into.remaining());
            let peeked = $half.poll_shared(task, Wait::Shared, |bytes| {
                let len = bytes.len().min(into.remaining());
                into.put_slice(&bytes[..len]);
                (0, len)
            });
            // A task that peeks until it has enough must let the rest arrive.
            Wait::Shared.final_result(task, std::task::ready!(peeked))
        }
    };
}

macro_rules! writing_methods {
    ($self:ident => $half:expr) => {
        /// Waits until a write would not wait.
        pub async fn writable(&self) -> io::Result<()> {
            poll_fn(|task| self.poll_write_ready(task)).await
        }

        /// [`writable`](Self::writable), for hand-written futures.
        pub fn poll_write_ready(&$self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
            // An error is left for the write to report.
            $half.poll_room(task).map(|_| Ok(()))
        }

        /// [Reserves](crate::Cx::reserve) the next place in the output, for a reply that any loop or
        /// thread can complete. It waits as a write does, and while too many replies are due, so a
        /// client that does not read is pushed back on. It is cancel-safe.
        ///
        /// # Errors
        ///
        /// As for a write, and outside the tasks of the stream's loop.
        pub async fn reserve(&$self) -> io::Result<Reply> {
            poll_fn(|task| $half.poll_reserve(task)).await
        }

        /// Queues bytes, or fails with `WouldBlock` if the queue is above the high watermark.
        pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
            self.try_write_vectored(&[IoSlice::new(bytes)])
        }

        /// Like [`try_write`](Self::try_write), from several slices.
        pub fn try_write_vectored(&$self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
            attempt(|task| $half.write_now(task, slices))
        }
    };
}

impl OwnedReadHalf {
    reading_methods!(self => self);
}

impl OwnedWriteHalf {
    writing_methods!(self => self);
}

impl<A> Stream<A> {
    reading_methods!(self => self.reader);
    writing_methods!(self => self.writer);
}
