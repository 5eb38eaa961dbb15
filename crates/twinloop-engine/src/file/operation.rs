//! Requests with the type of their result.

use std::ffi::OsString;
use std::io;
use std::marker::PhantomData;
use std::path::PathBuf;

use super::{Buffer, File, Metadata, OpenOptions, Outcome, Output, Request, Transfer};

/// Something to do with a file, which gives a `T`. Nothing happens until a loop is given it.
#[derive(Debug)]
#[must_use = "an operation does nothing until a loop is given it"]
pub struct Operation<T>(Request, PhantomData<fn() -> T>);

impl<T> Operation<T> {
    fn new(request: Request) -> Self {
        Self(request, PhantomData)
    }

    /// What an engine takes.
    pub fn into_request(self) -> Request {
        self.0
    }
}

impl From<Request> for Operation<Output> {
    fn from(request: Request) -> Self {
        Self::new(request)
    }
}

/// What an [`Operation`] can give.
pub trait Value: Sized + 'static {
    /// The result that an engine's answer to such an operation stands for.
    fn from_outcome(outcome: Outcome) -> io::Result<Self>;
}

impl Value for Output {
    fn from_outcome(outcome: Outcome) -> Outcome {
        outcome
    }
}

macro_rules! values {
    ($($type:ty: $pattern:pat => $value:expr,)+) => {$(
        impl Value for $type {
            #[inline]
            fn from_outcome(outcome: Outcome) -> io::Result<Self> {
                match outcome? {
                    $pattern => Ok($value),
                    other => Err(io::Error::other(format!("the engine answered with {other:?}"))),
                }
            }
        }
    )+};
}

values! {
    (): Output::Done => (),
    File: Output::File(file) => file,
    Buffer: Output::Buffer(buffer) => buffer,
    Vec<u8>: Output::Buffer(buffer) => buffer.into_vec(),
    u64: Output::Size(size) => size,
    Vec<OsString>: Output::Names(names) => names,
    Metadata: Output::Metadata(metadata) => metadata,
}

/// Opens a file. A new file's name is durable only after [`sync_folder`].
pub fn open(path: impl Into<PathBuf>, options: OpenOptions) -> Operation<File> {
    Operation::new(Request::Open(path.into(), options))
}

/// Opens a file, reads all of it and closes it. It fails with `OutOfMemory` if the system refuses
/// that much memory.
pub fn read(path: impl Into<PathBuf>) -> Operation<Vec<u8>> {
    Operation::new(Request::ReadWhole(path.into()))
}

/// Renames a file or a folder in one step, replacing any file at `to`. The change is durable only
/// after [`sync_folder`].
pub fn rename(from: impl Into<PathBuf>, to: impl Into<PathBuf>) -> Operation<()> {
    Operation::new(Request::Rename(from.into(), to.into()))
}

/// Removes a file or an empty folder. The change is durable only after [`sync_folder`].
pub fn remove(path: impl Into<PathBuf>) -> Operation<()> {
    Operation::new(Request::Remove(path.into()))
}

/// Makes a folder in one that exists, unless it is there already. Its name is durable only after
/// [`sync_folder`] on the folder that holds it.
pub fn create_folder(path: impl Into<PathBuf>) -> Operation<()> {
    Operation::new(Request::CreateFolder(path.into()))
}

/// Makes the names in a folder durable, as they are after the operations that have finished.
pub fn sync_folder(path: impl Into<PathBuf>) -> Operation<()> {
    Operation::new(Request::SyncFolder(path.into()))
}

/// Lists the names in a folder, sorted.
pub fn list(path: impl Into<PathBuf>) -> Operation<Vec<OsString>> {
    Operation::new(Request::List(path.into()))
}

/// Finds out whether a path is a file or a folder. It fails with `NotFound` if it is neither.
pub fn metadata(path: impl Into<PathBuf>) -> Operation<Metadata> {
    Operation::new(Request::Metadata(path.into()))
}

impl File {
    /// Fills `buffer` from `offset`. It comes back shorter only if the file ends first.
    #[inline]
    pub fn read_at(&self, offset: u64, buffer: impl Into<Buffer>) -> Operation<Buffer> {
        Operation::new(Request::Read(Transfer::new(self, offset, buffer.into())))
    }

    /// Writes all of `buffer` at `offset`, and gives it back. After an error, any part of it may
    /// have been written.
    pub fn write_at(&self, offset: u64, buffer: impl Into<Buffer>) -> Operation<Buffer> {
        Operation::new(Request::Write(Transfer::new(self, offset, buffer.into())))
    }

    /// Like [`write_at`](Self::write_at), and finishes only when these bytes are durable. That is
    /// quicker than a write and then a [`sync`](Self::sync), but need not cover other writes.
    pub fn write_durably_at(&self, offset: u64, buffer: impl Into<Buffer>) -> Operation<Buffer> {
        Operation::new(Request::WriteDurably(Transfer::new(self, offset, buffer.into())))
    }

    /// Makes the file's length durable, and the writes that finished before this was started.
    ///
    /// Never retry after an error. The kernel may have dropped the data, and a second sync would
    /// then succeed without it.
    pub fn sync(&self) -> Operation<()> {
        Operation::new(Request::Sync(self.clone()))
    }

    /// Extends the file with zeros to at least `len` bytes. If the file system can reserve space,
    /// writes below that length will not find the disk full.
    pub fn allocate(&self, len: u64) -> Operation<()> {
        Operation::new(Request::Allocate(self.clone(), len))
    }

    /// Cuts the file to `len` bytes, or extends it with zeros.
    pub fn truncate(&self, len: u64) -> Operation<()> {
        Operation::new(Request::Truncate(self.clone(), len))
    }

    /// Gets the file's length in bytes.
    pub fn size(&self) -> Operation<u64> {
        Operation::new(Request::Size(self.clone()))
    }
}
