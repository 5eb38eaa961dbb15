//! The handler of the connections that are not lent: their exchanges and their endings.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::local::{LocalPool, Member, Phase, PoolState};
use super::quota::SeatId;
use super::{Backend, Exchange, PoolError, Protocol, Step};
use crate::backoff::jitter;
use crate::{BoxError, ConnId, Cx, Ending, Error, Handler, Input, Timer};

/// How long a back end has to answer the close of an idle connection. Waiting keeps the maximum
/// true on its side too, and the limit keeps it from holding up a checkout or a drain.
const CLOSE_GRACE: Duration = Duration::from_millis(250);

pub(super) struct Keeper<P: Protocol> {
    pub local: Rc<LocalPool<P>>,
    protocol: P,
    pub seat: SeatId,
    pub backoff: Backoff,
    /// One timer stands for every deadline, so a checkout sets none.
    pub alarm: Option<(Instant, Timer)>,
}

impl<P: Protocol> Keeper<P> {
    pub fn new(cx: &mut Cx, backend: Backend, protocol: P) -> Self {
        let waker = cx.notifier(|keeper: &mut Self, _| keeper.local.changed.set(true));
        let mut pool = PoolState::new();
        pool.stats.loop_index = cx.loop_index();
        let seat = backend.quota().join(waker.clone(), pool.stats());
        let local = Rc::new(LocalPool {
            backend,
            loop_serial: cx.loop_serial(),
            key: cx.key(),
            changed: true.into(),
            waker,
            state: pool.into(),
        });
        Self { local, protocol, seat, backoff: Backoff::default(), alarm: None }
    }

    pub fn phase(&self, conn: ConnId) -> Option<Phase> {
        self.local.state.borrow().phase(conn)
    }

    /// Moves a member to a phase, which is to last no longer than `time`.
    pub fn enter(&mut self, cx: &mut Cx, conn: ConnId, phase: Phase, time: Option<Duration>) {
        let due = time.map(|time| cx.now() + time);
        let mut pool = self.local.state.borrow_mut();
        pool.set_phase(conn, phase);
        (pool.members[conn].due, pool.members[conn].lost_before) = (due, Some(cx.lost_time()));
        drop(pool);
        self.wake_at(cx, due);
    }

    /// Takes in a connection that has no history.
    pub fn admit(&mut self, cx: &mut Cx, conn: ConnId, phase: Phase) {
        let now = cx.now();
        let member = Member {
            phase,
            state: None,
            opened: now,
            expires: None,
            used: now,
            due: None,
            lost_before: None,
        };
        self.local.state.borrow_mut().insert(conn, member);
    }

    pub fn begin(&mut self, cx: &mut Cx, conn: ConnId, exchange: Exchange) {
        let timeout = self.local.backend.options().exchange_timeout;
        self.enter(cx, conn, Phase::In(exchange), Some(timeout));
        self.converse(
            cx,
            conn,
            |protocol, cx, state| Ok(protocol.start(cx, conn, state, exchange)),
        );
    }

    /// Lets the protocol take a step of an exchange.
    fn converse(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        step: impl FnOnce(&mut P, &mut Cx, &mut P::State) -> Result<Step, BoxError>,
    ) {
        let state = self.local.state.borrow_mut().members[conn].state.take();
        let mut state = state.unwrap_or_default();
        let outcome = step(&mut self.protocol, cx, &mut state);
        self.local.state.borrow_mut().members[conn].state = Some(state);
        match outcome {
            Ok(Step::Wait) => {}
            Ok(Step::Done) => {
                if self.phase(conn) == Some(Phase::In(Exchange::Handshake)) {
                    self.backoff.error = None;
                }
                self.make_fit(cx, conn);
            }
            Err(error) => self.lose(cx, conn, io::Error::other(error)),
        }
    }

    fn make_fit(&mut self, cx: &mut Cx, conn: ConnId) {
        self.enter(cx, conn, Phase::Fit, None);
        self.local.state.borrow_mut().fit.push(conn);
        self.local.changed.set(true);
    }

    /// Closes a healthy connection. `phase` is one of the two that close.
    pub fn retire(&mut self, cx: &mut Cx, conn: ConnId, phase: Phase) {
        // A borrower's last bytes get all the time of an ordinary close.
        let is_flushed = cx.conn(conn).is_none_or(|conn| conn.queued() == 0);
        self.enter(cx, conn, phase, is_flushed.then_some(CLOSE_GRACE));
        self.protocol.goodbye(cx, conn);
        cx.close(conn);
    }

