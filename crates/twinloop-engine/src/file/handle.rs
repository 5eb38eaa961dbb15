use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use super::invalid;

/// How to [`open`](super::open) a file. It can always be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct OpenOptions {
    /// It can be written too.
    pub write: bool,
    /// It is made if it does not exist.
    pub create: bool,
    /// It is made, and must not exist.
    pub create_new: bool,
    /// It is emptied.
    pub truncate: bool,
    /// Reads and writes bypass the page cache.
    pub direct: bool,
    /// It is locked.
    pub lock: bool,
}

impl OpenOptions {
    /// Reads a file that exists.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also writes it.
    pub fn write(self) -> Self {
        Self { write: true, ..self }
    }

    /// Writes it, and makes it if it does not exist.
    pub fn create(self) -> Self {
        Self { create: true, ..self.write() }
    }

    /// Writes a new file, and fails with `AlreadyExists` if there is one.
    pub fn create_new(self) -> Self {
        Self { create_new: true, ..self.write() }
    }

    /// Writes it, and empties it first.
    pub fn truncate(self) -> Self {
        Self { truncate: true, ..self.write() }
    }

    /// Bypasses the page cache. Buffers must then be [aligned](super::Buffer::aligned), and offsets
    /// and lengths multiples of [`ALIGNMENT`](super::ALIGNMENT). Opening fails with `Unsupported`
    /// off Linux, and on a file system that has no direct I/O.
    pub fn direct(self) -> Self {
        Self { direct: true, ..self }
    }

    /// Locks it until it is closed or the process dies. Meanwhile another open with this option
    /// fails with `ResourceBusy`, and changes nothing.
    pub fn lock(self) -> Self {
        Self { lock: true, ..self }
    }
}

/// An open file. Clones are the same file, and any loop may use them.
///
/// It is closed when the last clone and the last operation on it are gone.
#[derive(Clone)]
pub struct File(Arc<Inner>);

struct Inner {
    path: PathBuf,
    options: OpenOptions,
    kind: Kind,
}

enum Kind {
    Os(Arc<fs::File>),
    /// One that was locked as it was opened, and is unlocked as it is dropped.
    Locked(Arc<fs::File>),
    Virtual(Box<dyn Any + Send + Sync>),
}

impl File {
    /// Wraps a file that was opened with `options`. Errors call it `path`. A lock that it has stays
    /// the caller's.
    pub fn from_std(
        file: impl Into<Arc<fs::File>>,
        path: impl Into<PathBuf>,
        options: OpenOptions,
    ) -> Self {
        Self(Arc::new(Inner { path: path.into(), options, kind: Kind::Os(file.into()) }))
    }

    pub(super) fn opened(file: fs::File, path: &Path, options: OpenOptions) -> Self {
        let kind = if options.lock { Kind::Locked(file.into()) } else { Kind::Os(file.into()) };
        Self(Arc::new(Inner { path: path.into(), options, kind }))
    }

    /// A file that only the kind of engine that made it understands.
    pub fn from_virtual(file: impl Any + Send + Sync, path: PathBuf, options: OpenOptions) -> Self {
        Self(Arc::new(Inner { path, options, kind: Kind::Virtual(Box::new(file)) }))
    }

    /// The path that it was opened at.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The options that it was opened with.
    pub fn options(&self) -> OpenOptions {
        self.0.options
    }

    /// The operating system's file, unless this one is simulated.
    #[inline]
    pub fn as_std(&self) -> Option<&Arc<fs::File>> {
        match &self.0.kind {
            Kind::Os(file) | Kind::Locked(file) => Some(file),
            Kind::Virtual(_) => None,
        }
    }

    /// What [`from_virtual`](Self::from_virtual) was given, if that is a `T`.
    pub fn as_virtual<T: Any>(&self) -> Option<&T> {
        match &self.0.kind {
            Kind::Os(_) | Kind::Locked(_) => None,
            Kind::Virtual(file) => file.downcast_ref(),
        }
    }

    #[inline]
    pub(crate) fn os(&self) -> io::Result<&fs::File> {
        let file = self.as_std().map(|file| &**file);
        file.ok_or_else(|| invalid("a real engine cannot use a simulated file"))
    }
}

#[cfg(unix)]
impl Drop for Inner {
    fn drop(&mut self) {
        if let Kind::Locked(file) = &self.kind {
            // Closing is not enough while a child process that has yet to exec holds a duplicate.
            let _ = rustix::fs::flock(file, rustix::fs::FlockOperation::Unlock);
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("File").field(&self.path()).finish()
    }
}
