//! Channels between a group's loops, for tasks.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use tokio::sync::Notify;

use super::waiters::Waiters;
use super::{Tasks, with_cx};
use crate::{Channel, Cx, SendError, SendErrorKind};

/// How many messages wait for the receiving task before the loop takes no more from their senders.
const WAITING: usize = 4096;

/// Opens this loop's end of the group's [channel](Channel) for messages of type `T`.
///
/// ```
/// use tokio::sync::oneshot;
/// use twinloop::task;
///
/// struct Double(u32, oneshot::Sender<u32>);
///
/// task::run(twinloop::Builder::new().threads(2), || async {
///     let (sender, mut receiver) = task::channel();
///     task::spawn(async move {
///         loop {
///             let Double(number, answer) = receiver.recv().await;
///             let _ = answer.send(number * 2);
///         }
///     });
///     if task::with_cx(|cx| cx.loop_index()) == 0 {
///         let (answer, doubled) = oneshot::channel();
///         sender.send(1, Double(21, answer)).await?;
///         assert_eq!(doubled.await?, 42);
///         task::with_cx(|cx| cx.stop());
///     }
///     Ok(())
/// })?;
/// # Ok::<(), twinloop::Error>(())
/// ```
///
/// # Panics
///
/// Outside a task, and if this loop has a channel for `T` already.
#[track_caller]
pub fn channel<T: Send + 'static>() -> (Sender<T>, Receiver<T>) {
    with_cx(|cx| {
        let inbox = Rc::new(RefCell::new(Inbox::default()));
        let (filled, drained) = (Rc::downgrade(&inbox), Rc::downgrade(&inbox));
        let channel = cx.channel(move |_: &mut Tasks, cx, message| {
            let Some(inbox) = filled.upgrade() else { return };
            let mut reader = inbox.borrow_mut().push(cx, message);
            if !reader.is_empty() {
                // The task runs once the whole batch is in, and still before the loop sleeps.
                cx.defer(cx.key(), move |tasks: &mut Tasks, cx| {
                    tasks.update(cx, |_, _| reader.wake())
                });
            }
        });
        inbox.borrow_mut().channel = Some(channel.clone());
        let resumed = channel.clone();
        let resume = cx.notifier(move |_: &mut Tasks, cx| {
            let is_full = drained.upgrade().is_some_and(|inbox| inbox.borrow().is_full());
            resumed.set_receiving(cx, !is_full);
        });
        (Sender::on(cx, channel), Receiver { inbox, resume })
    })
}

/// Sends to any loop of the group. It and its clones stay on the loop that opened it.
pub struct Sender<T> {
    channel: Channel<T>,
    lanes: Rc<[Lane]>,
}

/// The tasks that wait for room on the way to one loop.
#[derive(Default)]
struct Lane {
    room: Notify,
    is_watched: Cell<bool>,
}

impl<T: 'static> Sender<T> {
    /// Lets tasks send on a channel that a handler of this loop has opened and receives from.
    ///
    /// # Panics
    ///
    /// Outside a task.
    #[track_caller]
    pub fn new(channel: Channel<T>) -> Self {
        with_cx(|cx| Self::on(cx, channel))
    }

    fn on(cx: &Cx, channel: Channel<T>) -> Self {
        Self { channel, lanes: (0..cx.loop_count()).map(|_| Lane::default()).collect() }
    }

    /// Waits for room, and queues the message for loop `to`. If the future is dropped before it ends,
    /// nothing has been sent.
    ///
    /// # Errors
    ///
    /// If that loop has ended or does not exist. The error holds the message.
    pub async fn send(&self, to: usize, message: T) -> Result<(), SendError<T>> {
        self.retry(message, |cx, message| self.channel.send(cx, to, message)).await
    }

    /// Like [`send`](Self::send), but a full channel is an error.
    pub fn try_send(&self, to: usize, message: T) -> Result<(), SendError<T>> {
        with_cx(|cx| self.channel.send(cx, to, message))
    }

    /// Waits until every loop has room, and sends a clone of the message to each that has not ended.
    pub async fn broadcast(&self, message: T) -> Result<(), SendError<T>>
    where
        T: Clone,
    {
        self.retry(message, |cx, message| self.channel.broadcast(cx, message)).await
    }

    #[inline]
    async fn retry(
        &self,
        mut message: T,
        send: impl Fn(&mut Cx, T) -> Result<(), SendError<T>>,
    ) -> Result<(), SendError<T>> {
        loop {
            match with_cx(|cx| send(cx, message)) {
                Err(error) if error.kind == SendErrorKind::Full => {
                    message = error.message;
                    self.room(error.loop_index).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn room(&self, to: usize) {
        if !self.lanes[to].is_watched.replace(true) {
            let lanes = self.lanes.clone();
            let wake = move |tasks: &mut Tasks, cx: &mut Cx| {
                lanes[to].is_watched.set(false);
                tasks.update(cx, |_, _| lanes[to].room.notify_waiters());
            };
            with_cx(|cx| self.channel.on_room(cx, to, wake));
        }
        self.lanes[to].room.notified().await;
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { channel: self.channel.clone(), lanes: self.lanes.clone() }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sender<{}>", type_name::<T>())
    }
}

struct Inbox<T> {
    messages: VecDeque<T>,
    reader: Waiters,
    /// `None` only while it is being opened.
    channel: Option<Channel<T>>,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self { messages: VecDeque::new(), reader: Waiters::default(), channel: None }
    }
}

impl<T: 'static> Inbox<T> {
    fn is_full(&self) -> bool {
        self.messages.len() >= WAITING
    }

    /// Returns whom to wake.
    fn push(&mut self, cx: &mut Cx, message: T) -> Waiters {
        self.messages.push_back(message);
        if let Some(channel) = self.channel.as_ref().filter(|_| self.is_full()) {
            channel.set_receiving(cx, false);
        }
        std::mem::take(&mut self.reader)
    }
}

/// The messages for this loop. While nobody takes them, their senders wait. Once the receiver is
/// dropped, messages for this loop are dropped too.
pub struct Receiver<T> {
    inbox: Rc<RefCell<Inbox<T>>>,
    /// Has the loop take messages again.
    resume: Waker,
}

impl<T: 'static> Receiver<T> {
    /// Waits for the next message.
    ///
    /// A channel lasts as long as its loop, so there is no last message. A task that waits here goes
    /// on serving the other loops through a stop, and is cancelled when the group ends.
    pub async fn recv(&mut self) -> T {
        poll_fn(|task| match self.try_recv() {
            Some(message) => Poll::Ready(message),
            None => self.inbox.borrow_mut().reader.set(task),
        })
        .await
    }

    /// The next message, if one has arrived.
    pub fn try_recv(&mut self) -> Option<T> {
        let mut inbox = self.inbox.borrow_mut();
        if inbox.is_full() {
            self.resume.wake_by_ref();
        }
        inbox.messages.pop_front()
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.resume.wake_by_ref();
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Receiver<{}>", type_name::<T>())
    }
}
