//! `Cx`: typed messages between loops.

use std::any::type_name;
use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::rc::{Rc, Weak};

use super::{Cx, Handler, Handlers, Job, Reply, Topic};
use crate::channel::{End, SendError, SendErrorKind};
use crate::id::ConnId;

/// How many messages one loop may have on their way to another, by default.
const CAPACITY: usize = 4096;

/// This loop's end of a channel between all the loops of a group; see [`Cx::channel`].
///
/// Messages from one loop to another arrive in order. A turn's messages cross as one batch, after
/// the sender's before-sleep hook, so a message costs no allocation and no atomic operation. Its
/// clones are the same end, and it lasts as long as the loop.
pub struct Channel<T>(Rc<End<T, Job>>);

impl Cx {
    /// Opens this loop's end of the group's channel for messages of type `T`. They are given to
    /// `on_message` with the current handler.
    ///
    /// Every loop that is to receive makes this call, usually as its handler is made. Until it has,
    /// messages for it wait. A loop may have 4,096 messages on their way to each other loop.
    ///
    /// ```no_run
    /// # use twinloop::*;
    /// struct Count(Reply);
    ///
    /// struct Shard {
    ///     counters: Channel<Count>,
    ///     count: u64,
    /// }
    ///
    /// impl Handler for Shard {
    ///     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
    ///         while cx.ready(conn) && let Some(line) = input.take_until(b'\n') {
    ///             let owner = line.len() % cx.loop_count();
    ///             self.counters.ask(cx, conn, owner, Count);
    ///         }
    ///     }
    /// }
    ///
    /// let count = |shard: &mut Shard, cx: &mut Cx, Count(reply)| {
    ///     shard.count += 1;
    ///     reply.complete_with(cx, |out| writeln!(out, "{}", shard.count));
    /// };
    /// let make = |cx: &mut Cx| Shard { counters: cx.channel(count), count: 0 };
    /// Builder::new().threads(4).listen("127.0.0.1:7000").run(make)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler, or this loop has a channel for `T` already.
    #[track_caller]
    pub fn channel<H: Handler, T: Send + 'static>(
        &mut self,
        on_message: impl FnMut(&mut H, &mut Cx, T) + 'static,
    ) -> Channel<T> {
        self.channel_with(CAPACITY, on_message)
    }

    /// Like [`channel`](Self::channel), with how many of this loop's messages may be on their way to
    /// each loop, at least 1.
    #[track_caller]
    pub fn channel_with<H: Handler, T: Send + 'static>(
        &mut self,
        capacity: usize,
        mut on_message: impl FnMut(&mut H, &mut Cx, T) + 'static,
    ) -> Channel<T> {
        let (key, shared) = (self.key(), Rc::new(OnceCell::<Weak<End<T, Job>>>::new()));
        let own = shared.clone();
        let index = self.inbox.callbacks.insert(Rc::new(RefCell::new(
            move |handlers: &mut Handlers, cx: &mut Cx, ()| {
                let Some(end) = own.get().and_then(Weak::upgrade) else { return };
                handlers.with(cx, key, |handler, cx| {
                    end.receive(|message| on_message(handler, cx, message))
                });
                for waiter in end.take_with_room() {
                    waiter.call(handlers, cx);
                }
            },
        )));
        let (place, waker) =
            ((self.index, self.group.len()), self.inbox.waker(Topic::Callback(index)));
        let Some(end) = End::open(&self.group.channels, place, capacity, waker).map(Rc::new) else {
            panic!(
                "this loop has a channel for {} already: clone it, or use another type",
                type_name::<T>()
            );
        };
        shared.get_or_init(|| Rc::downgrade(&end));
        self.channels.add(end.clone());
        Channel(end)
    }
}

