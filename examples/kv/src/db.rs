//! The keys, their values and their deadlines.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{BuildHasher, Hasher, RandomState};
use std::hint::black_box;
use std::mem;
use std::time::SystemTime;

use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::aof::Journal;
use crate::reply::Error;

/// Bytes that are kept in place when short, which saves a cache miss for each key and value.
pub type Blob = SmallVec<[u8; 24]>;
pub type List = VecDeque<Blob>;
/// Milliseconds since 1970. Deadlines are on the wall clock, so that they outlive a restart.
pub type Millis = i64;

/// How many keys [`Db::prefetch`] fetches together.
pub const BATCH: usize = 16;

/// A table with fewer keys than this stays in the processor's cache.
const CACHED_KEYS: usize = 4096;

pub enum Value {
    String(Blob),
    /// Never empty.
    List(List),
}

pub struct Entry {
    key: Blob,
    pub value: Value,
    deadline: Option<Millis>,
}

#[derive(Default)]
pub struct Db {
    entries: HashTable<Entry>,
    /// SipHash with a random key, so that clients cannot choose keys that collide.
    hasher: RandomState,
    deadlines: BTreeSet<(Millis, Blob)>,
    now: Millis,
    /// While the log is replayed nothing expires: the log says when each key did.
    pub replaying: bool,
    pub journal: Journal,
    /// Keys that have just become lists, and may have clients waiting for them.
    pub new_lists: VecDeque<Blob>,
}

impl Db {
    pub fn read_clock(&mut self) {
        self.now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis;
    }

    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn has_passed(&self, deadline: Millis) -> bool {
        deadline <= self.now && !self.replaying
    }

    /// The number of keys, with those that have expired and are not yet removed.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The number of keys that have a deadline.
    pub fn expiring(&self) -> usize {
        self.deadlines.len()
    }

    /// Brings the entries of keys that are about to be used into the cache. In a large table most
    /// of a command's time is the wait for memory, and here the waits overlap.
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        if self.len() < CACHED_KEYS {
            return;
        }
        let short = keys.filter(|key| key.len() <= 256);
        let hashes: SmallVec<[u64; BATCH]> = short.map(|key| hash(&self.hasher, key)).collect();
        // Nothing here may branch on an entry, so keys are not compared.
        for entry in hashes.iter().filter_map(|hash| self.entries.find(*hash, |_| true)) {
            black_box((entry.key.spilled(), mem::discriminant(&entry.value), entry.deadline));
        }
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        let entry = self.entries.find(hash(&self.hasher, key), |entry| *entry.key == *key)?;
        entry.deadline.is_none_or(|at| !self.has_passed(at)).then_some(entry)
    }

    /// Looks up a key in order to change it. Every write begins here, so that the end of an
    /// expired key is in the log before anything that depends on it.
    #[inline]
    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut Entry> {
        let found = self.entries.find_entry(hash(&self.hasher, key), |entry| *entry.key == *key);
        let found = found.ok()?;
        match found.get().deadline {
            Some(at) if at <= self.now && !self.replaying => {
                self.deadlines.remove(&(at, found.remove().0.key));
                self.journal.record(&[b"DEL", key]);
                None
            }
            _ => Some(found.into_mut()),
        }
    }

    /// Adds a key that [`get_mut`](Self::get_mut) has not found.
    pub fn insert(&mut self, key: &[u8], value: Value) {
        if matches!(value, Value::List(_)) && !self.replaying {
            self.new_lists.push_back(Blob::from_slice(key));
        }
        let entry = Entry { key: Blob::from_slice(key), value, deadline: None };
        let rehash = |entry: &Entry| hash(&self.hasher, &entry.key);
        self.entries.insert_unique(hash(&self.hasher, key), entry, rehash);
    }

    pub fn set_deadline(&mut self, key: &[u8], deadline: Option<Millis>) {
        let Some(entry) = self.get_mut(key) else { return };
        if let Some(old) = mem::replace(&mut entry.deadline, deadline) {
            self.deadlines.remove(&(old, Blob::from_slice(key)));
        }
        self.deadlines.extend(deadline.map(|at| (at, Blob::from_slice(key))));
    }

    pub fn remove(&mut self, key: &[u8]) {
        let found = self.entries.find_entry(hash(&self.hasher, key), |entry| *entry.key == *key);
        if let Ok((Entry { key, deadline: Some(at), .. }, _)) = found.map(|found| found.remove()) {
            self.deadlines.remove(&(at, key));
        }
    }

    pub fn clear(&mut self) {
        (self.entries, self.deadlines) = Default::default();
    }

    /// Removes at most `limit` expired keys, and tells whether that was all of them.
    pub fn remove_expired(&mut self, limit: usize) -> bool {
        for _ in 0..limit {
            let due = self.deadlines.first().filter(|(at, _)| self.has_passed(*at));
            let Some((_, key)) = due.cloned() else { return true };
            self.remove(&key);
            self.journal.record(&[b"DEL", &key]);
        }
        false
    }
}

#[inline]
fn hash(hasher: &RandomState, key: &[u8]) -> u64 {
    // `hash_one` would spend a round on the length, which SipHash covers anyway.
    let mut state = hasher.build_hasher();
    state.write(key);
    state.finish()
}

impl Entry {
    pub fn deadline(&self) -> Option<Millis> {
        self.deadline
    }

    #[inline]
    pub fn string(&self) -> Result<&[u8], Error> {
        let Value::String(bytes) = &self.value else { return Err(Error::wrong_type()) };
        Ok(bytes)
    }

    pub fn list(&self) -> Result<&List, Error> {
        let Value::List(list) = &self.value else { return Err(Error::wrong_type()) };
        Ok(list)
    }

    pub fn list_mut(&mut self) -> Result<&mut List, Error> {
        let Value::List(list) = &mut self.value else { return Err(Error::wrong_type()) };
        Ok(list)
    }

    /// Makes the value a string, in the memory of the old one unless that would waste most of it.
    #[inline]
    pub fn overwrite(&mut self, bytes: &[u8]) {
        match &mut self.value {
            Value::String(old) if old.len() == bytes.len() => old.copy_from_slice(bytes),
            Value::String(old) if (old.capacity() / 4..=old.capacity()).contains(&bytes.len()) => {
                old.clear();
                old.extend_from_slice(bytes);
            }
            value => *value = Value::string(bytes),
        }
    }
}

impl Value {
    pub fn string(bytes: &[u8]) -> Self {
        Self::String(Blob::from_slice(bytes))
    }
}
