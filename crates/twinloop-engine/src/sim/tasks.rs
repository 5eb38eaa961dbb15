//! What an engine has to look at.

use crate::Token;

/// A listener, an attempt or a socket that may have something to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    Accept(Token),
    Connect(Token),
    Socket(Token),
    Datagram(Token),
}

/// A set that keeps its memory from turn to turn.
#[derive(Default)]
pub(super) struct Tasks(Vec<Task>);

impl Tasks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, task: Task) {
        if self.0.len() == self.0.capacity() {
            self.sorted();
            self.0.reserve(self.0.len());
        }
        self.0.push(task);
    }

    pub fn pop(&mut self) -> Option<Task> {
        self.0.pop()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Moves in all of `other`.
    pub fn append(&mut self, other: &mut Self) {
        self.0.append(&mut other.0);
    }

    /// Each task once, in order.
    pub fn sorted(&mut self) -> &mut [Task] {
        self.0.sort_unstable();
        self.0.dedup();
        &mut self.0
    }
}
