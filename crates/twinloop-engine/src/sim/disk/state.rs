//! What each request does to a simulated disk.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};

use fastrand::Rng;

use super::DiskFaults;
use super::contents::Contents;
use super::names::{Names, Node};
use crate::file::{File, Metadata, OpenOptions, Output, Request, Transfer, invalid, locked};

/// What a simulated [`File`] holds. It stops working when its process ends.
struct Descriptor {
    file: u64,
    holds_lock: bool,
}

pub(in crate::sim) struct State {
    pub faults: DiskFaults,
    pub rng: Rng,
    /// Counts changes, and so orders them and numbers new files and folders.
    pub step: u64,
    pub(super) names: Names,
    pub(super) files: BTreeMap<u64, Contents>,
    /// The open files of the present process.
    open: Vec<Weak<Descriptor>>,
}

fn device_error() -> io::Error {
    io::Error::other("the simulated disk had an input/output error")
}

impl State {
    pub fn new(seed: u64, faults: DiskFaults) -> Self {
        let (step, names, files, open) = Default::default();
        Self { faults, rng: Rng::with_seed(seed), step, names, files, open }
    }

    /// The first half of a request: all of it but syncing.
    pub fn apply(&mut self, request: &mut Request) -> io::Result<Output> {
        request.check()?;
        self.step += 1;
        match request {
            Request::Open(path, options) => return self.open(path, *options).map(Output::File),
            Request::ReadWhole(path) => return self.read_whole(path),
            Request::Size(file) => return Ok(Output::Size(self.contents(file)?.cached.len)),
            Request::List(path) => {
                let names = self.names.current.list(self.names.current.folder(path)?);
                return Ok(Output::Names(names.cloned().collect()));
            }
            Request::Metadata(path) => {
                return Ok(Output::Metadata(match self.names.current.find(path)? {
                    Node::File(file) => Metadata::File(self.files[&file].cached.len),
                    Node::Folder(_) => Metadata::Folder,
                }));
            }
            Request::Read(transfer) => {
                let (file, offset, buffer) = transfer.rest();
                let len = self.contents(file)?.cached.read(offset, buffer);
                transfer.count_read(len);
            }
            Request::Write(transfer) | Request::WriteDurably(transfer) => self.write(transfer)?,
            Request::Allocate(file, len) => {
                let len = self.contents(file)?.cached.len.max(*len);
                self.set_len(file, len)?;
            }
            Request::Truncate(file, len) => self.set_len(file, *len)?,
            Request::Rename(from, to) => self.rename(from, to)?,
            Request::Remove(path) => self.remove(path)?,
            Request::CreateFolder(path) => self.create_folder(path)?,
            Request::Sync(_) | Request::SyncFolder(_) => {}
        }
        Ok(Output::Done)
    }

