//! Files, without blocking the loop and without a trip to a worker.
//!
//! ```
//! use twinloop::task::{self, fs};
//!
//! let start = task::block_on(async {
//!     let file = fs::File::open("Cargo.toml").await?;
//!     file.read_at(0, fs::Buffer::zeroed(9)).await
//! })??;
//! assert_eq!(*start, *b"[package]");
//! # Ok::<(), twinloop::Error>(())
//! ```
//!
//! Each function here runs the operation of the same name in [`twinloop::file`](mod@file), which has the
//! details. An operation starts when its future is first polled, and owns its buffer. If the future
//! is dropped, the operation still runs to its end, and a stop waits for it.
//!
//! The futures must be polled by a task of a loop, and panic anywhere else.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::{Tasks, with_cx};
use crate::file::{self, Operation, Value};
pub use crate::file::{ALIGNMENT, Buffer, Metadata, OpenOptions};
use crate::{Cx, Error};

/// Hands a result from a callback to the task that awaits it.
pub(super) struct Answer<T>(oneshot::Sender<io::Result<T>>);

impl<T: 'static> Answer<T> {
    pub fn callback(self) -> impl FnOnce(&mut Tasks, &mut Cx, io::Result<T>) + 'static {
        // A task that has stopped waiting needs no answer.
        |tasks, cx, result| tasks.enter(cx, || _ = self.0.send(result))
    }
}

/// Calls `start` on the task's loop, and waits for the answer.
pub(super) async fn ask<T>(start: impl FnOnce(&mut Cx, Answer<T>)) -> io::Result<T> {
    let (sender, receiver) = oneshot::async_channel();
    with_cx(|cx| start(cx, Answer(sender)));
    receiver.await.map_err(|_| Error::Stopped)?
}

async fn run<T: Value>(operation: Operation<T>) -> io::Result<T> {
    ask(|cx, answer| cx.disk(operation, answer.callback())).await
}

/// An open file. It has no cursor, so any number of tasks can use it, and its clones, at once.
#[derive(Clone, Debug)]
pub struct File(file::File);

impl File {
    /// Opens a file to read it.
    pub async fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new()).await
    }

    /// Opens a file to read and write it, and makes or empties it.
    pub async fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::open_with(path, OpenOptions::new().create().truncate()).await
    }

    /// Opens a file as `options` say.
    pub async fn open_with(path: impl AsRef<Path>, options: OpenOptions) -> io::Result<Self> {
        run(file::open(path.as_ref(), options)).await.map(Self)
    }

    /// The path that it was opened at.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Fills `buffer` from `offset`. It comes back shorter only if the file ends first.
    pub async fn read_at(&self, offset: u64, buffer: impl Into<Buffer>) -> io::Result<Buffer> {
        run(self.0.read_at(offset, buffer)).await
    }

    /// Writes all of `buffer` at `offset`, and gives it back.
    pub async fn write_at(&self, offset: u64, buffer: impl Into<Buffer>) -> io::Result<Buffer> {
        run(self.0.write_at(offset, buffer)).await
    }

    /// Like [`write_at`](Self::write_at), and finishes only when these bytes are durable.
    pub async fn write_durably_at(
        &self,
        offset: u64,
        buffer: impl Into<Buffer>,
    ) -> io::Result<Buffer> {
        run(self.0.write_durably_at(offset, buffer)).await
    }

    /// Makes the writes that have finished durable. Never retry after an error: the kernel may have
    /// dropped the data.
    pub async fn sync(&self) -> io::Result<()> {
        run(self.0.sync()).await
    }

    /// Extends the file with zeros to at least `len` bytes, and reserves their space where it can.
    pub async fn allocate(&self, len: u64) -> io::Result<()> {
        run(self.0.allocate(len)).await
    }

    /// Cuts the file to `len` bytes, or extends it with zeros.
    pub async fn truncate(&self, len: u64) -> io::Result<()> {
        run(self.0.truncate(len)).await
    }

    /// The file's length in bytes.
    pub async fn size(&self) -> io::Result<u64> {
        run(self.0.size()).await
    }
}

impl From<file::File> for File {
    fn from(file: file::File) -> Self {
        Self(file)
    }
}

impl From<File> for file::File {
    fn from(file: File) -> Self {
        file.0
    }
}

/// Reads a whole file.
pub async fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    run(file::read(path.as_ref())).await
}

/// Makes or replaces a file with these contents. It does not sync them.
pub async fn write(path: impl AsRef<Path>, contents: impl Into<Buffer>) -> io::Result<()> {
    File::create(path).await?.write_at(0, contents).await.map(drop)
}

/// Renames a file or a folder in one step, replacing any file at `to`.
pub async fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    run(file::rename(from.as_ref(), to.as_ref())).await
}

/// Removes a file or an empty folder.
pub async fn remove(path: impl AsRef<Path>) -> io::Result<()> {
    run(file::remove(path.as_ref())).await
}

/// Makes a folder in one that exists, unless it is there already.
pub async fn create_folder(path: impl AsRef<Path>) -> io::Result<()> {
    run(file::create_folder(path.as_ref())).await
}

/// Makes the names in a folder durable: those that were made, renamed and removed.
pub async fn sync_folder(path: impl AsRef<Path>) -> io::Result<()> {
    run(file::sync_folder(path.as_ref())).await
}

/// The names in a folder, sorted.
pub async fn list(path: impl AsRef<Path>) -> io::Result<Vec<OsString>> {
    run(file::list(path.as_ref())).await
}

/// Whether a path is a file or a folder. It fails with `NotFound` if it is neither.
pub async fn metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    run(file::metadata(path.as_ref())).await
}
