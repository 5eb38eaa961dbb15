//! The calls on files that differ between systems.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::file::{OpenOptions, locked};

/// Reads from the page cache alone. It fails where the disk would be needed, and where the system
/// cannot tell.
#[inline]
pub fn read_cached_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    {
        let flags = rustix::io::ReadWriteFlags::NOWAIT;
        // The highest offset would mean the file's own position.
        let offset = offset.min(i64::MAX as u64);
        match rustix::io::preadv2(file, &mut [io::IoSliceMut::new(buffer)], offset, flags) {
            Err(rustix::io::Errno::OPNOTSUPP) if is_in_memory(file) => {
                Ok(rustix::io::pread(file, buffer, offset)?)
            }
            outcome => Ok(outcome?),
        }
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = (file, buffer, offset);
        Err(ErrorKind::Unsupported.into())
    }
}

/// Whether the file is on tmpfs or ramfs, which have no disk to wait for and refuse `RWF_NOWAIT`.
#[cfg(target_os = "linux")]
fn is_in_memory(file: &File) -> bool {
    const MAGIC_NUMBERS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    rustix::fs::fstatfs(file).is_ok_and(|system| MAGIC_NUMBERS.contains(&(system.f_type as u32)))
}

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_at(file, bytes, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_write(file, bytes, offset);
}

/// Gives the first `len` bytes of the file their space on the disk.
pub(crate) fn reserve(file: &File, len: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if len > 0 {
        let reserve = || rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len);
        return Ok(rustix::io::retry_on_intr(reserve)?);
    }
    let _ = (file, len);
    Err(ErrorKind::Unsupported.into())
}

fn no_direct_io() -> io::Error {
    io::Error::new(ErrorKind::Unsupported, "its file system has no direct I/O")
}

/// Opens a file without blocking, and refuses what is not one.
#[cfg(unix)]
fn open_checked(path: &Path, how: &mut fs::OpenOptions) -> io::Result<(File, fs::Metadata)> {
    use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

    // Without the flag, opening a named pipe would wait for its other end.
    let file = how.custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    match metadata.file_type() {
        kind if kind.is_dir() => Err(rustix::io::Errno::ISDIR.into()),
        kind if kind.is_fifo() => Err(crate::file::invalid("it is a pipe, not a file")),
        _ => Ok((file, metadata)),
    }
}

#[cfg(unix)]
pub(crate) fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    use std::io::Read;

    let (file, metadata) = open_checked(path, fs::OpenOptions::new().read(true))?;
    let mut bytes = Vec::new();
    if metadata.len() == 0 {
        // A device, or a file of `/proc`, has no length and may have to be waited for.
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
    } else {
        bytes.try_reserve_exact(metadata.len().try_into().unwrap_or(usize::MAX))?;
        let read = || rustix::io::read(&file, rustix::buffer::spare_capacity(&mut bytes));
        rustix::io::retry_on_intr(read)?;
    }
    // There may be more. A file's own `read_to_end` would ask for the length and the position again.
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(windows)]
pub(crate) fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path)
}

#[cfg(unix)]
pub(crate) fn open(
    path: &Path,
    mut how: fs::OpenOptions,
    options: OpenOptions,
) -> io::Result<File> {
    use rustix::fs::{FlockOperation, OFlags, fcntl_setfl, flock};
    use rustix::io::Errno;

    let (file, _) = open_checked(path, &mut how)?;
    match options.direct {
        false => fcntl_setfl(&file, OFlags::empty())?,
        #[cfg(target_os = "linux")]
        true => fcntl_setfl(&file, OFlags::DIRECT).map_err(|_| no_direct_io())?,
        #[cfg(not(target_os = "linux"))]
        true => return Err(no_direct_io()),
    }
    if options.lock {
        flock(&file, FlockOperation::NonBlockingLockExclusive)
            .map_err(|errno| if errno == Errno::WOULDBLOCK { locked() } else { errno.into() })?;
    }
    Ok(file)
}

#[cfg(windows)]
pub(crate) fn open(
    path: &Path,
    mut how: fs::OpenOptions,
    options: OpenOptions,
) -> io::Result<File> {
    const SHARING_VIOLATION: i32 = 32;

    if options.direct {
        return Err(no_direct_io());
    }
    if options.lock {
        std::os::windows::fs::OpenOptionsExt::share_mode(&mut how, 0);
    }
    how.open(path).map_err(|error| match error.raw_os_error() {
        Some(SHARING_VIOLATION) => locked(),
        _ => error,
    })
}

pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    if !fs::metadata(path)?.is_dir() {
        return Err(ErrorKind::NotADirectory.into());
    }
    // Windows has no such call.
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}
