//! What waits for one batch to be durable.

use std::ops::Range;

use crate::{ConnId, Cx, Guard, Reply};

enum Waiter {
    /// Holds a connection's output.
    Output(ConnId, Guard),
    /// Pauses a connection's input.
    Input(ConnId, Guard),
    /// With where its bytes are in `replies`.
    Reply(Reply, Range<usize>),
    Call(Box<dyn FnOnce(&mut Cx)>),
}

#[derive(Default)]
pub(super) struct Waiters {
    list: Vec<Waiter>,
    replies: Vec<u8>,
}

impl Waiters {
    #[inline]
    pub fn hold_output(&mut self, cx: &mut Cx, conn: ConnId) {
        // A pipeline of requests needs one hold, as the first covers all later output.
        if !matches!(self.list.last(), Some(Waiter::Output(held, _)) if *held == conn) {
            self.list.push(Waiter::Output(conn, cx.hold_output_and_replies(conn)));
        }
    }

    pub fn pause_input(&mut self, cx: &mut Cx, conn: ConnId) {
        if !matches!(self.list.last(), Some(Waiter::Input(paused, _)) if *paused == conn) {
            self.list.push(Waiter::Input(conn, cx.pause(conn)));
        }
    }

    #[inline]
    pub fn complete(&mut self, reply: Reply, bytes: &[u8]) {
        let at = self.replies.len();
        self.replies.extend_from_slice(bytes);
        self.list.push(Waiter::Reply(reply, at..self.replies.len()));
    }

    pub fn call(&mut self, run: impl FnOnce(&mut Cx) + 'static) {
        self.list.push(Waiter::Call(Box::new(run)));
    }

    /// Lets them all go on, in the order that they came.
    pub fn release(self, cx: &mut Cx) {
        for waiter in self.list {
            match waiter {
                Waiter::Output(_, guard) | Waiter::Input(_, guard) => cx.release(guard),
                Waiter::Reply(reply, range) => reply.complete(cx, &self.replies[range]),
                Waiter::Call(run) => run(cx),
            }
        }
    }

    /// Takes out the replies and calls of a batch that will never be durable: dropping one tells
    /// whoever awaits it. Holds stay, so that their output cannot leave.
    pub fn give_up(&mut self) -> Self {
        let is_told = |waiter: &mut Waiter| matches!(waiter, Waiter::Reply(..) | Waiter::Call(_));
        Self { list: self.list.extract_if(.., is_told).collect(), replies: Vec::new() }
    }
}
