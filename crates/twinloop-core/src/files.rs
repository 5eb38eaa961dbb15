//! The file operations that a loop has under way.

use std::collections::VecDeque;
use std::io;

use slab::Slab;
use twinloop_engine::Token;
use twinloop_engine::file::{FileAccess, Outcome, Request};

use crate::env::Env;
use crate::timer::Time;

/// The most reads that a loop has under way, and the most other operations. They are counted apart
/// so that a flood of reads cannot make a write fail.
const MAX_UNDER_WAY: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Read,
    /// A sync that began then, and whose time is measured.
    TimedSync(Time),
    Other,
}

/// `C` is what is done with an outcome.
pub(crate) struct Files<C> {
    // Declared first, so that its threads have finished before what a callback holds, such as a
    // lock, is let go. For the same reason the engine is dropped before this part.
    access: FileAccess,
    under_way: Slab<(C, Kind)>,
    reads: usize,
    /// Outcomes for this turn, and those of refused operations, which are for the next.
    due: VecDeque<(Token, Outcome)>,
    refused: Vec<(Token, Outcome)>,
}

impl<C> Files<C> {
    pub fn new() -> Self {
        let (access, under_way, reads, due, refused) = Default::default();
        Self { access, under_way, reads, due, refused }
    }

    pub fn is_empty(&self) -> bool {
        self.under_way.is_empty()
    }

    /// Whether there are outcomes that would not end the engine's wait.
    #[inline]
    pub fn forbids_sleep(&self) -> bool {
        !self.refused.is_empty() || self.access.forbids_sleep()
    }

    #[inline]
    pub fn start(&mut self, env: &mut Env, request: Request, done: C) {
        let kind = match request {
            _ if request.is_read() => Kind::Read,
            Request::Sync(_) | Request::SyncFolder(_) | Request::WriteDurably(_)
                if env.measures_times =>
            {
                Kind::TimedSync(env.tick())
            }
            _ => Kind::Other,
        };
        let is_read = kind == Kind::Read;
        let alike = if is_read { self.reads } else { self.under_way.len() - self.reads };
        self.reads += usize::from(is_read);
        let id = Token(self.under_way.insert((done, kind)) as u32);
        if alike < MAX_UNDER_WAY {
            self.access.of(&mut *env.engine).start(id, request);
        } else {
            let why = "the loop has too many file operations under way: try again later";
            self.refused
                .push((id, request.finish(Err(io::Error::new(io::ErrorKind::WouldBlock, why)))));
        }
    }

    #[inline]
    pub fn wake_threads(&mut self, env: &mut Env) {
        if !self.under_way.is_empty() {
            self.access.of(&mut *env.engine).submit();
        }
    }

    pub fn run_blocking(&mut self, env: &mut Env, request: Request) -> Outcome {
        self.access.of(&mut *env.engine).run_blocking(request)
    }

    /// Takes in the outcomes that are known, and tells whether there are any. Operations that their
    /// callbacks start wait for the next turn, even if they finish at once.
    #[inline]
    pub fn collect(&mut self, env: &mut Env) -> bool {
        if !self.under_way.is_empty() {
            self.access.of(&mut *env.engine).take_finished(&mut self.refused);
            self.due.extend(self.refused.drain(..));
        }
        !self.due.is_empty()
    }

    #[inline]
    pub fn next_due(&mut self, env: &mut Env) -> Option<(C, Outcome)> {
        let (id, outcome) = self.due.pop_front()?;
        let (done, kind) = self.under_way.remove(id.0 as usize);
        match kind {
            Kind::Read => self.reads -= 1,
            Kind::TimedSync(began) => {
                let time = env.tick() - began;
                env.stats.sync_time.record(time);
            }
            Kind::Other => {}
        }
        Some((done, outcome))
    }
}
