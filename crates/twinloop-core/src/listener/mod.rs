//! Listening: binding, and sharing a port with the group.

mod accept;
mod families;
mod options;
mod ports;
mod rotation;
mod succession;

use std::any::TypeId;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use bytes::Bytes;
use twinloop_engine::{Address, BindOptions, SocketOptions, Token};

use self::accept::Rest;
pub(crate) use self::families::{bind_first, must_leave_ipv4};
pub use self::options::{ListenOptions, Spread};
pub(crate) use self::ports::{LimitPlace, Ports};
use self::ports::{Port, SharedRotation};
use self::rotation::Rotation;
pub use self::succession::{Binding, ListeningSocket};
use crate::descriptors;
use crate::endpoint::Endpoint;
use crate::env::Env;
use crate::error::{Error, Result};
use crate::id::{BUILT_IN, ConnId, HandlerId};
use crate::limits::Limits;
use crate::thread::lock;
use crate::timer::{Time, TimerKey};

struct Listener {
    address: Address,
    /// Where it is bound, if it serves a further address of the name that gave `address`.
    further: Option<Address>,
    handler: HandlerId,
    limits: Rc<Limits>,
    exempt: bool,
    binding: Binding,
    /// Its place among the group's ports, if it is shared.
    port: Option<usize>,
    rotation: SharedRotation,
    /// If this loop has the socket, whether the engine accepts on it.
    socket: Option<bool>,
}

impl Listener {
    fn set_accepting(&mut self, env: &mut Env, id: Token, on: bool) {
        if self.socket == Some(!on) {
            self.socket = Some(on);
            env.engine.set_accepting(id, on);
        }
    }
}

/// The builder's settings that concern listeners.
pub(crate) struct Settings {
    pub limits: Rc<Limits>,
    pub socket: SocketOptions,
    pub refusal: Option<Bytes>,
    /// How listeners are shared with the group's other loops. It is `None` for a lone loop, and once
    /// the group is set up.
    pub sharing: Option<Spread>,
}

/// The handler that a listener accepts for, and its type, by which loops pair listeners on port 0.
type Owner = (HandlerId, TypeId);

pub(crate) struct Listeners {
    table: BTreeMap<Token, Listener>,
    next_token: u32,
    settings: Settings,
    ports: Arc<Ports>,
    loop_index: usize,
    /// Has the loop call `admit` for each listener.
    waker: Waker,
    /// Whether clients are left in the backlog, for another process that has the same sockets.
    suspended: bool,
    rest: Option<Rest>,
    descriptor_limit: descriptors::Limit,
    rest_timer: Option<TimerKey>,
    warned_at: Option<Time>,
    refusals: VecDeque<ConnId>,
}

