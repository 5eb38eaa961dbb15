//! What the loop knows of one stream. It outlives the connection, until both halves are gone.

use std::io::{self, ErrorKind};
use std::task::{Context, Poll, Waker};

use super::buffer::Buffer;
use crate::{CloseReason, ConnId, Cx, Error};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct Flags: u16 {
        const READER = 1;
        const WRITER = 1 << 1;
        const OPEN = 1 << 2;
        /// The peer has finished sending.
        const ENDED = 1 << 3;
        /// This side has.
        const SHUT = 1 << 4;
        /// The connection is over.
        const CLOSED = 1 << 5;
        /// Some of what was written never reached the kernel.
        const LOST = 1 << 6;
        /// A read fails instead of waiting, once the loop is stopping.
        const HEEDS_STOP = 1 << 7;
        const HANDSHAKING = 1 << 8;
        /// Its limits had backpressure before it became a stream.
        const HAD_BACKPRESSURE = 1 << 9;
        /// The connection is another handler's now.
        const TRANSFERRED = 1 << 10;
    }
}

pub(super) struct Entry {
    pub conn: ConnId,
    pub flags: Flags,
    pub unread: Option<Buffer>,
    pub reader: Option<Waker>,
    /// Also whoever waits for the connection to open.
    pub writer: Option<Waker>,
    /// Why nothing more can be written.
    pub failure: Option<io::Error>,
}

const _: () = assert!(size_of::<Entry>() <= 72);

impl Entry {
    #[inline]
    pub fn is(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    /// Has `task` woken by the next change on the reading side, unless none is to be waited for.
    #[inline]
    pub fn wait_to_read<T>(&mut self, cx: &Cx, task: &Context<'_>) -> Poll<io::Result<T>> {
        if self.is(Flags::CLOSED) {
            Poll::Ready(Err(self.error()))
        } else if self.is(Flags::HEEDS_STOP) && cx.is_stopping() {
            Poll::Ready(Err(Error::Stopped.into()))
        } else {
            wait(&mut self.reader, task)
        }
    }

    /// Has `task` woken by the next change on the writing side.
    pub fn wait_to_write<T>(&mut self, task: &Context<'_>) -> Poll<T> {
        wait(&mut self.writer, task)
    }

    /// The failure, afresh for each caller.
    pub fn error(&self) -> io::Error {
        let closed = || io::Error::new(ErrorKind::BrokenPipe, "the stream is closed for writing");
        self.failure.as_ref().map_or_else(closed, duplicate)
    }

    pub fn wake_both(&mut self) {
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }
}

#[inline]
fn wait<T>(slot: &mut Option<Waker>, task: &Context<'_>) -> Poll<T> {
    match slot {
        Some(waker) => waker.clone_from(task.waker()),
        None => *slot = Some(task.waker().clone()),
    }
    Poll::Pending
}

pub(super) fn duplicate(error: &io::Error) -> io::Error {
    let described = || io::Error::new(error.kind(), error.to_string());
    error.raw_os_error().map_or_else(described, io::Error::from_raw_os_error)
}

pub(super) fn describe(reason: &CloseReason) -> io::Error {
    let kind = match reason {
        CloseReason::Error(error) | CloseReason::Protocol(error) => return duplicate(error),
        CloseReason::Truncated => ErrorKind::UnexpectedEof,
        CloseReason::HandshakeTimeout
        | CloseReason::IdleTimeout
        | CloseReason::Stalled
        | CloseReason::LingerTimeout => ErrorKind::TimedOut,
        clean if clean.is_clean() => ErrorKind::BrokenPipe,
        _ => ErrorKind::ConnectionAborted,
    };
    io::Error::new(kind, format!("the connection ended: {reason}"))
}
