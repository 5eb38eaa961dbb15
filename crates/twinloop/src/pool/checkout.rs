//! Asking for a connection.

use std::fmt;
use std::rc::{Rc, Weak};

use super::local::{LocalPool, Phase, PoolState, is_at_rest};
use super::queue::{Ticket, Waiter};
use super::{Backend, Lease, PoolError, Protocol};
use crate::{Cx, Handler, Key};

/// One loop's connections to a [`Backend`]. Its clones are the same pool.
pub struct Pool<P: Protocol = ()>(pub(super) Rc<LocalPool<P>>);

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
        let (local, key) = (self.local(cx), cx.key());
        local.nudge(cx);
        let mut pool = local.state.borrow_mut();
        let ticket = pool.checkouts.begin();
        let request = Request { local: local.clone(), index: ticket.index, key, then };

        let options = local.backend.options();
        // Checkouts that a connection is on its way to, or can be dialled for, have room.
        let servable = options.max.saturating_sub(pool.stats.leased);
        let answer = if pool.checkouts.is_empty() { pool.reserve(cx).map(Ok) } else { None };
        let is_full = pool.checkouts.len() >= options.max_waiting.saturating_add(servable);
        match answer.or_else(|| is_full.then(|| Err(PoolError::QueueFull(options.max_waiting)))) {
            Some(answer) => {
                pool.checkouts.answer(ticket.index, answer);
                request.deliver_soon(cx);
            }
            None => request.wait(&mut pool),
        }
        Checkout { local: Rc::downgrade(local), ticket }
    }

    /// Takes a connection at once, if one is free and no checkout waits. It never dials, so call
    /// [`checkout`](Self::checkout) when it returns `None`.
    ///
    /// The connection is transferred to the current handler, whose `on_open` follows.
    ///
    /// ```
    /// # use twinloop::{pool::*, *};
    /// # struct Asker(Pool);
    /// # impl Handler for Asker {}
    /// # impl Asker {
    /// #     fn ask(&mut self, _: &mut Cx, _: Result<Lease, PoolError>) {}
    /// #     fn borrow(&mut self, cx: &mut Cx) {
    /// match self.0.try_checkout::<Self>(cx) {
    ///     Some(lease) => self.ask(cx, Ok(lease)),
    ///     None => self.0.checkout(cx, Self::ask).detach(),
    /// }
    /// #     }
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler, or the pool is another loop's.
    #[track_caller]
    pub fn try_checkout<H: Handler>(&self, cx: &mut Cx) -> Option<Lease<P>> {
        let (local, key) = (self.local(cx), cx.key::<H>());
        let mut pool = local.state.borrow_mut();
        if !pool.checkouts.is_empty() {
            return None;
        }
        let conn = pool.next_free(cx).filter(|conn| is_at_rest(cx, *conn))?;
        local.nudge(cx);
        Lease::new(local, &mut pool, cx, conn, key)
    }

    #[inline]
    #[track_caller]
    fn local(&self, cx: &Cx) -> &Rc<LocalPool<P>> {
        assert!(self.0.loop_serial == cx.loop_serial(), "the pool belongs to another loop");
        &self.0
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

struct Request<P: Protocol, H, F> {
    local: Rc<LocalPool<P>>,
    index: u32,
    key: Key<H>,
    then: F,
}

impl<P, H, F> Request<P, H, F>
where
    P: Protocol,
    H: Handler,
    F: FnOnce(&mut H, &mut Cx, Result<Lease<P>, PoolError>) + 'static,
{
    fn wait(self, pool: &mut PoolState<P>) {
        pool.checkouts.wait(self.index, Waiter::new(move |cx, ()| self.deliver_soon(cx)));
    }

    fn deliver_soon(self, cx: &mut Cx) {
        cx.defer(self.key, move |handler, cx| self.deliver(handler, cx));
    }

    /// The answer has taken a moment, in which the checkout may have been cancelled or the connection
    /// lost.
    fn deliver(self, handler: &mut H, cx: &mut Cx) {
        let local = &self.local.clone();
        local.changed.set(true);
        let mut pool = local.state.borrow_mut();
        let (answer, is_wanted) = pool.checkouts.take_answer(self.index);
        let result = match answer {
            Ok(conn) if pool.phase(conn) != Some(Phase::Reserved) => None,
            Ok(conn) if !cx.writable(conn) => {
                pool.set_phase(conn, Phase::Closing);
                cx.abort(conn);
                None
            }
            Ok(conn) if !is_wanted => {
                pool.put_back(conn);
                cx.defer(local.key, move |keeper, cx| keeper.review(cx, conn));
                None
            }
            Ok(conn) => Lease::new(local, &mut pool, cx, conn, self.key).map(Ok),
            Err(error) => {
                pool.stats.refused += 1;
                is_wanted.then_some(Err(error))
            }
        };
        if result.is_none() && is_wanted {
            return self.wait(&mut pool);
        }
        pool.checkouts.end(self.index);
        drop(pool);
        if let Some(result) = result {
            (self.then)(handler, cx, result);
        }
    }
}

/// A request for a connection. Dropping it before the answer cancels it.
#[must_use = "dropping a checkout cancels it; call `detach` to let it wait"]
pub struct Checkout<P: Protocol = ()> {
    local: Weak<LocalPool<P>>,
    ticket: Ticket,
}

impl<P: Protocol> Checkout<P> {
    /// Lets the checkout wait without a guard.
    pub fn detach(mut self) {
        self.local = Weak::new();
    }
}

impl<P: Protocol> Drop for Checkout<P> {
    fn drop(&mut self) {
        let Some(local) = self.local.upgrade() else { return };
        let waiter = local.state.borrow_mut().checkouts.cancel(self.ticket);
        if waiter.is_some() {
            local.wake();
        }
    }
}

impl<P: Protocol> fmt::Debug for Checkout<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkout").finish_non_exhaustive()
    }
}
