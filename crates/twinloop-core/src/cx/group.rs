//! What the loops of a group have in common. A lone loop is a group of one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use super::{Cx, Message};
use crate::channel::Directory;
use crate::listener::Ports;
use crate::thread::{Mailbox, Quorum, Standing, Verdict};

/// Loops are numbered across the process, so that one's ids mean nothing to another.
static NEXT_SERIAL: AtomicU32 = AtomicU32::new(0);

pub(crate) struct Shared {
    pub ports: Arc<Ports>,
    pub channels: Directory,
    quorum: Quorum,
    first_serial: u32,
    mailboxes: Vec<Arc<Mailbox<Message>>>,
    threads: Vec<OnceLock<ThreadId>>,
    stopping: AtomicBool,
}

impl Shared {
    pub fn new(loops: usize, mailbox_capacity: usize, max_connections: usize) -> Arc<Self> {
        Arc::new(Self {
            ports: Ports::new(max_connections),
            channels: Directory::default(),
            quorum: Quorum::new(loops),
            first_serial: NEXT_SERIAL.fetch_add(loops as u32, Relaxed),
            mailboxes: (0..loops).map(|_| Arc::new(Mailbox::new(mailbox_capacity))).collect(),
            threads: vec![OnceLock::new(); loops],
            stopping: false.into(),
        })
    }

    pub fn len(&self) -> usize {
        self.mailboxes.len()
    }

    pub fn loop_serial(&self, index: usize) -> u32 {
        self.first_serial.wrapping_add(index as u32)
    }

    pub fn index_of(&self, loop_serial: u32) -> Option<usize> {
        Some(loop_serial.wrapping_sub(self.first_serial) as usize)
            .filter(|index| *index < self.len())
    }

    /// Records how a loop stands, and tells whether the group has ended.
    pub fn report(&self, index: usize, standing: Standing, is_stopping: bool) -> bool {
        let has_messages = || self.mailboxes.iter().any(|mailbox| mailbox.has_messages());
        let verdict = self.quorum.report(index, (standing, is_stopping), has_messages);
        let others = self.mailboxes.iter().enumerate().filter(|(other, _)| *other != index);
        match verdict {
            // Otherwise posts could keep a stopping group running. Those that were accepted still run.
            Verdict::OnlyMessages => {
                self.mailboxes.iter().for_each(|mailbox| mailbox.refuse_posts())
            }
            Verdict::Ends => others.for_each(|(_, mailbox)| mailbox.tell(Message::Turn)),
            Verdict::GoesOn | Verdict::Ended => {}
        }
        matches!(verdict, Verdict::Ends | Verdict::Ended)
    }

    pub fn mailbox(&self, index: usize) -> &Arc<Mailbox<Message>> {
        &self.mailboxes[index]
    }

    /// Notes that the loop `index` lives on the calling thread.
    pub fn note_thread(&self, index: usize) {
        self.threads[index].get_or_init(|| thread::current().id());
    }

    /// The calling thread, if one of the loops lives on it.
    pub fn own_thread(&self) -> Option<ThreadId> {
        let caller = thread::current().id();
        self.threads.iter().any(|thread| thread.get() == Some(&caller)).then_some(caller)
    }

    /// Sends a message to every loop that has not ended.
    pub fn broadcast(&self, message: impl Fn() -> Message) {
        for mailbox in &self.mailboxes {
            mailbox.tell(message());
        }
    }

    pub fn run_on_each(&self, run: impl FnOnce(&mut Cx) + Clone + Send + 'static) {
        self.broadcast(|| {
            let run = run.clone();
            Message::run(move |_, cx| run(cx))
        });
    }

    /// Starts the drain.
    pub fn stop(&self) {
        if !self.stopping.swap(true, Relaxed) {
            self.broadcast(|| Message::Stop);
        }
    }
}
