//! What an engine is asked to do with files, and what it answers.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::{ALIGNMENT, Buffer, File, OpenOptions, invalid};

/// One file operation. The function or the method of [`File`] with the same name describes each.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Request {
    Open(PathBuf, OpenOptions),
    Read(Transfer),
    /// From [`read`](super::read).
    ReadWhole(PathBuf),
    Write(Transfer),
    WriteDurably(Transfer),
    Sync(File),
    Allocate(File, u64),
    Truncate(File, u64),
    Size(File),
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
    CreateFolder(PathBuf),
    SyncFolder(PathBuf),
    List(PathBuf),
    Metadata(PathBuf),
}

/// How a [`Request`] ended. An error names the path.
pub type Outcome = io::Result<Output>;

/// What a [`Request`] gives when it succeeds.
#[derive(Debug)]
#[non_exhaustive]
pub enum Output {
    /// From any request that is not named below.
    Done,
    /// From `Open`.
    File(File),
    /// From a read or a write.
    Buffer(Buffer),
    /// From `Size`.
    Size(u64),
    /// From `List`.
    Names(Vec<OsString>),
    /// From `Metadata`.
    Metadata(Metadata),
}

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metadata {
    /// A file of this many bytes.
    File(u64),
    /// A folder.
    Folder,
}

/// A read or a write, and how far it has come.
#[derive(Debug)]
pub struct Transfer {
    file: File,
    offset: u64,
    buffer: Buffer,
    done: usize,
}

impl Transfer {
    pub(super) fn new(file: &File, offset: u64, buffer: Buffer) -> Self {
        Self { file: file.clone(), offset, buffer, done: 0 }
    }

    /// The file, the offset that is next, and the bytes that are left to fill or to write.
    #[inline]
    pub fn rest(&mut self) -> (&File, u64, &mut [u8]) {
        (&self.file, self.offset + self.done as u64, &mut self.buffer[self.done..])
    }

    /// The bytes of the file that have been read or written so far.
    pub fn covered(&self) -> std::ops::Range<u64> {
        self.offset..self.offset + self.done as u64
    }

    /// Notes that `len` more bytes were read, and tells whether the read is over.
    #[inline]
    pub fn count_read(&mut self, len: usize) -> bool {
        self.done += len;
        // A direct read cannot go on from the middle of a block, and stops there only at the end.
        len == 0
            || self.done == self.buffer.len()
            || (self.is_direct() && !len.is_multiple_of(ALIGNMENT))
    }

    /// Notes that `len` more bytes were written, and tells whether the write is over.
    pub fn count_written(&mut self, len: usize) -> io::Result<bool> {
        self.done += len;
        match self.done == self.buffer.len() {
            false if len == 0 => Err(ErrorKind::WriteZero.into()),
            over => Ok(over),
        }
    }

    fn is_direct(&self) -> bool {
        self.file.options().direct
    }

    #[inline]
    fn check(&self) -> io::Result<()> {
        check_length(self.offset.saturating_add(self.buffer.len() as u64))?;
        let in_blocks = (self.offset | self.buffer.len() as u64).is_multiple_of(ALIGNMENT as u64);
        if self.is_direct() && !(in_blocks && self.buffer.is_aligned()) {
            return Err(invalid(
                "direct I/O needs `Buffer::aligned`, and an offset and a length that are \
                 multiples of 4096",
            ));
        }
        Ok(())
    }
}

fn check_length(len: u64) -> io::Result<()> {
    i64::try_from(len).map(drop).map_err(|_| invalid("no file can be that long"))
}

fn check_writable(file: &File) -> io::Result<()> {
    match file.options().write {
        true => Ok(()),
        false => Err(io::Error::new(ErrorKind::PermissionDenied, "it is open only for reading")),
    }
}

impl Request {
    /// Refuses what no engine may attempt, so that all refuse it alike.
    #[inline]
    pub fn check(&self) -> io::Result<()> {
        match self {
            Self::Read(transfer) => transfer.check(),
            Self::Write(transfer) | Self::WriteDurably(transfer) => {
                check_writable(&transfer.file).and_then(|()| transfer.check())
            }
            Self::Allocate(file, len) | Self::Truncate(file, len) => {
                check_writable(file).and_then(|()| check_length(*len))
            }
            _ => Ok(()),
        }
    }

    /// Whether it is a read. Reads queue apart, so that nothing else waits behind them.
    #[inline]
    pub fn is_read(&self) -> bool {
        matches!(self, Self::Read(_) | Self::ReadWhole(_))
    }

    /// The open file that it concerns, if it does not go by a path.
    pub fn file(&self) -> Option<&File> {
        match self {
            Self::Read(transfer) | Self::Write(transfer) | Self::WriteDurably(transfer) => {
                Some(&transfer.file)
            }
            Self::Sync(file) | Self::Size(file) => Some(file),
            Self::Allocate(file, _) | Self::Truncate(file, _) => Some(file),
            _ => None,
        }
    }

    /// Ends the request. A read or a write gives its buffer, and an error gets the path.
    #[inline]
    pub fn finish(self, result: io::Result<Output>) -> Outcome {
        match (result, self) {
            (Err(error), request) => Err(request.explain(&error)),
            (
                Ok(_),
                Self::Read(mut moved) | Self::Write(mut moved) | Self::WriteDurably(mut moved),
            ) => {
                moved.buffer.resize(moved.done);
                Ok(Output::Buffer(moved.buffer))
            }
            (output, _) => output,
        }
    }

    #[cold]
    fn explain(&self, error: &io::Error) -> io::Error {
        let rename;
        let (verb, path) = match self {
            Self::Open(path, _) => ("open", &**path),
            Self::Read(transfer) => ("read", transfer.file.path()),
            Self::ReadWhole(path) => ("read", &**path),
            Self::Write(transfer) => ("write", transfer.file.path()),
            Self::WriteDurably(transfer) => ("write and sync", transfer.file.path()),
            Self::Sync(file) => ("sync", file.path()),
            Self::Allocate(file, _) => ("allocate space for", file.path()),
            Self::Truncate(file, _) => ("set the length of", file.path()),
            Self::Size(file) => ("get the length of", file.path()),
            Self::Rename(from, to) => {
                rename = format!("rename {} to", from.display());
                (&*rename, &**to)
            }
            Self::Remove(path) => ("remove", &**path),
            Self::CreateFolder(path) => ("create the folder", &**path),
            Self::SyncFolder(path) => ("sync the folder", &**path),
            Self::List(path) => ("list", &**path),
            Self::Metadata(path) => ("look up", &**path),
        };
        io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
    }
}
