//! More than one thread: groups of loops, messages to a loop, and threads that may block.

mod affinity;
mod control;
mod group;
mod handle;
mod inbox;
mod mailbox;
mod outbox;
mod pool;
mod shared;
mod workers;
mod writer;

pub use self::control::Control;
pub use self::group::Group;
pub use self::handle::{Call, LoopHandle, PostError};
pub(crate) use self::inbox::Inbox;
pub(crate) use self::outbox::Collect;
pub use self::outbox::WriteError;
pub(crate) use self::pool::Pools;
pub(crate) use self::shared::{Place, Shared};
pub(crate) use self::workers::Jobs;
pub use self::writer::{RemoteWriter, WriteMode};

/// The primitives of the files that the loom tests compile with loom's own.
mod sync {
    pub use std::sync::atomic::{AtomicU64, Ordering};
    pub use std::sync::{Arc, Condvar, Mutex};
    pub use std::thread::yield_now;

    pub use crossbeam_queue::SegQueue;
}

/// No code of the program's runs under this crate's locks, so a poisoned one is still sound.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