    /// The second half of a request that was started at the step `started`. A sync covers nothing
    /// that came later.
    pub fn sync(&mut self, request: &mut Request, started: u64) -> io::Result<()> {
        match request {
            Request::Sync(file) => self.sync_file(file, 0..u64::MAX, started),
            Request::WriteDurably(transfer) => {
                let written = transfer.covered();
                self.sync_file(transfer.rest().0, written, u64::MAX)
            }
            Request::SyncFolder(path) => {
                let folder = self.names.current.folder(path)?;
                if self.rng.f64() < self.faults.failed_syncs {
                    return Err(device_error());
                }
                self.names.sync(folder, started);
                self.free_unreachable();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn sync_file(&mut self, file: &File, bytes: Range<u64>, until: u64) -> io::Result<()> {
        let (fails, mut rng) = (self.rng.f64() < self.faults.failed_syncs, self.rng.fork());
        let contents = self.contents(file)?;
        let sectors = contents.take_dirty(bytes, until);
        if fails {
            contents.fail_sync(sectors, &mut rng);
            return Err(device_error());
        }
        contents.sync(sectors);
        Ok(())
    }

    fn contents(&mut self, file: &File) -> io::Result<&mut Contents> {
        let is_open = |descriptor: &&Arc<Descriptor>| {
            self.open.iter().any(|open| open.as_ptr() == Arc::as_ptr(descriptor))
        };
        let descriptor = file.as_virtual().filter(is_open);
        let contents = descriptor.and_then(|descriptor| self.files.get_mut(&descriptor.file));
        contents.ok_or_else(|| invalid("another host opened it, or this one before a restart"))
    }

    fn descriptors(&self) -> impl Iterator<Item = Arc<Descriptor>> {
        self.open.iter().filter_map(Weak::upgrade)
    }

    fn open(&mut self, path: &Path, options: OpenOptions) -> io::Result<File> {
        let file = match self.names.current.find(path) {
            Ok(_) if options.create_new => return Err(ErrorKind::AlreadyExists.into()),
            Ok(Node::Folder(_)) => return Err(ErrorKind::IsADirectory.into()),
            Ok(Node::File(file)) => file,
            Err(_) if options.create || options.create_new => self.create_file(path)?,
            Err(error) => return Err(error),
        };
        if options.lock && self.descriptors().any(|open| open.file == file && open.holds_lock) {
            return Err(locked());
        }
        let descriptor = Arc::new(Descriptor { file, holds_lock: options.lock });
        self.open.retain(|open| open.strong_count() > 0);
        self.open.push(Arc::downgrade(&descriptor));
        let file = File::from_virtual(descriptor, path.into(), options);
        if options.truncate {
            self.set_len(&file, 0)?;
        }
        Ok(file)
    }

    fn read_whole(&mut self, path: &Path) -> io::Result<Output> {
        let file = self.open(path, OpenOptions::new())?;
        Ok(Output::Buffer(self.contents(&file)?.cached.to_vec()?.into()))
    }

    pub(super) fn create_file(&mut self, path: &Path) -> io::Result<u64> {
        let entry = self.names.current.entry(path)?;
        self.step += 1;
        self.files.insert(self.step, Contents::default());
        self.names.change(vec![(entry, Some(Node::File(self.step)))], self.step);
        Ok(self.step)
    }

    pub(super) fn create_folder(&mut self, path: &Path) -> io::Result<()> {
        match self.names.current.find(path) {
            Ok(Node::Folder(_)) => {}
            Ok(Node::File(_)) => return Err(ErrorKind::AlreadyExists.into()),
            Err(_) => {
                let entry = self.names.current.entry(path)?;
                self.step += 1;
                self.names.change(vec![(entry, Some(Node::Folder(self.step)))], self.step);
            }
        }
        Ok(())
    }

    fn check_empty(&self, node: Node) -> io::Result<()> {
        match node {
            Node::Folder(folder) if self.names.current.list(folder).next().is_some() => {
                Err(ErrorKind::DirectoryNotEmpty.into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.check_empty(self.names.current.find(path)?)?;
        self.names.change(vec![(self.names.current.entry(path)?, None)], self.step);
        Ok(())
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let tree = &self.names.current;
        let (node, old, new) = (tree.find(from)?, tree.entry(from)?, tree.entry(to)?);
        match (node, tree.get(&new)) {
            _ if old == new => return Ok(()),
            _ if to.ancestors().skip(1).any(|above| tree.find(above).ok() == Some(node)) => {
                return Err(invalid("a folder cannot move into itself"));
            }
            (Node::File(_), Some(Node::Folder(_))) => return Err(ErrorKind::IsADirectory.into()),
            (Node::Folder(_), Some(Node::File(_))) => return Err(ErrorKind::NotADirectory.into()),
            (_, Some(replaced)) => self.check_empty(replaced)?,
            (_, None) => {}
        }
        self.names.change(vec![(old, None), (new, Some(node))], self.step);
        Ok(())
    }

    /// The lengths of the files that have a name or are open, added up.
    pub(super) fn used(&self) -> u64 {
        let open = self.descriptors().map(|open| Node::File(open.file));
        let nodes = std::collections::BTreeSet::from_iter(self.names.current.nodes().chain(open));
        let files = self.files.iter().filter(|(file, _)| nodes.contains(&Node::File(**file)));
        files.fold(0, |sum, (_, contents)| sum.saturating_add(contents.cached.len))
    }

    /// The greatest length that `file` has room for.
    fn room(&mut self, file: &File) -> io::Result<u64> {
        let free = match self.faults.capacity {
            u64::MAX => u64::MAX,
            capacity => capacity.saturating_sub(self.used()),
        };
        Ok(self.contents(file)?.cached.len.saturating_add(free))
    }

    fn set_len(&mut self, file: &File, len: u64) -> io::Result<()> {
        if len > self.room(file)? {
            return Err(ErrorKind::StorageFull.into());
        }
        let step = self.step;
        self.contents(file)?.set_len(len, step);
        Ok(())
    }

    fn write(&mut self, transfer: &mut Transfer) -> io::Result<()> {
        let (file, offset, bytes) = transfer.rest();
        let fits = self.room(file)?.saturating_sub(offset).min(bytes.len() as u64) as usize;
        let fails = self.rng.f64() < self.faults.failed_writes;
        let (len, step) = (if fails { self.rng.usize(..=fits) } else { fits }, self.step);
        self.contents(file)?.write(offset, &bytes[..len], step);
        match len == bytes.len() {
            _ if fails => Err(device_error()),
            false => Err(ErrorKind::StorageFull.into()),
            true => transfer.count_written(len).map(drop),
        }
    }

    fn free_unreachable(&mut self) {
        let mut kept = self.names.reachable();
        kept.extend(self.descriptors().map(|open| Node::File(open.file)));
        self.files.retain(|file, _| kept.contains(&Node::File(*file)));
    }

    /// Closes every file, which ends its lock. The page cache stays.
    pub fn end_process(&mut self) {
        self.open.clear();
        for contents in self.files.values_mut() {
            contents.evict_some(&mut self.rng);
        }
    }

    pub fn cut_power(&mut self) {
        self.open.clear();
        self.names.cut_power(&mut self.rng);
        self.free_unreachable();
        for contents in self.files.values_mut() {
            contents.cut_power(&mut self.rng);
        }
    }
}
