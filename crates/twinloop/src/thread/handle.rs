//! Reaching a handler from other threads.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use super::inbox::{Keeper, Message};
use super::mailbox::{Class, Refusal};
use crate::{Cx, Error, Handler, Key, Loop, Result};

/// Runs closures with one handler, from any thread. The loop keeps running while one exists,
/// unless it is stopped.
pub struct LoopHandle<H> {
    keeper: Arc<Keeper>,
    key: Key<H>,
}

impl Cx {
    /// A handle by which other threads reach a handler of this loop.
    ///
    /// # Panics
    ///
    /// If `key` is not a key of this loop.
    #[track_caller]
    pub fn handle<H: Handler>(&mut self, key: Key<H>) -> LoopHandle<H> {
        self.check(key);
        LoopHandle { keeper: self.inbox.keeper(), key }
    }
}

impl<H: Handler> LoopHandle<H> {
    /// Queues `run` for the loop's thread, without blocking. One thread's posts run in order, and
    /// one that is accepted runs unless the loop fails or is cut short.
    ///
    /// # Errors
    ///
    /// If the mailbox is full or the loop has stopped. The error holds the closure.
    pub fn post<F>(&self, run: F) -> Result<(), PostError<F>>
    where
        F: FnOnce(&mut H, &mut Cx) + Send + 'static,
    {
        let key = self.key;
        let wrap = |run: F| Box::new(move |lp: &mut Loop| lp.with(key, run)) as Message;
        self.keeper.0.send(Class::Post, run, wrap).map_err(|(refusal, run)| match refusal {
            Refusal::Full => PostError::Full(run),
            Refusal::Closed => PostError::Closed(run),
        })
    }

    /// Posts `run` now, and returns its result as a future that any runtime can await.
    pub fn call<T: Send + 'static>(
        &self,
        run: impl FnOnce(&mut H, &mut Cx) -> T + Send + 'static,
    ) -> Call<T> {
        let (sender, call) = Call::pending();
        match self.post(move |handler, cx| _ = sender.send(Ok(run(handler, cx)))) {
            Ok(()) => call,
            Err(error) => Call::ready(Err(error.into())),
        }
    }
}

impl<H> Clone for LoopHandle<H> {
    fn clone(&self) -> Self {
        Self { keeper: self.keeper.clone(), key: self.key }
    }
}

impl<H> fmt::Debug for LoopHandle<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LoopHandle").field(&self.key).finish()
    }
}

/// Why a closure was not posted, and the closure.
#[derive(thiserror::Error)]
pub enum PostError<F> {
    /// The mailbox is full. Try again later.
    #[error("the loop's mailbox is full")]
    Full(F),
    /// The loop has stopped.
    #[error("the loop has stopped")]
    Closed(F),
}

impl<F> fmt::Debug for PostError<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<F> From<PostError<F>> for Error {
    fn from(error: PostError<F>) -> Self {
        match error {
            PostError::Full(_) => Self::Full("loop's mailbox"),
            PostError::Closed(_) => Self::Stopped,
        }
    }
}

impl<F> From<PostError<F>> for io::Error {
    fn from(error: PostError<F>) -> Self {
        Error::from(error).into()
    }
}

/// An answer that a loop will give. Await it on any runtime, or [`wait`](Self::wait) for it.
///
/// It fails with [`Error::Full`] if the mailbox had no room, and with [`Error::Stopped`] if the loop
/// ended first. Dropping it does not cancel the request.
#[derive(Debug)]
pub struct Call<T>(oneshot::AsyncReceiver<Result<T>>);

impl<T> Call<T> {
    pub(super) fn pending() -> (oneshot::Sender<Result<T>>, Self) {
        let (sender, receiver) = oneshot::async_channel();
        (sender, Self(receiver))
    }

    fn ready(answer: Result<T>) -> Self {
        let (sender, call) = Self::pending();
        let _ = sender.send(answer);
        call
    }

    /// Blocks until the answer comes. Never do so on a loop's thread, which may be the one to give it.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

impl<T> Future for Call<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(cx).map(|answer| answer.unwrap_or(Err(Error::Stopped)))
    }
}