    /// Gives up a connection that has failed, unless it is leaving anyway.
    pub fn lose(&mut self, cx: &mut Cx, conn: ConnId, cause: io::Error) {
        self.local.changed.set(true);
        let member = self.local.state.borrow().members.get(conn).map(|it| (it.phase, it.opened));
        let Some((phase, opened)) = member else { return };
        if matches!(phase, Phase::Closing | Phase::Yielding) {
            return;
        }
        self.enter(cx, conn, Phase::Closing, None);
        cx.abort(conn);
        let (endpoint, options) = (self.local.backend.endpoint(), self.local.backend.options());
        if phase == Phase::In(Exchange::Handshake) {
            let cause = io::Error::new(cause.kind(), format!("the handshake failed: {cause}"));
            return self.connect_failed(cx, Error::Dial { endpoint: endpoint.clone(), cause });
        }
        tracing::debug!(%conn, %endpoint, ?phase, cause = ?cause.to_string(), "left the pool");
        let used = self.local.state.borrow().members[conn].used;
        if used == opened && cx.now() < opened + options.max_backoff {
            // It was never lent: the server may be one that accepts and hangs up.
            self.backoff.pause(cx.now(), cx.random(), options);
        }
    }

    /// Backs off, and fails the checkouts if there is nothing left for them to wait for.
    fn connect_failed(&mut self, cx: &mut Cx, error: Error) {
        if self.backoff.error.is_none() {
            tracing::warn!(error = ?error.to_string(), "the pool cannot connect");
        }
        let error = self.backoff.error.insert(Arc::new(error)).clone();
        self.backoff.pause(cx.now(), cx.random(), self.local.backend.options());
        let mut pool = self.local.state.borrow_mut();
        pool.stats.failed_connects += 1;
        while pool.established() + pool.connecting == 0 && !pool.checkouts.is_empty() {
            pool.checkouts.answer_first(cx, Err(PoolError::Unavailable(error.clone())));
        }
    }

    fn forget(&mut self, conn: ConnId) -> Option<Phase> {
        self.local.changed.set(true);
        let member = self.local.state.borrow_mut().remove(conn);
        member.map(|member| member.phase)
    }
}

impl<P: Protocol> Handler for Keeper<P> {
    fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
        self.local.changed.set(true);
        let mut pool = self.local.state.borrow_mut();
        let is_unwanted = cx.is_stopping() && pool.checkouts.is_empty();
        let Some(member) = pool.members.get_mut(conn) else { return };
        let (phase, now) = (member.phase, cx.recent_now());
        if phase == Phase::Dialling {
            let lifetime = self.local.backend.options().lifetime;
            member.expires = lifetime.map(|life| now + life - jitter(life / 10, cx.random()));
            (member.opened, member.used) = (now, now);
        }
        let is_spent = member.expires.is_some_and(|at| at <= now) || !cx.writable(conn);
        drop(pool);
        match phase {
            Phase::Dialling => self.begin(cx, conn, Exchange::Handshake),
            Phase::Returning { .. } if is_spent || is_unwanted => {
                self.retire(cx, conn, Phase::Closing)
            }
            Phase::Returning { needs_reset: true } => self.begin(cx, conn, Exchange::Reset),
            Phase::Returning { .. } => self.make_fit(cx, conn),
            _ => {}
        }
    }

    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        if let Some(Phase::In(_)) = self.phase(conn) {
            self.converse(cx, conn, |protocol, cx, state| {
                match protocol.on_data(cx, conn, state, input)? {
                    Step::Done if !input.is_empty() => Err("more followed the reply".into()),
                    step => Ok(step),
                }
            });
        } else {
            input.consume_all();
            self.lose(cx, conn, io::Error::other("the back end spoke out of turn"));
        }
    }

    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, _: &[u8]) {
        self.lose(cx, conn, io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the peer"));
    }

    fn on_close(&mut self, cx: &mut Cx, conn: ConnId, ending: &Ending) {
        self.lose(cx, conn, io::Error::other(ending.to_string()));
        self.forget(conn);
    }

    fn on_dial_failed(&mut self, cx: &mut Cx, conn: ConnId, error: Error) {
        if self.forget(conn) == Some(Phase::Dialling) {
            self.connect_failed(cx, error);
        }
    }

    fn before_sleep(&mut self, cx: &mut Cx) -> io::Result<()> {
        if self.local.changed.take() {
            self.balance(cx);
        }
        Ok(())
    }

    fn on_shutdown(&mut self, _: &mut Cx) {
        self.local.changed.set(true);
    }
}

impl<P: Protocol> Drop for Keeper<P> {
    fn drop(&mut self) {
        self.local.backend.quota().leave(self.seat);
        // A waiting closure may own a clone of the pool.
        let _checkouts = std::mem::take(&mut self.local.state.borrow_mut().checkouts);
    }
}
