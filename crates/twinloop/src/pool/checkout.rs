//! Asking for a connection.

use std::fmt;
use std::rc::{Rc, Weak};

use super::desk::{Desk, Phase, Ticket, Waiter};
use super::{Backend, Lease, PoolError, Protocol};
use crate::{ConnId, Cx, Handler, Key};

/// One loop's connections to a [`Backend`]. Its clones are the same pool.
pub struct Pool<P: Protocol = ()>(pub(super) Rc<Desk<P>>);

impl<P: Protocol> Pool<P> {
    /// Asks for a connection. Checkouts are answered in order, never inside this call: `then` is
    /// called with the current handler, and a lease or an error.
    ///
    /// With the lease, the connection is [transferred](Cx::transfer) to that handler: `on_open`
    /// follows `then`, and so does every other callback until the lease ends.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler, or the pool is another loop's.
    #[track_caller]
    pub fn checkout<H: Handler>(
        &self,
        cx: &mut Cx,
        then: impl FnOnce(&mut H, &mut Cx, Result<Lease<P>, PoolError>) + 'static,
    ) -> Checkout<P> {
        let (desk, key) = (&self.0, cx.key());
        desk.nudge(cx);
        let mut books = desk.books.borrow_mut();
        books.next_serial += 1;
        let ticket = Ticket { since: cx.now(), serial: books.next_serial };
        let request = Request { ticket, key, then };

        let options = desk.backend.options();
        // Checkouts that a connection is on its way to, or can be dialled for, have room.
        let servable = options.max.saturating_sub(books.stats.leased);
        let answer = if books.waiting.is_empty() { books.reserve().map(Ok) } else { None };
        let is_full = books.waiting.len() >= options.max_waiting.saturating_add(servable);
        match answer.or(is_full.then_some(Err(PoolError::QueueFull(options.max_waiting)))) {
            Some(answer) => {
                books.answered.insert(ticket);
                request.answer(desk, cx, answer);
            }
            None => _ = books.waiting.insert(ticket, request.into_waiter()),
        }
        Checkout { desk: Rc::downgrade(desk), ticket }
    }

    /// The back end that it connects to.
    pub fn backend(&self) -> &Backend {
        &self.0.backend
    }
}

impl<P: Protocol> Clone for Pool<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Protocol> fmt::Debug for Pool<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(self.backend().endpoint()).finish()
    }
}

struct Request<H, F> {
    ticket: Ticket,
    key: Key<H>,
    then: F,
}

impl<H: Handler, F: 'static> Request<H, F> {
    fn into_waiter<P: Protocol>(self) -> Waiter<P>
    where
        F: FnOnce(&mut H, &mut Cx, Result<Lease<P>, PoolError>),
    {
        Box::new(move |desk, cx, answer| self.answer(desk, cx, answer))
    }

    /// The answer takes a moment, in which the checkout may be cancelled or the connection lost.
    fn answer<P: Protocol>(self, desk: &Rc<Desk<P>>, cx: &mut Cx, answer: Result<ConnId, PoolError>)
    where
        F: FnOnce(&mut H, &mut Cx, Result<Lease<P>, PoolError>),
    {
        let desk = desk.clone();
        cx.defer(self.key, move |handler, cx| {
            desk.bell.mark();
            let mut books = desk.books.borrow_mut();
            let wanted = books.answered.remove(&self.ticket);
            let result = match answer {
                Ok(conn) if books.phase(conn) != Some(Phase::Reserved) => None,
                Ok(conn) if !cx.writable(conn) => {
                    books.set_phase(conn, Phase::Closing);
                    cx.abort(conn);
                    None
                }
                Ok(conn) if !wanted => {
                    books.set_phase(conn, Phase::Idle);
                    cx.defer(desk.key, move |keeper, cx| keeper.review(cx, conn));
                    None
                }
                Ok(conn) => {
                    cx.transfer(conn, self.key);
                    Lease::new(&desk, &mut books, conn).map(Ok)
                }
                Err(error) => {
                    books.stats.refused += 1;
                    wanted.then_some(Err(error))
                }
            };
            match result {
                Some(result) => {
                    drop(books);
                    (self.then)(handler, cx, result);
                }
                None if wanted => _ = books.waiting.insert(self.ticket, self.into_waiter()),
                None => drop(books),
            }
        });
    }
}

/// A request for a connection. Dropping it before the answer cancels it.
#[must_use = "dropping a checkout cancels it; call `detach` to let it wait"]
pub struct Checkout<P: Protocol = ()> {
    desk: Weak<Desk<P>>,
    ticket: Ticket,
}

impl<P: Protocol> Checkout<P> {
    /// Lets the checkout wait without a guard.
    pub fn detach(mut self) {
        self.desk = Weak::new();
    }
}

impl<P: Protocol> Drop for Checkout<P> {
    fn drop(&mut self) {
        let Some(desk) = self.desk.upgrade() else { return };
        desk.books.borrow_mut().answered.remove(&self.ticket);
        let waiter = desk.books.borrow_mut().waiting.remove(&self.ticket);
        if waiter.is_some() {
            desk.bell.ring();
        }
    }
}

impl<P: Protocol> fmt::Debug for Checkout<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkout").finish_non_exhaustive()
    }
}
