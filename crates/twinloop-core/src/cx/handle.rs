//! Reaching a handler from other threads.

use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::{fmt, io};

use super::inbox::{Keeper, Message};
use super::{Cx, Handler, Key};
use crate::error::{Error, Result};
use crate::thread::{Call, Class, Refusal};

/// Runs closures with one handler, from any thread. The loop keeps running while one exists,
/// unless it is stopped.
pub struct LoopHandle<H> {
    keeper: Arc<Keeper>,
    key: Key<H>,
    thread: ThreadId,
}

impl Cx {
    /// A handle by which other threads reach a handler of this loop.
    ///
    /// # Panics
    ///
    /// If `key` is not a key of this loop.
    #[track_caller]
    pub fn handle<H: Handler>(&mut self, key: Key<H>) -> LoopHandle<H> {
        self.registry.check(key);
        LoopHandle {
            keeper: self.inbox.handles.share(&self.inbox.mailbox),
            key,
            thread: thread::current().id(),
        }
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
        let wrap = |run: F| Message::run(move |handlers, cx| handlers.with(cx, key, run));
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
            Ok(()) => call.answered_by(Some(self.thread)),
            Err(error) => Call::ready(Err(error.into())),
        }
    }
}

impl<H> Clone for LoopHandle<H> {
    fn clone(&self) -> Self {
        Self { keeper: self.keeper.clone(), key: self.key, thread: self.thread }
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
