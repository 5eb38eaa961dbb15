//! Reading and writing files without blocking the loop.
//!
//! The functions here, and the methods of [`File`], each describe an [`Operation`], which a program
//! gives to `Cx::disk`. The rest is for engines: one sees the [`Request`] inside an operation,
//! carries it out through [`Files`], and answers with an [`Outcome`].

mod blocking;
mod buffer;
mod handle;
mod operation;
mod request;
mod threads;

use std::io;

pub use self::buffer::{ALIGNMENT, Buffer};
pub use self::handle::{File, OpenOptions};
pub use self::operation::{
    Operation, Value, create_folder, list, metadata, open, read, remove, rename, sync_folder,
};
pub use self::request::{Metadata, Outcome, Output, Request, Transfer};
pub use self::threads::FileThreads;
use crate::{Engine, Token};

/// Carries out file operations. [`Engine::files`] gives an engine's own.
///
/// Operations under way are not ordered: to order two, start the second when the first has
/// finished. Only a bounded number are with the kernel at once. The rest wait their turn, and no
/// other operation waits behind reads.
pub trait Files {
    /// Starts `request`. Exactly one outcome follows, with the same `id`, and ends a `wait`.
    fn start(&mut self, id: Token, request: Request);

    /// Wakes any threads that have been given operations. The engine's `wait` does so too.
    fn submit(&mut self) {}

    /// Appends the outcomes that are known. Call it after the events of a `wait` have been taken.
    fn take_finished(&mut self, finished: &mut Vec<(Token, Outcome)>);

    /// Whether there are outcomes to take.
    fn has_finished(&self) -> bool;

    /// Carries out `request` on the calling thread, which it blocks.
    fn run_blocking(&mut self, request: Request) -> Outcome {
        request.run()
    }
}

/// Gives any engine files: its own, or else [`FileThreads`].
#[derive(Debug, Default)]
pub struct FileAccess(Option<FileThreads>);

impl FileAccess {
    /// The files of `engine`, which must be the same one each time.
    #[inline]
    pub fn of<'a>(&'a mut self, engine: &'a mut dyn Engine) -> &'a mut dyn Files {
        if self.0.is_none() && engine.files().is_none() {
            self.0 = Some(FileThreads::new(engine.waker()));
        }
        match &mut self.0 {
            Some(threads) => threads,
            None => engine.files().expect("an engine that had files still has them"),
        }
    }

    /// Whether there are outcomes that the engine does not know of, so that it must not sleep.
    #[inline]
    pub fn forbids_sleep(&self) -> bool {
        self.0.as_ref().is_some_and(Files::has_finished)
    }
}

pub(crate) fn invalid(why: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}

pub(crate) fn locked() -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, "it is locked, most likely by another process")
}
