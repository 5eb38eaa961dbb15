use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::rt::{self, ReadBufCursor};
use tokio::io::AsyncWrite;

use super::activity::{PREFACE, Requests};
use crate::task::Stream;

/// A stream with hyper's I/O traits.
///
/// Its `flush` does not wait: hyper flushes after every message, and the loop sends what was written
/// in any case.
#[derive(Debug)]
pub struct Io<A> {
    stream: Stream<A>,
    pub(super) negotiated_http2: bool,
    role: Role,
}

#[derive(Debug)]
enum Role {
    /// Nothing has been written yet.
    Unknown,
    Http2Client(Box<Requests>),
    Other,
}

impl<A> Io<A> {
    /// Wraps a stream. Its reads no longer fail at a stop, so that requests under way can be
    /// answered. Drive a server's connection with [`graceful`](crate::task::graceful), which closes
    /// idle ones.
    pub fn new(stream: Stream<A>) -> Self {
        stream.keep_reading_at_stop();
        Self { stream, negotiated_http2: false, role: Role::Unknown }
    }

    /// The stream.
    pub fn inner(&self) -> &Stream<A> {
        &self.stream
    }

    /// Unwraps the stream, as after an upgrade.
    pub fn into_inner(self) -> Stream<A> {
        self.stream
    }
}

impl<A> rt::Read for Io<A> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        mut into: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, role, .. } = &mut *self;
        let became_idle = ready!(stream.halves().0.poll_read_with(task, |_, bytes| {
            let fitting = &bytes[..bytes.len().min(into.remaining())];
            into.put_slice(fitting);
            let Role::Http2Client(requests) = role else { return (fitting.len(), false) };
            requests.on_received(fitting);
            (fitting.len(), !requests.any())
        }))?;
        if became_idle {
            stream.set_idle(true);
        }
        Poll::Ready(Ok(()))
    }
}

impl<A> rt::Write for Io<A> {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, role, .. } = &mut *self;
        let written = ready!(Pin::new(&mut *stream).poll_write_vectored(task, slices))?;
        if let (Role::Unknown, [first, ..]) = (&role, slices) {
            *role = match first.starts_with(PREFACE) {
                true => Role::Http2Client(Box::new(Requests::new())),
                false => Role::Other,
            };
        }
        if let Role::Http2Client(requests) = role {
            let mut left = written;
            for slice in slices {
                let len = slice.len().min(left);
                requests.on_sent(&slice[..len]);
                left -= len;
            }
            stream.set_idle(!requests.any());
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
