//! Work that a call has caused and the next turn carries out, so that no callback is re-entered.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use crate::conn::Effect;
use crate::handler::{HandlerId, Job};
use crate::{ConnId, Error};

pub(crate) enum Notice {
    /// The connection's handler has yet to hear of it.
    Opened(ConnId),
    /// The connection may have input or its end to offer.
    Resume(ConnId),
    /// A transform or a relay takes over the input, now that no callback has it.
    Layered(ConnId),
    Relayed(ConnId),
    Writable(ConnId),
    Flushed(ConnId),
    WriteFailed(ConnId, std::io::Error),
    DialFailed(ConnId, Box<Error>),
    /// A guard was dropped.
    Release(ConnId, Effect),
    Job(HandlerId, Job),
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
}
