//! Each request as plain system calls.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::{File, Metadata, OpenOptions, Outcome, Output, Request, Transfer};
use crate::sys::{self, disk};

impl Request {
    /// Carries it out on the real file system, and blocks the calling thread meanwhile.
    pub fn run(mut self) -> Outcome {
        let result = self.check().and_then(|()| self.call());
        self.finish(result)
    }

    fn call(&mut self) -> io::Result<Output> {
        match self {
            Self::Open(path, options) => return open(path, *options).map(Output::File),
            Self::ReadWhole(path) => return Ok(Output::Buffer(disk::read_whole(path)?.into())),
            Self::Size(file) => return Ok(Output::Size(file.os()?.metadata()?.len())),
            Self::List(path) => return list(path),
            Self::Metadata(path) => return metadata(path).map(Output::Metadata),
            Self::Read(transfer) => read(transfer, sys::read_at)?,
            Self::Write(transfer) => write(transfer)?,
            Self::WriteDurably(transfer) => {
                write(transfer)?;
                transfer.rest().0.os()?.sync_data()?;
            }
            Self::Sync(file) => file.os()?.sync_data()?,
            Self::Allocate(file, len) => allocate(file.os()?, *len)?,
            Self::Truncate(file, len) => file.os()?.set_len(*len)?,
            Self::Rename(from, to) => fs::rename(from, to)?,
            Self::Remove(path) if fs::symlink_metadata(&path)?.is_dir() => fs::remove_dir(path)?,
            Self::Remove(path) => fs::remove_file(path)?,
            Self::CreateFolder(path) if path.is_dir() => {}
            Self::CreateFolder(path) => match fs::create_dir(&path) {
                // Another thread or process has just made it.
                Err(_) if path.is_dir() => {}
                result => result?,
            },
            Self::SyncFolder(path) => disk::sync_folder(path)?,
        }
        Ok(Output::Done)
    }
}

fn open(path: &Path, options: OpenOptions) -> io::Result<File> {
    let mut how = fs::OpenOptions::new();
    how.read(true).write(options.write).create(options.create).create_new(options.create_new);
    let file = disk::open(path, how, options)?;
    // Only now, so that a file that another process has locked stays whole.
    if options.truncate {
        file.set_len(0)?;
    }
    Ok(File::opened(file, path, options))
}

/// Calls `read_at` until the transfer is over. After an error it can be taken up again.
#[inline]
pub(super) fn read(
    transfer: &mut Transfer,
    read_at: impl Fn(&fs::File, &mut [u8], u64) -> io::Result<usize>,
) -> io::Result<()> {
    loop {
        let (file, offset, bytes) = transfer.rest();
        match read_at(file.os()?, bytes, offset) {
            Ok(len) if transfer.count_read(len) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

fn write(transfer: &mut Transfer) -> io::Result<()> {
    loop {
        let (file, offset, bytes) = transfer.rest();
        match disk::write_at(file.os()?, bytes, offset) {
            Ok(len) if transfer.count_written(len)? => return Ok(()),
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

fn allocate(file: &fs::File, len: u64) -> io::Result<()> {
    match disk::reserve(file, len) {
        Err(error) if error.kind() == ErrorKind::Unsupported => match file.metadata()?.len() {
            size if size < len => file.set_len(len),
            _ => Ok(()),
        },
        result => result,
    }
}

fn list(path: &Path) -> io::Result<Output> {
    let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(Output::Names(names))
}

fn metadata(path: &Path) -> io::Result<Metadata> {
    let found = fs::metadata(path)?;
    Ok(if found.is_dir() { Metadata::Folder } else { Metadata::File(found.len()) })
}
