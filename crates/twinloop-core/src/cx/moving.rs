//! `Cx`: moving a connection to another loop.

use super::{Cx, Detached, Handler, Handlers, Key, Message, Stage};
use crate::conn::{Conn, MoveError, Origin};
use crate::id::ConnId;
use crate::listener::LimitPlace;
use crate::thread::Class;
use crate::watchdog::Doing;

/// Called when a connection is ready to leave, which it must then do at once or not at all.
pub(crate) type Leave = Box<dyn FnOnce(&mut Handlers, &mut Cx, Result<(), MoveError>)>;

/// Moving a connection. A method with a type `H` panics if that is not the current handler's.
impl Cx {
    /// Moves a connection to the loop `loop_index`, as [`detach`](Self::detach) and
    /// [`attach`](Self::attach) would. It goes to the current handler's *twin*: the handler with
    /// the same type and [`Key`] on that loop, which exists if both loops were set up the same way.
    ///
    /// `then` is called where the connection ends up, so it can carry the connection's own state.
    /// On the other loop it gets the new id, after `on_open` and before any input. If the
    /// connection cannot move, it is called here with the reason, and the old id stays valid. If
    /// the other loop's engine refuses the socket, the connection is reset, and `then` is called
    /// there with [`MoveError::Attach`].
    ///
    /// ```
    /// # use twinloop::*;
    /// # #[derive(Default)]
    /// # struct Shard { users: ConnMap<String> }
    /// # fn owner_of(user: &str) -> usize { user.len() % 2 }
    /// # impl Handler for Shard {
    /// fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
    ///     if self.users.get(conn).is_none() && let Some(line) = input.take_until(b'\n') {
    ///         let user = String::from_utf8_lossy(line).into_owned();
    ///         cx.move_to(conn, owner_of(&user), move |shard: &mut Self, cx, moved| match moved {
    ///             Ok(conn) => _ = shard.users.insert(conn, user),
    ///             Err(error) => cx.reject(conn, error),
    ///         });
    ///     }
    /// }
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// The other loop panics if it has no twin of the current handler.
    #[track_caller]
    pub fn move_to<H: Handler>(
        &mut self,
        conn: ConnId,
        loop_index: usize,
        then: impl FnOnce(&mut H, &mut Cx, Result<ConnId, MoveError>) + Send + 'static,
    ) {
        let key = self.key();
        let leave: Leave = Box::new(move |handlers, cx, ready| {
            let (error, then) = match ready {
                Err(error) => (error, then),
                Ok(()) if loop_index >= cx.group.len() => (MoveError::NoSuchLoop(loop_index), then),
                Ok(()) => {
                    // The connection leaves only once the mailbox has promised to take it.
                    let mailbox = cx.group.mailbox(loop_index).clone();
                    match mailbox
                        .send(Class::Internal, then, |then| arrival(cx.take_out(conn), key, then))
                    {
                        Ok(()) => return,
                        Err((_, then)) => (MoveError::LoopEnded, then),
                    }
                }
            };
            handlers.with(cx, key, |handler, cx| then(handler, cx, Err(error)));
        });
        self.departures.add(&mut self.env, &mut self.conns, (conn, None), leave);
    }

    /// Takes a connection out of this loop, with its unread input, queued output, half-close state,
    /// limits and transform. `done` gets it in a later turn, and `on_close` follows with
    /// [`Moved`](crate::CloseReason::Moved). Its guards then have no more effect.
    ///
    /// The connection is paused from this call on. It leaves once the before-sleep hook has
    /// succeeded for its output. It also waits for any dial, handshake, offloaded result, reserved
    /// reply, held output or queued file that is under way.
    ///
    /// If it cannot leave, `done` gets the reason, and the connection goes on as if nothing had
    /// been asked. `done` is dropped uncalled only if the loop fails, or stops without finishing
    /// its drain.
    #[track_caller]
    pub fn detach<H: Handler>(
        &mut self,
        conn: ConnId,
        done: impl FnOnce(&mut H, &mut Cx, Result<Detached, MoveError>) + 'static,
    ) {
        let key = self.key();
        let leave: Leave = Box::new(move |handlers, cx, ready| {
            let detached = ready.map(|()| cx.take_out_as_work(conn));
            handlers.with(cx, key, |handler, cx| done(handler, cx, detached));
        });
        self.departures.add(&mut self.env, &mut self.conns, (conn, None), leave);
    }

