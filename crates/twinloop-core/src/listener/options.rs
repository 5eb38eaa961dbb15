use twinloop_engine::{BindOptions, SocketOptions};

use super::Binding;
use crate::limits::Limits;

/// How a group spreads the clients of a listener over its loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spread {
    /// The first loop accepts, and assigns the clients to the loops in turn.
    #[default]
    RoundRobin,
    /// Each loop has its own socket with `SO_REUSEPORT`, and the kernel chooses by hash. Unix
    /// sockets and inherited listeners still use `RoundRobin`, as does every listener on systems
    /// other than Linux.
    ReusePort,
}

/// The settings of one listener. What is not set here comes from the [`Builder`](crate::Builder).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ListenOptions {
    pub(super) bind: BindOptions,
    pub(super) socket: Option<SocketOptions>,
    pub(super) limits: Option<Limits>,
    pub(super) exempt: bool,
    pub(crate) binding: Binding,
    pub(super) name: Option<String>,
}

impl ListenOptions {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// The limits of its connections.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// The socket options of its connections.
    pub fn socket_options(self, options: SocketOptions) -> Self {
        Self { socket: Some(options), ..self }
    }

    /// How many clients may wait to be accepted. The default is the system's maximum.
    pub fn backlog(mut self, clients: u32) -> Self {
        self.bind.backlog = clients;
        self
    }

    /// `SO_REUSEADDR`. On by default, so that a restart binds at once.
    pub fn reuse_address(mut self, on: bool) -> Self {
        self.bind.reuse_address = on;
        self
    }

    /// `SO_REUSEPORT`, to share the port with other processes. Off by default.
    pub fn reuse_port(mut self, on: bool) -> Self {
        self.bind.reuse_port = on;
        self
    }

    /// `IPV6_V6ONLY`. Off by default, so that `[::]` takes IPv4 clients too, unless the loop has an IPv4
    /// listener on the same port.
    pub fn only_v6(mut self, on: bool) -> Self {
        self.bind.only_v6 = on;
        self
    }

    /// The permissions of a Unix socket's file, such as `0o660` to let its group connect. They are
    /// set before any client can connect. By default the umask decides. An abstract socket has no
    /// permissions, so listening on one with a mode is an error. On systems other than Unix, the
    /// mode is ignored.
    pub fn mode(mut self, mode: impl Into<Option<u32>>) -> Self {
        self.bind.mode = mode.into();
        self
    }

    /// Tells apart listeners on port 0 whose handlers have the same type. A group's loops share a
    /// listener on port 0 if its handler type and its name both match. Several that match are
    /// paired in the order of the `listen` calls.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Leaves its clients out of the connection limit, as an admin port needs. Off by default.
    pub fn exempt_from_limit(self, exempt: bool) -> Self {
        Self { exempt, ..self }
    }
}
