//! Files, in a folder that each check makes under the system's temporary one and then removes.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, iter};

use super::rig::{PATIENCE, Rig, noise};
use crate::Token;
use crate::file::{
    self, ALIGNMENT, Buffer, File, FileAccess, Metadata, OpenOptions, Operation, Outcome, Value,
};

struct Folder<'a> {
    rig: &'a mut Rig,
    access: FileAccess,
    path: PathBuf,
}

impl<'a> Folder<'a> {
    fn new(rig: &'a mut Rig) -> Self {
        let path = env::temp_dir().join(format!("twinloop-{:016x}", rig.engine.random()));
        let mut folder = Self { rig, access: FileAccess::default(), path: path.clone() };
        for above in Vec::from_iter(path.ancestors()).into_iter().rev() {
            folder.ok(file::create_folder(above));
        }
        folder
    }

    fn at(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Starts all the operations at once, and gives their results in the same order.
    fn run_all<T: Value>(&mut self, all: impl Iterator<Item = Operation<T>>) -> Vec<io::Result<T>> {
        let (engine, mut count) = (&mut *self.rig.engine, 0);
        for operation in all {
            self.access.of(engine).start(Token(count), operation.into_request());
            count += 1;
        }
        let (mut outcomes, mut finished) = (BTreeMap::<_, Outcome>::new(), Vec::new());
        while outcomes.len() < count as usize {
            let start = self.rig.engine.now();
            self.rig.turn(if self.access.forbids_sleep() { Duration::ZERO } else { PATIENCE });
            assert!(self.rig.engine.now() - start < PATIENCE, "an outcome did not end the wait");
            self.access.of(&mut *self.rig.engine).take_finished(&mut finished);
            for (id, outcome) in finished.drain(..) {
                assert!(id.0 < count && outcomes.insert(id, outcome).is_none(), "a stray outcome");
            }
        }
        outcomes.into_values().map(T::from_outcome).collect()
    }

    fn run<T: Value>(&mut self, operation: Operation<T>) -> io::Result<T> {
        self.run_all(iter::once(operation)).remove(0)
    }

    #[track_caller]
    fn ok<T: Value>(&mut self, operation: Operation<T>) -> T {
        self.run(operation).expect("a file operation")
    }

    #[track_caller]
    fn fails<T: Value>(&mut self, operation: Operation<T>, kind: ErrorKind, path: &Path) {
        let error = self.run(operation).err().expect("the operation should have failed");
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(&*path.to_string_lossy()), "no path in: {error}");
    }

    fn create(&mut self, name: &str, bytes: &[u8]) -> File {
        let file = self.ok(file::open(self.at(name), OpenOptions::new().create_new()));
        assert_eq!(*self.ok(file.write_at(0, bytes)), *bytes);
        file
    }

    fn contents(&mut self, file: &File) -> Vec<u8> {
        let size = self.ok(file.size());
        self.ok(file.read_at(0, Buffer::zeroed(size as usize + 10))).into_vec()
    }

    fn remove(mut self) {
        for name in self.ok(file::list(&self.path)) {
            self.ok(file::remove(self.path.join(name)));
        }
        self.ok(file::remove(&self.path));
    }
}

pub fn what_is_written_is_read_back(rig: &mut Rig) {
    let (mut folder, bytes) = (Folder::new(rig), noise(3 << 20));
    let file = folder.create("file", &bytes);
    folder.ok(file.sync());
    assert!(folder.contents(&file) == bytes);
    assert!(folder.ok(file::read(file.path())) == bytes);

    let end = bytes.len() as u64;
    folder.ok(file.write_durably_at(end + 3, "tail"));
    folder.ok(file.write_at(end + 100, ""));
    assert_eq!(*folder.ok(file.read_at(end, Buffer::zeroed(100))), *b"\0\0\0tail");
    assert_eq!(*folder.ok(file.read_at(5000, Buffer::zeroed(10))), bytes[5000..5010]);
    assert!(folder.ok(file.read_at(end + 7, Buffer::zeroed(1))).is_empty());
    assert!(folder.ok(file.read_at(0, Buffer::default())).is_empty());
    folder.remove();
}

pub fn a_file_grows_with_zeros_and_shrinks(rig: &mut Rig) {
    let mut folder = Folder::new(rig);
    let file = folder.create("file", b"abcdef");
    folder.ok(file.allocate(0));
    folder.ok(file.allocate(2));
    assert_eq!(folder.contents(&file), b"abcdef");
    folder.ok(file.truncate(2));
    folder.ok(file.allocate(4));
    folder.ok(file.truncate(5));
    assert_eq!(folder.contents(&file), b"ab\0\0\0");
    folder.ok(file::open(file.path(), OpenOptions::new().truncate()));
    assert_eq!(folder.contents(&file), b"");
    folder.remove();
}

