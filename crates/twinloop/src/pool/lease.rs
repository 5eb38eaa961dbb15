use std::fmt;
use std::rc::{Rc, Weak};
use std::time::Instant;

use super::Protocol;
use super::local::{LocalPool, Member, Phase, PoolState};
use crate::{ConnId, Cx, Handler, Key};

/// The use of a pooled connection.
///
/// [`release`](Self::release) gives it back. Dropping the lease [closes](Cx::close) it instead, as
/// it may be in the middle of a reply; its callbacks can still come for the rest of that turn. A
/// lease holds its place under the maximum even when its connection is gone, so drop it in
/// `on_close`.
#[must_use = "dropping a lease closes its connection; call `release` to give it back"]
pub struct Lease<P: Protocol = ()> {
    claim: Claim<P>,
    state: P::State,
    opened: Instant,
    expires: Option<Instant>,
}

/// The part of a lease that acts when it is dropped.
struct Claim<P: Protocol> {
    local: Weak<LocalPool<P>>,
    conn: ConnId,
}

impl<P: Protocol> Lease<P> {
    /// Takes a writable member out of the pool, and gives it to the handler `to`.
    #[inline]
    pub(super) fn new<H: Handler>(
        local: &Rc<LocalPool<P>>,
        pool: &mut PoolState<P>,
        cx: &mut Cx,
        conn: ConnId,
        to: Key<H>,
    ) -> Option<Self> {
        let moved = cx.transfer(conn, to);
        debug_assert!(moved, "a writable connection has not ended");
        let Member { state, opened, expires, .. } = pool.remove(conn)?;
        let state = state?;
        pool.stats.leased += 1;
        pool.stats.lent += 1;
        Some(Self { claim: Claim { local: Rc::downgrade(local), conn }, state, opened, expires })
    }

    /// The connection.
    pub fn conn(&self) -> ConnId {
        self.claim.conn
    }

    /// What the [`Protocol`] knows of the connection.
    pub fn state(&self) -> &P::State {
        &self.state
    }

    /// The same, to tell the protocol what its next reset must undo.
    pub fn state_mut(&mut self) -> &mut P::State {
        &mut self.state
    }

    /// Gives the connection back, to be reset and lent again. Call it only when no reply is due.
    /// Its id is stale from then on, so a late write cannot reach the next borrower.
    ///
    /// The pool closes a connection that has unconsumed input, that either side has shut down, or
    /// that a guard still stops.
    pub fn release(self, cx: &mut Cx) {
        let Self { mut claim, state, opened, expires } = self;
        let needs_reset = P::needs_reset(&state);
        if let Some(local) = claim.local.upgrade()
            && cx.transfer(claim.conn, local.key)
            && let Some(conn) = cx.renew_id(claim.conn)
        {
            claim.local = Weak::new();
            let (phase, state, used) =
                (Phase::Returning { needs_reset }, Some(state), cx.recent_now());
            let mut pool = local.state.borrow_mut();
            if !needs_reset {
                pool.released_clean.push(conn);
            }
            pool.stats.leased -= 1;
            let (due, lost_before) = (None, None);
            pool.insert(conn, Member { phase, state, opened, expires, used, due, lost_before });
        }
    }
}

impl<P: Protocol> Drop for Claim<P> {
    fn drop(&mut self) {
        if let Some(local) = self.local.upgrade() {
            local.state.borrow_mut().abandoned.push(self.conn);
            local.wake();
        }
    }
}

impl<P: Protocol> fmt::Debug for Lease<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.conn()).finish()
    }
}
