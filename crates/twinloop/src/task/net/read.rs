//! The reading half of a stream.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use scoped_tls_hkt::scoped_thread_local;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};

use super::Link;
use super::buffer::Buffer;
use super::table::Source;
use crate::task::runtime::Release;

scoped_thread_local!(static LENT: [u8]);

/// Lets the reader of the stream that is being offered `bytes` see them in place.
#[inline]
pub(in crate::task) fn lend_input(bytes: &[u8], run: impl FnOnce()) {
    LENT.set(bytes, run);
}

/// The reading half of a [`Stream`](super::Stream).
///
/// A read fails only after every byte that arrived has been read. If the stream is not read, it
/// takes in 64 KiB and then pushes back on the peer.
#[derive(Debug)]
pub struct OwnedReadHalf {
    pub(super) link: Link,
    /// Never empty. It is here and not in the table, as `poll_fill_buf` returns a borrow of it.
    buffer: Option<Buffer>,
}

impl OwnedReadHalf {
    pub(super) fn new(link: Link) -> Self {
        Self { link, buffer: None }
    }

    /// Shows `read` the next bytes where they lie, with no copy. It returns how many it has used,
    /// and a value to pass on. The bytes are empty only at the end of input.
    #[inline]
    pub fn poll_read_with<T>(
        &mut self,
        task: &mut Context<'_>,
        read: impl FnOnce(&mut Context<'_>, &[u8]) -> (usize, T),
    ) -> Poll<io::Result<T>> {
        Poll::Ready(Ok(match ready!(self.poll_lent(task))? {
            Some(from) => {
                let (len, value) = LENT.with(|bytes| read(task, &bytes[from..]));
                self.link.home.with(|state, _| state.streams.take_lent(len))?;
                value
            }
            None => {
                let (len, value) = read(task, self.buffered());
                self.skip(len);
                value
            }
        }))
    }

    /// Writes everything up to the end of input to `writer`, and returns how many bytes that was.
    /// It neither flushes nor shuts down `writer`.
    ///
    /// Unlike `tokio::io::copy`, it has no buffer: it saves a copy, and loses nothing if dropped.
    pub async fn copy_to<W>(&mut self, writer: &mut W) -> io::Result<u64>
    where
        W: AsyncWrite + Unpin + ?Sized,
    {
        let mut total = 0;
        poll_fn(|task| {
            loop {
                let step = self.poll_read_with(task, |task, bytes| match bytes {
                    [] => (0, Poll::Ready(Ok(0))),
                    _ => match Pin::new(&mut *writer).poll_write(task, bytes) {
                        Poll::Ready(Ok(0)) => {
                            (0, Poll::Ready(Err(io::ErrorKind::WriteZero.into())))
                        }
                        Poll::Ready(Ok(len)) => (len, Poll::Ready(Ok(len))),
                        other => (0, other),
                    },
                });
                match ready!(ready!(step)?)? {
                    0 => return Poll::Ready(Ok(total)),
                    len => total += len as u64,
                }
            }
        })
        .await
    }

    /// Puts what has arrived and not been read back in the connection.
    pub(super) fn give_back(&mut self) -> io::Result<()> {
        let (mut unread, task) = (Vec::new(), &mut Context::from_waker(Waker::noop()));
        let mut take = |_: &mut Context<'_>, bytes: &[u8]| {
            unread.extend_from_slice(bytes);
            (bytes.len(), !bytes.is_empty())
        };
        while let Poll::Ready(Ok(true)) = self.poll_read_with(task, &mut take) {}
        self.link.with(|entry, cx| cx.unread(entry.conn, &unread))
    }

    /// Waits for input. Returns where it starts in the lent bytes, unless it is in the buffer or has
    /// ended.
    #[inline]
    fn poll_lent(&mut self, task: &Context<'_>) -> Poll<io::Result<Option<usize>>> {
        if self.buffer.is_none() {
            let Link { home, key } = &self.link;
            match ready!(home.with(|state, cx| state.streams.poll_source(cx, *key, task))?)? {
                Source::Lent(from) => return Poll::Ready(Ok(Some(from))),
                Source::Buffer(buffer) => self.buffer = Some(buffer),
                Source::End => {}
            }
        }
        Poll::Ready(Ok(None))
    }

    #[inline]
    fn buffered(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| buffer.bytes())
    }

    #[inline]
    fn skip(&mut self, len: usize) {
        if let Some(empty) = self.buffer.take_if(|buffer| buffer.consume(len)) {
            // Away from its loop, the buffer is just freed.
            let _ = self.link.home.with(|state, _| state.streams.spares.give(empty));
        }
    }
}

impl AsyncRead for OwnedReadHalf {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if into.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        self.get_mut().poll_read_with(task, |_, bytes| {
            let len = bytes.len().min(into.remaining());
            (len, into.put_slice(&bytes[..len]))
        })
    }
}

impl AsyncBufRead for OwnedReadHalf {
    fn poll_fill_buf(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        if let Some(from) = ready!(this.poll_lent(task))? {
            this.buffer = Some(this.link.home.with(|state, _| {
                let mut buffer = state.streams.spares.take();
                LENT.with(|bytes| buffer.append(&bytes[from..]));
                state.streams.take_lent(buffer.bytes().len());
                buffer
            })?);
        }
        Poll::Ready(Ok(this.buffered()))
    }

    fn consume(self: Pin<&mut Self>, len: usize) {
        self.get_mut().skip(len);
    }
}

impl Drop for OwnedReadHalf {
    fn drop(&mut self) {
        self.link.home.release(Release::Reader(self.link.key));
    }
}
