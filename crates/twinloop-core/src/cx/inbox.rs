//! The loop's end of its mailbox, which is the one way to reach it from another thread.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use slab::Slab;

use super::{Cx, Handlers};
use crate::id::ConnId;
use crate::jobs::Outcome;
use crate::replies;
use crate::thread::{Class, Mailbox};

type SentJob = Box<dyn FnOnce(&mut Handlers, &mut Cx) + Send>;

pub(crate) enum Message {
    Run(SentJob),
    Woken(Arc<Notifier>),
    /// The last waker of this callback is gone.
    Forget(usize),
    JobDone(usize, Outcome),
    Replies(Box<replies::Batch>),
    /// Only makes the loop take a turn.
    Turn,
    CloseListeners,
    Stop,
    StopNow,
}

impl Message {
    #[inline]
    pub fn run(run: impl FnOnce(&mut Handlers, &mut Cx) + Send + 'static) -> Self {
        Self::Run(Box::new(run))
    }
}

impl Mailbox<Message> {
    /// Sends a message of the library's own, unless the loop has ended.
    pub fn tell(&self, message: Message) {
        let _ = self.send(Class::Internal, message, |message| message);
    }
}

/// What a waker has the loop look at.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    Nothing,
    /// Clients have been dealt to this loop, or other loops have room for them again.
    Clients,
    Lookup(ConnId),
    RemoteWriter(ConnId),
    /// A callback of the program's.
    Callback(usize),
}

/// A waker that is in the mailbox at most once, however often it is woken.
pub(crate) struct Notifier {
    mailbox: Arc<Mailbox<Message>>,
    topic: Topic,
    queued: AtomicBool,
}

impl Notifier {
    /// Lets the next wake-up queue it again. What was done before the earlier ones is now visible.
    pub fn take(&self) -> Topic {
        self.queued.swap(false, Ordering::AcqRel);
        self.topic
    }
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.queued.swap(true, Ordering::AcqRel) {
            self.mailbox.tell(Message::Woken(self.clone()));
        }
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        if let Topic::Callback(index) = self.topic {
            self.mailbox.tell(Message::Forget(index));
        }
    }
}

/// Has the loop look again at whether it may end, when the last clone of its `Arc` is dropped.
pub(crate) struct Keeper(pub Arc<Mailbox<Message>>);

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.tell(Message::Turn);
    }
}

/// The loop's view of one kind of [`Keeper`].
#[derive(Default)]
pub(crate) struct Keepers(Weak<Keeper>);

impl Keepers {
    pub fn share(&mut self, mailbox: &Arc<Mailbox<Message>>) -> Arc<Keeper> {
        let keeper = self.0.upgrade().unwrap_or_else(|| Arc::new(Keeper(mailbox.clone())));
        self.0 = Arc::downgrade(&keeper);
        keeper
    }

    /// Whether one lives. After `false`, all that their holders posted is in the mailbox.
    pub fn any(&self) -> bool {
        let alive = self.0.strong_count() > 0;
        fence(Ordering::Acquire);
        alive
    }
}

/// A callback that may be called many times.
pub(crate) type Repeated<A = ()> = Rc<RefCell<dyn FnMut(&mut Handlers, &mut Cx, A)>>;

pub(crate) struct Inbox {
    pub mailbox: Arc<Mailbox<Message>>,
    pub handles: Keepers,
    pub stop_guards: Keepers,
    pub callbacks: Slab<Repeated>,
}

impl Inbox {
    pub fn new(mailbox: Arc<Mailbox<Message>>, engine_waker: Waker) -> Self {
        mailbox.set_waker(engine_waker);
        let (handles, stop_guards, callbacks) = Default::default();
        Self { mailbox, handles, stop_guards, callbacks }
    }

    pub fn waker(&self, topic: Topic) -> Waker {
        Arc::new(Notifier { mailbox: self.mailbox.clone(), topic, queued: false.into() }).into()
    }
}
