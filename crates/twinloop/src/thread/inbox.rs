//! The loop's end of its mailbox.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use super::mailbox::{Class, Mailbox};
use crate::Loop;

/// The most messages that one turn runs.
const MESSAGES_PER_TURN: usize = 1024;

pub(crate) type Message = Box<dyn FnOnce(&mut Loop) + Send>;

impl Mailbox<Message> {
    /// Has the loop run `run`, unless it has ended.
    pub fn tell(&self, run: impl FnOnce(&mut Loop) + Send + 'static) -> bool {
        self.tell_with((), |(), lp| run(lp)).is_ok()
    }

    /// Has the loop run `run` on `value`, or hands `value` back if the loop has ended.
    pub fn tell_with<V: Send + 'static>(
        &self,
        value: V,
        run: impl FnOnce(V, &mut Loop) + Send + 'static,
    ) -> Result<(), V> {
        let wrap = |value| Box::new(move |lp: &mut Loop| run(value, lp)) as Message;
        self.send(Class::Internal, value, wrap).map_err(|(_, value)| value)
    }
}

impl Wake for Mailbox<Message> {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

/// Keeps a loop running while any clone of its `Arc` lives.
pub(crate) struct Keeper(pub Arc<Mailbox<Message>>);

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.ring();
    }
}

pub(crate) struct Inbox {
    pub mailbox: Arc<Mailbox<Message>>,
    keeper: Weak<Keeper>,
    batch: Vec<Message>,
}

impl Inbox {
    pub fn new(mailbox: &Arc<Mailbox<Message>>, waker: Waker) -> Self {
        mailbox.set_waker(waker);
        Self { mailbox: mailbox.clone(), keeper: Weak::new(), batch: Vec::new() }
    }

    pub fn keeper(&mut self) -> Arc<Keeper> {
        let keeper =
            self.keeper.upgrade().unwrap_or_else(|| Arc::new(Keeper(self.mailbox.clone())));
        self.keeper = Arc::downgrade(&keeper);
        keeper
    }

    /// Whether a handle lives. After `false`, all that the handles posted is in the mailbox.
    pub fn has_handles(&self) -> bool {
        let alive = self.keeper.strong_count() > 0;
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        alive
    }
}

impl Loop {
    pub(crate) fn run_messages(&mut self) {
        if self.cx.inbox.mailbox.has_messages() {
            self.note_work();
            let mut batch = std::mem::take(&mut self.cx.inbox.batch);
            self.cx.inbox.mailbox.receive(MESSAGES_PER_TURN, &mut batch);
            batch.drain(..).for_each(|message| message(self));
            self.cx.inbox.batch = batch;
        }
    }
}
