//! One file's bytes: in the page cache, and on the disk.

use std::collections::{BTreeMap, TryReserveError};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

/// The unit in which bytes reach the disk, and which a power cut can tear.
const SECTOR: usize = 4096;
const ZEROS: [u8; SECTOR] = [0; SECTOR];

/// A version of a file. Sectors of zeros are left out.
#[derive(Clone, Default)]
pub(super) struct Image {
    pub len: u64,
    sectors: BTreeMap<u64, Arc<[u8; SECTOR]>>,
}

/// The sectors that `len` bytes at `offset` touch: each one's index, the range within it, and the
/// range within those bytes.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, from) = (offset + done as u64, done);
        let start = (at % SECTOR as u64) as usize;
        let taken = (len - done).min(SECTOR - start);
        done += taken;
        (taken > 0).then_some((at / SECTOR as u64, start..start + taken, from..done))
    })
}

impl Image {
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let len = self.len.saturating_sub(offset).min(buffer.len() as u64) as usize;
        for (index, within, part) in pieces(offset, len) {
            buffer[part].copy_from_slice(&self.sector(index)[within]);
        }
        len
    }

    /// It fails for a sparse file that is too long for memory.
    pub fn to_vec(&self) -> Result<Vec<u8>, TryReserveError> {
        let (len, mut bytes) = (usize::try_from(self.len).unwrap_or(usize::MAX), Vec::new());
        bytes.try_reserve_exact(len)?;
        bytes.resize(len, 0);
        self.read(0, &mut bytes);
        Ok(bytes)
    }

    fn sector(&self, index: u64) -> &[u8; SECTOR] {
        self.sectors.get(&index).map_or(&ZEROS, |sector| sector)
    }

    fn set_sector(&mut self, index: u64, bytes: [u8; SECTOR]) {
        match bytes == ZEROS {
            true => self.sectors.remove(&index),
            false => self.sectors.insert(index, Arc::new(bytes)),
        };
    }

    fn copy_sector(&mut self, index: u64, from: &Self) {
        match from.sectors.get(&index) {
            Some(sector) => self.sectors.insert(index, sector.clone()),
            None => self.sectors.remove(&index),
        };
    }

    /// Returns the sectors that this changes.
    fn set_len(&mut self, len: u64) -> Vec<u64> {
        self.len = len;
        let (index, kept) = (len / SECTOR as u64, (len % SECTOR as u64) as usize);
        let mut last = *self.sector(index);
        let mut changed = Vec::from_iter(self.sectors.split_off(&(index + 1)).into_keys());
        if last[kept..] != ZEROS[kept..] {
            last[kept..].fill(0);
            self.set_sector(index, last);
            changed.push(index);
        }
        changed
    }
}

#[derive(Default)]
pub(super) struct Contents {
    pub cached: Image,
    pub durable: Image,
    /// Sectors that await a sync, each with the step of the disk that first changed it.
    dirty: BTreeMap<u64, u64>,
    /// Sectors whose sync failed. The cache holds them as clean, and may drop them.
    unwritten: Vec<u64>,
}

impl Contents {
    pub fn write(&mut self, offset: u64, bytes: &[u8], step: u64) {
        for (index, within, part) in pieces(offset, bytes.len()) {
            let mut sector = *self.cached.sector(index);
            sector[within].copy_from_slice(&bytes[part.clone()]);
            self.cached.set_sector(index, sector);
            self.cached.len = self.cached.len.max(offset + part.end as u64);
            self.dirty.entry(index).or_insert(step);
        }
    }

    pub fn set_len(&mut self, len: u64, step: u64) {
        for index in self.cached.set_len(len) {
            self.dirty.entry(index).or_insert(step);
        }
    }

    /// Takes the dirty sectors that hold any of `bytes` and were changed by the step `until`.
    pub fn take_dirty(&mut self, bytes: Range<u64>, until: u64) -> Vec<u64> {
        let sectors = bytes.start / SECTOR as u64..bytes.end.div_ceil(SECTOR as u64);
        let due = self.dirty.range(sectors).filter(|(_, step)| **step <= until);
        let due = Vec::from_iter(due.map(|(index, _)| *index));
        for index in &due {
            self.dirty.remove(index);
        }
        due
    }

    pub fn sync(&mut self, sectors: Vec<u64>) {
        for index in sectors {
            self.durable.copy_sector(index, &self.cached);
        }
        self.durable.set_len(self.cached.len);
    }

    pub fn fail_sync(&mut self, sectors: Vec<u64>, rng: &mut Rng) {
        self.write_back_some(&sectors, rng);
        self.unwritten.extend(sectors);
        self.evict_some(rng);
    }

    /// Lets the cache drop sectors that it wrongly takes to be on the disk.
    pub fn evict_some(&mut self, rng: &mut Rng) {
        if !self.unwritten.is_empty() && rng.u8(..4) == 0 {
            for index in self.unwritten.drain(..).filter(|index| !self.dirty.contains_key(index)) {
                self.cached.copy_sector(index, &self.durable);
            }
            self.cached.set_len(self.cached.len);
        }
    }

    /// Keeps, loses or tears each of `sectors`.
    fn write_back_some(&mut self, sectors: &[u64], rng: &mut Rng) {
        let kept_of_four = rng.u8(..=4);
        for &index in sectors {
            if rng.u8(..4) < kept_of_four {
                self.durable.copy_sector(index, &self.cached);
            } else if rng.u8(..3) == 0 {
                let (mut torn, split) = (*self.durable.sector(index), rng.usize(..SECTOR));
                torn[..split].copy_from_slice(&self.cached.sector(index)[..split]);
                if rng.bool() {
                    rng.fill(&mut torn[split..]);
                }
                self.durable.set_sector(index, torn);
            }
        }
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        let dirty = self.take_dirty(0..u64::MAX, u64::MAX);
        self.write_back_some(&dirty, rng);
        let (old, new) = (self.durable.len, self.cached.len);
        let between = rng.u64(old.min(new)..=old.max(new));
        self.durable.set_len([old, between, new, new][rng.usize(..4)]);
        self.cached = self.durable.clone();
        self.unwritten.clear();
    }
}