impl Listeners {
    pub fn new(settings: Settings, ports: Arc<Ports>, loop_index: usize, waker: Waker) -> Self {
        let (table, next_token, rest, rest_timer, warned_at, refusals) = Default::default();
        Self {
            table,
            next_token,
            settings,
            ports,
            loop_index,
            waker,
            suspended: false,
            descriptor_limit: descriptors::Limit::default(),
            rest,
            rest_timer,
            warned_at,
            refusals,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn tokens(&self) -> Vec<Token> {
        self.table.keys().copied().collect()
    }

    pub fn addresses(&self) -> Vec<Address> {
        let first = self.table.values().filter(|listener| listener.further.is_none());
        first.map(|listener| listener.address.clone()).collect()
    }

    /// Gives the builder's listeners, which the loop's own handler holds at first, to `handler`.
    pub fn claim(&mut self, handler: HandlerId) {
        for listener in self.table.values_mut().filter(|listener| listener.handler == BUILT_IN) {
            listener.handler = handler;
        }
    }

    pub fn has_unclaimed(&self) -> bool {
        self.table.first_key_value().is_some_and(|(_, first)| first.handler == BUILT_IN)
    }

    /// Called once the loop is set up. Later listeners are this loop's alone.
    pub fn end_sharing(&mut self) {
        self.settings.sharing = None;
    }

    /// Joins the group's port for `endpoint` if there is one, and otherwise has `open` bind it.
    pub fn add(
        &mut self,
        env: &mut Env,
        (handler, handler_type): Owner,
        (endpoint, options): (&Endpoint, ListenOptions),
        open: impl FnOnce(&mut Env, Token, &mut BindOptions) -> io::Result<Address>,
    ) -> Result<Address> {
        let ListenOptions { mut bind, socket, limits, exempt, name, binding } = options;
        let binding = if endpoint.is_any_port() { Binding::AnyPort } else { binding };
        let purpose = endpoint.is_any_port().then_some((handler_type, name));
        let (id, me) = (Token(self.next_token), self.loop_index);
        bind.socket = socket.unwrap_or_else(|| self.settings.socket.clone());
        // Only Linux balances the sockets of one port.
        let spreads = cfg!(target_os = "linux") && self.settings.sharing == Some(Spread::ReusePort);
        bind.reuse_port |= spreads;

        let failed = |cause| Error::Listen { endpoint: endpoint.clone(), cause };
        let own_rotation = || Arc::new(Mutex::new(Rotation::new(me)));
        // The lock is held until a new port is listed, so that two loops cannot both found it.
        let mut ports = self.settings.sharing.map(|_| lock(&self.ports.list));
        let joinable = |port: &Port| {
            port.asked == *endpoint && port.purpose == purpose && !port.members.contains(&me)
        };
        let joined = ports.as_ref().and_then(|ports| ports.iter().position(joinable));
        let (address, port, rotation, has_socket) = match ports.as_deref_mut().zip(joined) {
            Some((ports, index)) => {
                let port = &mut ports[index];
                if port.rotation.is_none() {
                    self.ports.bind(env, id, &port.bound, &bind).map_err(failed)?;
                }
                port.members.push(me);
                let rotation = port.rotation.clone().unwrap_or_else(own_rotation);
                (port.bound.clone(), joined, rotation, port.rotation.is_none())
            }
            None => {
                let (bound, rotation) = (open(env, id, &mut bind).map_err(failed)?, own_rotation());
                let index = ports.as_mut().map(|ports| {
                    let is_dealt = !(spreads && bind.reuse_port && bound.as_tcp().is_some());
                    let (asked, rotation) = (endpoint.clone(), is_dealt.then(|| rotation.clone()));
                    ports.push(Port {
                        asked,
                        purpose,
                        bound: bound.clone(),
                        listed: true,
                        rotation,
                        members: vec![me],
                    });
                    ports.len() - 1
                });
                (bound, index, rotation, true)
            }
        };
        drop(ports);
        tracing::debug!(%address, loop_index = me, "listening");
        lock(&rotation).join(me, self.waker.clone());
        let limits = limits.map_or_else(|| self.settings.limits.clone(), Rc::new);
        let socket = has_socket.then_some(true);
        self.table.insert(
            id,
            Listener {
                address: address.clone(),
                further: None,
                handler,
                limits,
                exempt,
                binding,
                port,
                rotation,
                socket,
            },
        );
        self.next_token += 1;
        if self.suspended {
            self.update_accepting(env);
        }
        Ok(address)
    }

    pub fn set_accepting(&mut self, env: &mut Env, address: &Address, on: bool) {
        for listener in self.table.values().filter(|listener| listener.address == *address) {
            lock(&listener.rotation).set_paused(self.loop_index, !on);
        }
        self.update_accepting(env);
        for id in self.table.keys() {
            self.come_back_for_more(*id);
        }
    }

    /// Closes a listener that has `address`, if there is one. The inner value is its place among the
    /// group's ports, if other loops share it.
    pub fn close_at(&mut self, env: &mut Env, address: &Address) -> Option<Option<usize>> {
        self.close_one(env, |listener| listener.address == *address)
    }

    pub fn close_port(&mut self, env: &mut Env, port: usize) {
        self.close_one(env, |listener| listener.port == Some(port));
    }

    pub fn close_all(&mut self, env: &mut Env) {
        while self.close_one(env, |_| true).is_some() {}
    }

    fn close_one(
        &mut self,
        env: &mut Env,
        wanted: impl Fn(&Listener) -> bool,
    ) -> Option<Option<usize>> {
        let id = *self.table.iter().find(|(_, listener)| wanted(listener))?.0;
        env.engine.unbind(id);
        let listener = self.table.remove(&id)?;
        lock(&listener.rotation).leave(self.loop_index);
        Some(listener.port)
    }
}
