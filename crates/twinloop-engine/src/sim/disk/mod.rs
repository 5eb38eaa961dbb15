//! A host's disk. It belongs to the host's name, so it outlives every engine that uses it.

mod contents;
mod faults;
mod names;
mod state;

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

pub use self::faults::DiskFaults;
use self::names::{Node, Tree};
use self::state::State;

/// A simulated host's disk, for a test to set up and look at. Clones are the same disk.
///
/// It starts empty, and its working folder is `/`. These calls take no time and meet no faults.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

impl Disk {
    pub(super) fn new(seed: u64, faults: DiskFaults) -> Self {
        Self(Arc::new(Mutex::new(State::new(seed, faults))))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The faults in force. At first they are [`DiskFaults::slow`].
    pub fn faults(&self) -> DiskFaults {
        self.state().faults.clone()
    }

    /// Changes the faults from now on.
    pub fn set_faults(&self, faults: DiskFaults) {
        self.state().faults = faults;
    }

    /// A file's bytes as the host would read them now, if there is such a file.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let state = self.state();
        Some(
            state.files[&file_at(&state.names.current, path.as_ref())?]
                .cached
                .to_vec()
                .expect("the file is too long"),
        )
    }

    /// A file's bytes as a power cut would leave them if it lost all that is not synced.
    pub fn read_durable(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let state = self.state();
        Some(
            state.files[&file_at(&state.names.durable, path.as_ref())?]
                .durable
                .to_vec()
                .expect("the file is too long"),
        )
    }

    /// The names in a folder, sorted. There are none if there is no such folder.
    pub fn list(&self, path: impl AsRef<Path>) -> Vec<OsString> {
        let state = self.state();
        let tree = &state.names.current;
        tree.folder(path.as_ref()).map_or(Vec::new(), |folder| tree.list(folder).cloned().collect())
    }

    /// The lengths of all files, added up.
    pub fn used(&self) -> u64 {
        self.state().used()
    }

    /// Durably makes or replaces a file, and the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let (path, mut state) = (path.as_ref(), self.state());
        let above = path.ancestors().skip(1).filter(|above| above.file_name().is_some());
        for folder in Vec::from_iter(above).into_iter().rev() {
            state.create_folder(folder)?;
        }
        let file = match state.names.current.find(path) {
            Ok(Node::Folder(_)) => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(Node::File(file)) => file,
            Err(_) => state.create_file(path)?,
        };
        let contents = state.files.entry(file).or_default();
        *contents = Default::default();
        contents.write(0, bytes.as_ref(), 0);
        let sectors = contents.take_dirty(0..u64::MAX, 0);
        contents.sync(sectors);
        sync_above(&mut state, path);
        Ok(())
    }

    /// Durably removes a file or an empty folder.
    pub fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let mut state = self.state();
        state.remove(path.as_ref())?;
        sync_above(&mut state, path.as_ref());
        Ok(())
    }
}

fn file_at(tree: &Tree, path: &Path) -> Option<u64> {
    match tree.find(path) {
        Ok(Node::File(file)) => Some(file),
        _ => None,
    }
}

fn sync_above(state: &mut State, path: &Path) {
    for above in Path::new("/").join(path).ancestors().skip(1) {
        if let Ok(folder) = state.names.current.folder(above) {
            state.names.sync(folder, u64::MAX);
        }
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Disk").field("used", &self.used()).finish_non_exhaustive()
    }
}