    /// [Detaches](Self::detach) both sides of a relay, or neither. In the array that `done` gets,
    /// `conn` is first. To resume the relay, attach both and [`relay`](Self::relay) them in one
    /// callback.
    #[track_caller]
    pub fn detach_relay<H: Handler>(
        &mut self,
        conn: ConnId,
        done: impl FnOnce(&mut H, &mut Cx, Result<[Detached; 2], MoveError>) + 'static,
    ) {
        let key = self.key();
        // Without a partner it stands in for one, and is found not to be relayed.
        let partner = self.conns.partner_of(conn).unwrap_or(conn);
        let leave: Leave = Box::new(move |handlers, cx, ready| {
            let sides = ready.map(|()| {
                for side in [conn, partner] {
                    cx.relays.stop_splicing(&mut cx.env, &mut cx.conns, side.slot);
                }
                [conn, partner].map(|side| cx.take_out_as_work(side))
            });
            handlers.with(cx, key, |handler, cx| done(handler, cx, sides));
        });
        self.departures.add(&mut self.env, &mut self.conns, (conn, Some(partner)), leave);
    }

    /// Makes a detached connection one of the current handler's, on any loop and either engine.
    ///
    /// The handler gets `on_open`, then the unread input, and `on_end` if the input has ended. A
    /// loop that is draining takes it too, and if the handler has already called
    /// [`wind_down`](Self::wind_down), that applies to this connection as well.
    ///
    /// # Errors
    ///
    /// If this loop has ended, or its engine refuses the socket. The connection is then reset.
    pub fn attach(&mut self, mut detached: Detached) -> Result<ConnId, MoveError> {
        if self.stage == Stage::Over {
            return Err(MoveError::LoopEnded);
        }
        if detached.parcel.limits.is_none()
            && let Some(Ok(local)) = detached.socket().map(|socket| socket.local_addr())
        {
            detached.parcel.limits = self.listeners.limits_at(&local.into()).cloned();
        }
        let (origin, settings) = (detached.state().origin, (self.registry.current, &self.limits));
        self.env.tick();
        let conn = self
            .conns
            .arrive(&mut self.env, settings, *detached.parcel)
            .map_err(MoveError::Attach)?;
        if origin == Origin::Accepted {
            detached.place.occupy(&self.group.ports);
        }
        Ok(conn)
    }

    /// Takes a detached connection to the current handler's twin on the loop `loop_index`, where
    /// `then` can [attach](Self::attach) it. Unlike a post, this cannot fail for want of room.
    ///
    /// # Errors
    ///
    /// Gives the connection back if the group has no such loop, or that loop has ended.
    #[track_caller]
    pub fn send_detached<H: Handler>(
        &mut self,
        detached: Detached,
        loop_index: usize,
        then: impl FnOnce(&mut H, &mut Cx, Detached) + Send + 'static,
    ) -> Result<(), Detached> {
        let key = self.key();
        if loop_index >= self.group.len() {
            return Err(detached);
        }
        let wrap = |detached| {
            Message::run(move |handlers, cx| {
                let key = cx.check(key);
                handlers.with(cx, key, |handler, cx| then(handler, cx, detached));
            })
        };
        let sent = self.group.mailbox(loop_index).send(Class::Internal, detached, wrap);
        sent.map_err(|(_, detached)| detached)
    }

    /// The relays that have a side with the current handler, each once. If one side was dialled and
    /// the other was not, the dialled one is second.
    pub fn relays(&self) -> Vec<[ConnId; 2]> {
        self.conns.relays_of(self.registry.current)
    }

    fn take_out(&mut self, conn: ConnId) -> Detached {
        let parcel = self.conns.leave(&mut self.env, conn.slot);
        let is_counted = parcel.state.origin == Origin::Accepted;
        Detached::new(
            parcel,
            if is_counted { LimitPlace::in_group(&self.group.ports) } else { LimitPlace::NONE },
        )
    }

    /// For a connection that may travel outside the mailboxes, where a stop would not see it.
    fn take_out_as_work(&mut self, conn: ConnId) -> Detached {
        let mut detached = self.take_out(conn);
        detached.work = Some(self.delay_stop());
        detached
    }
}

/// The message that attaches a connection to the handler `key`.
fn arrival<H: Handler>(
    detached: Detached,
    key: Key<H>,
    then: impl FnOnce(&mut H, &mut Cx, Result<ConnId, MoveError>) + Send + 'static,
) -> Message {
    Message::run(move |handlers, cx| {
        let key = cx.check(key);
        let conn = match handlers.with(cx, key, |_, cx| cx.attach(detached)) {
            Ok(conn) => conn,
            Err(error) => {
                return handlers.with(cx, key, |handler, cx| then(handler, cx, Err(error)));
            }
        };
        cx.conns.update(&mut cx.env, conn.slot, Conn::announce);
        handlers.call(cx, conn.slot, Doing::OnOpen, |handler, cx, conn| handler.on_open(cx, conn));
        handlers.contain(cx, conn.slot, |handlers, cx| {
            handlers.with(cx, key, |handler, cx| then(handler, cx, Ok(conn)));
        });
    })
}
