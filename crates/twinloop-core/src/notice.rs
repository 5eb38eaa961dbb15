//! Work that a call has caused and the next turn carries out, so that no callback is re-entered.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::{Rc, Weak};

use twinloop_engine::Token;

use crate::id::ConnId;

pub(crate) enum Notice {
    /// The connection's handler has yet to hear of it.
    Opened(ConnId),
    /// The connection may have input or its end to offer.
    Offer(ConnId),
    /// A transform or a relay takes over the input, now that no callback has it.
    StartTransform(ConnId),
    StartRelay(ConnId),
    Writable(ConnId),
    Flushed(ConnId),
    WriteFailed(ConnId, io::Error),
    DialFailed(ConnId),
    /// A guard was dropped.
    Release(ConnId, Effect),
    /// The watch of a descriptor was dropped.
    Unwatch(Token),
    /// The oldest deferred call is due.
    Deferred,
}

/// What a guard does to its connection.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    Pause,
    /// The pause of a connection that is to leave the loop.
    Depart,
    Hold,
    Link {
        to: ConnId,
    },
    /// With the hold's number on that connection.
    HoldOutput(u32),
    /// The same, ahead of the replies that are due.
    HoldReplies(u32),
}

/// Shared with the guards, which are dropped where there is no `Cx`.
#[derive(Default)]
pub(crate) struct Notices(Rc<RefCell<VecDeque<Notice>>>);

impl Notices {
    #[inline]
    pub fn push(&self, notice: Notice) {
        self.0.borrow_mut().push_back(notice);
    }

    #[inline]
    pub fn pop(&self) -> Option<Notice> {
        self.0.borrow_mut().pop_front()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn sender(&self) -> NoticeSender {
        NoticeSender(Rc::downgrade(&self.0))
    }
}

#[derive(Debug)]
pub(crate) struct NoticeSender(Weak<RefCell<VecDeque<Notice>>>);

impl NoticeSender {
    /// Does nothing once the loop is gone.
    pub fn push(&self, notice: Notice) {
        if let Some(queue) = self.0.upgrade() {
            Notices(queue).push(notice);
        }
    }

    pub fn sends_to(&self, notices: &Notices) -> bool {
        self.0.as_ptr() == Rc::as_ptr(&notices.0)
    }
}