impl<T: 'static> Channel<T> {
    /// Queues a message for a loop of the group, which may be this one.
    ///
    /// # Errors
    ///
    /// If that loop is too far behind, has ended or does not exist. The error holds the message.
    #[inline]
    pub fn send(&self, _: &mut Cx, to: usize, message: T) -> Result<(), SendError<T>> {
        self.send_below(to, self.0.capacity(), message, 1).map(drop)
    }

    /// Like [`send`](Self::send), for a message that a connection's input has caused. A full
    /// channel still takes the message, and pauses that connection until there is room.
    ///
    /// So a handler that checks [`Cx::ready`] never meets `Full`. One that does not check gets it
    /// when the channel holds twice its capacity.
    #[inline]
    pub fn send_for(
        &self,
        cx: &mut Cx,
        conn: ConnId,
        to: usize,
        message: T,
    ) -> Result<(), SendError<T>> {
        self.send_weighted(cx, conn, to, message, 1)
    }

    /// Has a loop answer a connection's request: [reserves](Cx::reserve) its reply, and
    /// [sends](Self::send_for) the message that `request` makes of that. If the message cannot be sent,
    /// as to a loop that has failed, the reply is dropped, and that resets the connection.
    #[inline]
    pub fn ask(&self, cx: &mut Cx, conn: ConnId, to: usize, request: impl FnOnce(Reply) -> T) {
        let message = request(cx.reserve(conn));
        let _resets_the_connection = self.send_for(cx, conn, to, message);
    }

    /// Like [`send_for`](Self::send_for), for a message that counts as `weight` messages. With a
    /// weight that grows with a message's size, the capacity bounds memory.
    ///
    /// A message of weight 0 never meets `Full` and stops no connection. It suits those that the
    /// program bounds itself and that must stay in order with the rest, such as a cancellation.
    #[inline]
    pub fn send_weighted(
        &self,
        cx: &mut Cx,
        conn: ConnId,
        to: usize,
        message: T,
        weight: usize,
    ) -> Result<(), SendError<T>> {
        if weight == 0 {
            return self.send_below(to, usize::MAX, message, 0).map(drop);
        }
        let (capacity, is_ready) = (self.0.capacity(), cx.ready(conn));
        let limit = if is_ready { usize::MAX } else { 2 * capacity };
        // A greater weight would fill the channel no sooner, and could overflow the sum.
        let count = self.send_below(to, limit, message, weight.min(capacity))?;
        if count >= capacity && is_ready {
            let pause = cx.pause(conn);
            self.0.wait_for_room(to, Job::new(|_, cx| cx.release(pause)));
        }
        Ok(())
    }

    /// Returns the weight that is then on its way.
    #[inline]
    fn send_below(
        &self,
        loop_index: usize,
        limit: usize,
        message: T,
        weight: usize,
    ) -> Result<usize, SendError<T>> {
        match self.0.check(loop_index, limit) {
            Ok(count) => {
                self.0.push(loop_index, message, weight);
                Ok(count + weight)
            }
            Err(kind) => Err(SendError { message, loop_index, kind }),
        }
    }

    /// Sends a clone of the message to every loop that has not ended, this one included.
    ///
    /// # Errors
    ///
    /// If one of them is too far behind. Then it is sent to none.
    pub fn broadcast(&self, cx: &mut Cx, message: T) -> Result<(), SendError<T>>
    where
        T: Clone,
    {
        let is_full = |to: &usize| self.0.check(*to, self.0.capacity()) == Err(SendErrorKind::Full);
        if let Some(loop_index) = (0..self.0.loops()).find(is_full) {
            return Err(SendError { message, loop_index, kind: SendErrorKind::Full });
        }
        for to in 0..self.0.loops() {
            let _stopped = self.send(cx, to, message.clone());
        }
        Ok(())
    }

    /// Calls `run` with the current handler, once, when the channel from this loop to that one is
    /// at most half full, or that loop has ended.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn on_room<H: Handler>(
        &self,
        cx: &mut Cx,
        to: usize,
        run: impl FnOnce(&mut H, &mut Cx) + 'static,
    ) {
        let key = cx.key();
        self.0.wait_for_room(to, key.job(run));
    }

    /// Stops or resumes the delivery of messages to this loop, which pushes back on their senders.
    /// Messages that wait keep the loop running, through a drain too.
    pub fn set_receiving(&self, _: &mut Cx, on: bool) {
        self.0.set_receiving(on);
    }
}

impl<T> Clone for Channel<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Channel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel<{}>", type_name::<T>())
    }
}
