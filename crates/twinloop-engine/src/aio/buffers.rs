//! The provided-buffer ring: the kernel picks a buffer only when bytes arrive, so an idle socket
//! holds none.

use std::ptr::{self, NonNull};
use std::{io, mem};

use io_uring::types::BufRingEntry;
use rustix::mm::{MapFlags, ProtFlags};

use super::ring::Ring;
use crate::EngineOptions;
use crate::options::BYTES_PER_TURN;

pub(super) const GROUP: u16 = 0;

pub(super) struct BufferRing {
    /// The entries that the kernel reads; `None` once leaked.
    entries: Option<NonNull<BufRingEntry>>,
    /// The number of entries, a power of two.
    capacity: u16,
    tail: u16,
    /// The buffers that the kernel may fill, by id. A lent one is an empty vector here.
    provided: Vec<Vec<u8>>,
    /// The ids that have no buffer. Each id is in the ring at most once, so it cannot overflow.
    vacant: Vec<u16>,
    /// Buffers that are kept back while reads are large.
    spare: Vec<Vec<u8>>,
    size: usize,
    mean_read: usize,
}

impl BufferRing {
    /// Registers an empty ring. The result must outlive every receive on `ring`.
    pub fn register(ring: &Ring, options: &EngineOptions) -> io::Result<Self> {
        let count = options.read_buffers.clamp(1, 1 << 15);
        let capacity = count.next_power_of_two();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new anonymous mapping, at an address of the kernel's choice, aliases nothing.
        let memory = unsafe {
            rustix::mm::mmap_anonymous(ptr::null_mut(), bytes(capacity), access, MapFlags::PRIVATE)
        }?;
        let this = Self {
            entries: NonNull::new(memory.cast()),
            capacity,
            tail: 0,
            provided: vec![Vec::new(); count.into()],
            vacant: (0..count).collect(),
            spare: Vec::new(),
            size: options.usable_read_size(),
            mean_read: 0,
        };
        // SAFETY: the mapping is page-aligned, zeroed and `capacity` entries long. The kernel reads
        // it only for a receive, and the engine ends those before it drops `this`.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(memory as u64, capacity, GROUP, 0)
        }?;
        Ok(this)
    }

    /// How many buffers the kernel has.
    pub fn available(&self) -> usize {
        self.provided.len() - self.vacant.len()
    }

    /// The size of each in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes back a buffer, if it is of the right size and there is a place for it.
    #[inline]
    pub fn recycle(&mut self, buffer: Vec<u8>) {
        if buffer.capacity() == self.size && self.spare.len() < self.vacant.len() {
            self.spare.push(buffer);
        }
    }

    /// Gives the kernel as many buffers as suit the recent reads, the last used first. It cycles
    /// through all that it is given, so large reads get only a few, which stay in cache.
    pub fn replenish(&mut self) {
        let window = (BYTES_PER_TURN / self.mean_read.max(1)).max(2).min(self.provided.len());
        for _ in self.available()..window {
            let buffer = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(self.size));
            self.provide(buffer);
        }
    }

    #[inline]
    fn provide(&mut self, mut buffer: Vec<u8>) {
        assert!(buffer.capacity() >= self.size);
        let Some(entries) = self.entries else { return };
        let Some(id) = self.vacant.pop() else { return };
        buffer.clear();
        let index = usize::from(self.tail & (self.capacity - 1));
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `index` is within the mapping, and the kernel has consumed that entry, as fewer
        // than `capacity` are outstanding. It does not read the entry before the tail is
        // published, which is a release store. The setters leave alone the field that the tail overlays.
        unsafe {
            let entry = entries.add(index).as_mut();
            entry.set_addr(buffer.as_mut_ptr() as u64);
            entry.set_len(self.size as u32);
            entry.set_bid(id);
            BufRingEntry::publish_tail(entries.as_ptr(), self.tail);
        }
        self.provided[usize::from(id)] = buffer;
    }

    /// Takes the buffer that a completion names.
    ///
    /// # Safety
    ///
    /// The kernel must have reported, once, that it consumed buffer `id` and wrote `len` bytes.
    #[inline]
    pub unsafe fn take(&mut self, id: u16, len: usize) -> Vec<u8> {
        let mut buffer = mem::take(&mut self.provided[usize::from(id)]);
        assert!(len <= buffer.capacity(), "the kernel named a buffer that it was not given");
        // SAFETY: within the capacity, and initialised by the kernel as the caller promises.
        unsafe { buffer.set_len(len) };
        self.vacant.push(id);
        self.mean_read = (7 * self.mean_read + len) / 8;
        buffer
    }

    /// Gives up the memory for good, because the kernel may still write to it.
    pub fn leak(&mut self) {
        self.entries = None;
        mem::forget(mem::take(&mut self.provided));
    }
}

fn bytes(entries: u16) -> usize {
    usize::from(entries) * size_of::<BufRingEntry>()
}

impl Drop for BufferRing {
    fn drop(&mut self) {
        if let Some(entries) = self.entries {
            // SAFETY: this is the mapping that `register` made, and no reference to it remains.
            let _ = unsafe { rustix::mm::munmap(entries.as_ptr().cast(), bytes(self.capacity)) };
        }
    }
}
