//! An answer that crosses threads.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};

use crate::error::{Error, Result};

/// An answer that a loop will give. Await it on any runtime, or [`wait`](Self::wait) for it.
///
/// It fails with [`Error::Full`] if the mailbox had no room, and with [`Error::Stopped`] if the loop
/// ended first. Dropping it does not cancel the request.
#[derive(Debug)]
pub struct Call<T> {
    answer: oneshot::AsyncReceiver<Result<T>>,
    /// The thread of a loop that must take a turn before the answer can come.
    answerer: Option<ThreadId>,
}

impl<T> Call<T> {
    pub(crate) fn pending() -> (oneshot::Sender<Result<T>>, Self) {
        let (sender, answer) = oneshot::async_channel();
        (sender, Self { answer, answerer: None })
    }

    pub(crate) fn answered_by(self, answerer: Option<ThreadId>) -> Self {
        Self { answerer, ..self }
    }

    pub(crate) fn ready(answer: Result<T>) -> Self {
        let (sender, call) = Self::pending();
        let _ = sender.send(answer);
        call
    }

    /// Blocks until the answer comes. In a callback, use [`Cx::when`](crate::Cx::when) instead.
    ///
    /// # Errors
    ///
    /// As for the [`Call`] itself. It also fails with the kind `Deadlock` if it would block the
    /// thread of a loop that has to answer.
    pub fn wait(mut self) -> Result<T> {
        if self.answerer != Some(thread::current().id()) {
            return pollster::block_on(self);
        }
        let why = "a loop cannot wait for its own answer: await the call in a task, or give it to \
                   `Cx::when`";
        match Pin::new(&mut self).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(answer) => answer,
            Poll::Pending => Err(io::Error::new(io::ErrorKind::Deadlock, why).into()),
        }
    }
}

impl<T> Future for Call<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.answer).poll(cx).map(|answer| answer.unwrap_or(Err(Error::Stopped)))
    }
}