pub fn names_are_listed_renamed_and_removed(rig: &mut Rig) {
    let mut folder = Folder::new(rig);
    let (old, _) = (folder.create("b", b"old"), folder.create("a", b"newer"));
    folder.ok(file::create_folder(folder.at("c")));
    folder.ok(file::create_folder(folder.at("c")));
    assert_eq!(folder.ok(file::list(&folder.path)), ["a", "b", "c"]);

    folder.ok(file::rename(folder.at("a"), folder.at("b")));
    folder.ok(file::rename(folder.at("b"), folder.at("c/b")));
    folder.ok(file::rename(folder.at("c"), folder.at("d")));
    folder.ok(file::sync_folder(&folder.path));
    assert_eq!(folder.ok(file::list(&folder.path)), ["d"]);
    assert_eq!(folder.ok(file::metadata(folder.at("d"))), Metadata::Folder);
    assert_eq!(folder.ok(file::metadata(folder.at("d/../d/b"))), Metadata::File(5));
    assert_eq!(folder.contents(&old), b"old", "an open file outlives its name");
    folder.ok(file::remove(folder.at("d/b")));
    folder.remove();
}

pub fn a_file_error_names_its_path(rig: &mut Rig) {
    use ErrorKind::*;

    let mut folder = Folder::new(rig);
    let (file, reading) = (folder.create("file", b"abc"), OpenOptions::new());
    let (path, missing, top) = (file.path(), &folder.at("missing"), &folder.path.clone());
    folder.fails(file::open(missing, reading), NotFound, missing);
    folder.fails(file::open(missing.join("file"), reading.create()), NotFound, missing);
    folder.fails(file::open(path, reading.create_new()), AlreadyExists, path);
    folder.fails(file::open(top, reading), IsADirectory, top);
    folder.fails(file::read(missing), NotFound, missing);
    folder.fails(file::read(top), IsADirectory, top);
    folder.fails(file::rename(missing, path), NotFound, missing);
    folder.fails(file::remove(missing), NotFound, missing);
    folder.fails(file::remove(top), DirectoryNotEmpty, top);
    folder.fails(file::metadata(missing), NotFound, missing);
    folder.fails(file::list(path), NotADirectory, path);
    folder.fails(file::sync_folder(path), NotADirectory, path);
    folder.fails(file::create_folder(path), AlreadyExists, path);
    folder.fails(file.read_at(u64::MAX, Buffer::zeroed(1)), InvalidInput, path);
    folder.fails(file.write_at(u64::MAX, "x"), InvalidInput, path);
    let read_only = folder.ok(file::open(path, reading));
    folder.fails(read_only.write_at(0, "x"), PermissionDenied, path);
    folder.fails(read_only.truncate(0), PermissionDenied, path);
    assert_eq!(folder.contents(&read_only), b"abc");
    folder.remove();
}

pub fn a_lock_has_one_holder(rig: &mut Rig) {
    let mut folder = Folder::new(rig);
    let (path, locking) = (&folder.at("file"), OpenOptions::new().create().lock());
    let holder = folder.ok(file::open(path, locking));
    folder.ok(holder.write_at(0, "kept"));
    folder.fails(file::open(path, locking.truncate()), ErrorKind::ResourceBusy, path);
    drop(holder);
    let next = folder.ok(file::open(path, locking));
    assert_eq!(folder.contents(&next), b"kept");
    folder.remove();
}

pub fn direct_io_works_in_whole_blocks_or_is_refused_at_the_open(rig: &mut Rig) {
    let (mut folder, bytes) = (Folder::new(rig), noise(ALIGNMENT + 100));
    let plain = folder.create("file", &bytes);
    match folder.run(file::open(plain.path(), OpenOptions::new().write().direct())) {
        Err(error) => assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}"),
        Ok(file) => {
            let mut buffer = folder.ok(file.read_at(0, Buffer::aligned(4 * ALIGNMENT)));
            assert!(*buffer == bytes);
            buffer.resize(ALIGNMENT);
            folder.ok(file.write_durably_at(ALIGNMENT as u64, buffer));
            assert!(folder.contents(&plain) == bytes[..ALIGNMENT].repeat(2));
            let (invalid, path) = (ErrorKind::InvalidInput, file.path());
            folder.fails(file.read_at(512, Buffer::aligned(ALIGNMENT)), invalid, path);
            folder.fails(file.read_at(0, Buffer::aligned(512)), invalid, path);
            folder.fails(file.write_at(0, Buffer::zeroed(ALIGNMENT)), invalid, path);
        }
    }
    folder.remove();
}

pub fn a_crowd_of_file_operations_each_end_once(rig: &mut Rig) {
    let (mut folder, bytes) = (Folder::new(rig), noise(1000 * 100));
    let file = folder.create("file", b"");
    let pieces = || iter::zip((0..).step_by(100), bytes.chunks(100));
    for written in folder.run_all(pieces().map(|(at, piece)| file.write_at(at, piece))) {
        written.expect("a write");
    }
    let read = folder.run_all(pieces().map(|(at, _)| file.read_at(at, Buffer::zeroed(100))));
    assert!(iter::zip(read, pieces()).all(|(read, (_, piece))| *read.expect("a read") == *piece));
    folder.remove();
}
