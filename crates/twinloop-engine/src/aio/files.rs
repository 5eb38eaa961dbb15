//! Reads, writes and syncs on the ring.
//!
//! Operations on names and lengths go to I/O threads. The kernel would run them on threads too,
//! and the ring has no way to list a folder or take a lock.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::task::Waker;
use std::{io, mem};

use io_uring::{opcode, squeue, types};
use slab::Slab;

use super::Aio;
use super::ring::{Completion, Op, Ring};
use crate::file::{File, FileThreads, Files, Outcome, Output, Request, Transfer};
use crate::{Event, Token};

/// The most reads on the ring, and the most writes and syncs.
const IN_FLIGHT_PER_LANE: usize = 256;

/// The most bytes in one entry. A longer transfer takes several.
const LONGEST_ENTRY: usize = 1 << 30;

pub(super) struct RingFiles {
    /// What the kernel may be using, by the token of its entry.
    in_flight: Slab<(Token, Request)>,
    reads: Lane,
    others: Lane,
    finished: Vec<(Token, Outcome)>,
    threads: FileThreads,
}

#[derive(Default)]
struct Lane {
    in_flight: usize,
    waiting: VecDeque<(Token, Request)>,
}

/// The entry for what is left of `request`, unless it is not one for the ring.
#[inline]
fn entry(request: &mut Request) -> Option<squeue::Entry> {
    let fd = |file: &File| Some(types::Fd(file.as_std()?.as_raw_fd()));
    let parts = |transfer: &mut Transfer| {
        let (file, offset, bytes) = transfer.rest();
        Some((fd(file)?, offset, bytes.as_mut_ptr(), bytes.len().min(LONGEST_ENTRY) as u32))
    };
    let flags = if matches!(request, Request::WriteDurably(_)) { libc::RWF_DSYNC } else { 0 };
    match request {
        Request::Read(transfer) => {
            let (fd, offset, bytes, len) = parts(transfer)?;
            Some(opcode::Read::new(fd, bytes, len).offset(offset).build())
        }
        Request::Write(transfer) | Request::WriteDurably(transfer) => {
            let (fd, offset, bytes, len) = parts(transfer)?;
            Some(opcode::Write::new(fd, bytes, len).offset(offset).rw_flags(flags).build())
        }
        Request::Sync(file) => {
            Some(opcode::Fsync::new(fd(file)?).flags(types::FsyncFlags::DATASYNC).build())
        }
        _ => None,
    }
}

/// Counts a completion, and tells whether `request` is over.
#[inline]
fn is_over(request: &mut Request, result: io::Result<usize>) -> io::Result<bool> {
    match (request, result) {
        (_, Err(error)) if error.kind() == io::ErrorKind::Interrupted => Ok(false),
        (Request::Read(transfer), len) => Ok(transfer.count_read(len?)),
        (Request::Write(transfer) | Request::WriteDurably(transfer), len) => {
            transfer.count_written(len?)
        }
        (_, result) => result.map(|_| true),
    }
}

impl RingFiles {
    pub fn new(waker: Waker) -> Self {
        let (in_flight, reads, others, finished) = Default::default();
        Self { in_flight, reads, others, finished, threads: FileThreads::new(waker) }
    }

    #[inline]
    fn lane(&mut self, request: &Request) -> &mut Lane {
        if request.is_read() { &mut self.reads } else { &mut self.others }
    }

    #[inline]
    fn start(&mut self, ring: &mut Ring, id: Token, mut request: Request) {
        // A thread also words the refusal of what is not valid.
        let Some(entry) = request.check().ok().and_then(|()| entry(&mut request)) else {
            return self.threads.start(id, request);
        };
        let lane = self.lane(&request);
        if lane.in_flight == IN_FLIGHT_PER_LANE {
            return lane.waiting.push_back((id, request));
        }
        lane.in_flight += 1;
        let slot = Token(self.in_flight.insert((id, request)) as u32);
        // SAFETY: the entry names bytes on the heap and a descriptor, and the request owns both.
        // It stays in `in_flight`, untouched, until the entry's completion. The engine drains the
        // ring before that table is dropped, or else leaks it.
        unsafe { ring.start(Op::File, slot, entry) };
    }

    /// Gives up, for good, the memory and the descriptors that the kernel may still be using.
    pub fn leak(&mut self) {
        mem::forget(mem::take(&mut self.in_flight));
    }
}

impl Aio {
    #[inline]
    pub(super) fn on_file(&mut self, done: Completion) -> Option<Event> {
        let files = &mut self.files;
        let (id, mut request) = files.in_flight.try_remove(done.id.0 as usize)?;
        let lane = files.lane(&request);
        lane.in_flight -= 1;
        let next = match is_over(&mut request, done.outcome()) {
            Ok(false) => Some((id, request)),
            result => {
                let next = lane.waiting.pop_front();
                files.finished.push((id, request.finish(result.map(|_| Output::Done))));
                next
            }
        };
        if let Some((id, request)) = next {
            files.start(&mut self.ring, id, request);
        }
        None
    }
}

impl Files for Aio {
    fn start(&mut self, id: Token, request: Request) {
        self.files.start(&mut self.ring, id, request);
    }

    #[inline]
    fn submit(&mut self) {
        self.files.threads.submit();
    }

    fn take_finished(&mut self, finished: &mut Vec<(Token, Outcome)>) {
        finished.append(&mut self.files.finished);
        self.files.threads.take_finished(finished);
    }

    #[inline]
    fn has_finished(&self) -> bool {
        !self.files.finished.is_empty() || self.files.threads.has_finished()
    }
}
