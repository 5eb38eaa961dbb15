//! What the loops of a group have in common. A lone loop is a group of one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, ThreadId};

use super::inbox::Message;
use super::lock;
use super::mailbox::Mailbox;
use crate::Loop;
use crate::listener::Port;

/// Loops are numbered across the process, so that one's ids mean nothing to another.
static NEXT_SERIAL: AtomicU32 = AtomicU32::new(0);

pub(crate) struct Shared {
    first_serial: u32,
    mailboxes: Vec<Arc<Mailbox<Message>>>,
    threads: Vec<OnceLock<ThreadId>>,
    ports: Mutex<Vec<Port>>,
    pub max_connections: AtomicUsize,
    places_taken: AtomicUsize,
    pub stopping: AtomicBool,
}

impl Shared {
    pub fn new(loops: usize, mailbox_capacity: usize, max_connections: usize) -> Arc<Self> {
        Arc::new(Self {
            first_serial: NEXT_SERIAL.fetch_add(loops as u32, Relaxed),
            mailboxes: (0..loops).map(|_| Arc::new(Mailbox::new(mailbox_capacity))).collect(),
            threads: vec![OnceLock::new(); loops],
            ports: Mutex::default(),
            max_connections: max_connections.into(),
            places_taken: 0.into(),
            stopping: false.into(),
        })
    }

    pub fn len(&self) -> usize {
        self.mailboxes.len()
    }

    pub fn loop_serial(&self, index: usize) -> u32 {
        self.first_serial.wrapping_add(index as u32)
    }

    pub fn mailbox(&self, index: usize) -> &Arc<Mailbox<Message>> {
        &self.mailboxes[index]
    }

    /// Notes that the loop `index` lives on the calling thread.
    pub fn settle(&self, index: usize) {
        self.threads[index].get_or_init(|| thread::current().id());
    }

    /// The calling thread, if one of the loops lives on it.
    pub fn own_thread(&self) -> Option<ThreadId> {
        let caller = thread::current().id();
        self.threads.iter().any(|thread| thread.get() == Some(&caller)).then_some(caller)
    }

    /// Has every loop that has not ended run `run`.
    pub fn broadcast(&self, run: impl FnOnce(&mut Loop) + Clone + Send + 'static) {
        for mailbox in &self.mailboxes {
            mailbox.tell(run.clone());
        }
    }

    /// Starts the drain. The first loop passes it on, so that it reaches the others behind the
    /// clients that were dealt to them.
    pub fn stop(&self) {
        if !self.stopping.swap(true, SeqCst) && !self.mailboxes[0].tell(Loop::begin_drain) {
            self.broadcast(Loop::begin_drain);
        }
    }

    pub fn ports(&self) -> MutexGuard<'_, Vec<Port>> {
        lock(&self.ports)
    }

    /// A place under the connection limit, if one is free.
    pub fn take_place(self: &Arc<Self>) -> Option<Place> {
        let most = self.max_connections.load(Relaxed);
        let take = |taken| (taken < most).then_some(taken + 1);
        self.places_taken
            .fetch_update(Relaxed, Relaxed, take)
            .ok()
            .map(|_| Place(Some(self.clone())))
    }

    pub fn release_place(&self) {
        self.places_taken.fetch_sub(1, Relaxed);
    }
}

/// A place that is given back if its client never reaches a loop's table.
pub(crate) struct Place(Option<Arc<Shared>>);

impl Place {
    /// Leaves it to the caller to call `release_place`.
    pub fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(group) = &self.0 {
            group.release_place();
        }
    }
}
