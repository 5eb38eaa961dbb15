//! The pipes that carry spliced bytes. A connection holds one only while it has bytes in it.

use std::ops::Deref;
use std::rc::Rc;

use twinloop_engine::sys;

/// A pipe's size, and so the most that one splice moves.
pub(super) const CAPACITY: usize = 1 << 20;

/// The most pipes that a loop has, and the most empty ones that it keeps. By default all of a
/// user's pipes may hold 64 MiB.
const MAX_PIPES: usize = 16;
const MAX_SPARE: usize = 8;

pub(crate) struct Pipe {
    pipe: sys::Pipe,
    _counted: Rc<()>,
}

impl Deref for Pipe {
    type Target = sys::Pipe;

    fn deref(&self) -> &sys::Pipe {
        &self.pipe
    }
}

#[derive(Default)]
pub(crate) struct Pipes {
    spare: Vec<Pipe>,
    /// Each pipe holds a clone, so one that is dropped with bytes in it is counted out too.
    count: Rc<()>,
    /// How many connections are relayed. With none, no pipe is kept.
    users: usize,
}

impl Pipes {
    /// Whether this loop's own limit allows `take`.
    pub fn has_room(&self) -> bool {
        !self.spare.is_empty() || Rc::strong_count(&self.count) <= MAX_PIPES
    }

    /// An empty pipe, unless a limit here or in the system forbids one of full size.
    pub fn take(&mut self) -> Option<Pipe> {
        if self.spare.is_empty() && self.has_room() {
            return Some(Pipe {
                pipe: sys::Pipe::new(CAPACITY).ok()?,
                _counted: self.count.clone(),
            });
        }
        self.spare.pop()
    }

    pub fn give(&mut self, empty: Pipe) {
        if self.users > 0 && self.spare.len() < MAX_SPARE {
            self.spare.push(empty);
        }
    }

    pub fn add_user(&mut self) {
        self.users += 1;
    }

    pub fn remove_user(&mut self) {
        self.users -= 1;
        if self.users == 0 {
            self.spare.clear();
        }
    }
}
