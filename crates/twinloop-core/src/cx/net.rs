//! `Cx`: listening, dialling and relaying.

use std::io;

use twinloop_engine::sys::AsDescriptor;
use twinloop_engine::{Address, OsListener};

use super::{Cx, Stage, Topic};
use crate::dial::{DialOptions, Dials};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::id::ConnId;
use crate::listener::{Binding, ListenOptions, bind_first};
use crate::to_endpoint::ToEndpoint;

/// Listening. While a group is being set up, the loops that make the same call share one port.
impl Cx {
    /// Listens on an address, and gives its clients to the current handler. Returns the bound
    /// address, which has the chosen port if you asked for port 0.
    ///
    /// A host name is looked up on this thread, which blocks the loop, and each of its addresses
    /// that this machine has is bound. The first, IPv4 before IPv6, is returned and identifies the
    /// whole listener. The socket file of a `unix:` address replaces a stale one, and is removed
    /// when the listener closes.
    ///
    /// `[::]` takes IPv4 clients too. To listen on `0.0.0.0` as well, do that first.
    ///
    /// # Errors
    ///
    /// [`Error::BadAddress`] if the address does not parse, [`Error::Listen`] if it cannot be
    /// resolved or bound, and [`Error::Stopped`] if the loop is stopping.
    pub fn listen(&mut self, on: impl ToEndpoint) -> Result<Address> {
        self.listen_with(on, ListenOptions::new())
    }

    /// Like [`listen`](Self::listen), with options.
    pub fn listen_with(&mut self, on: impl ToEndpoint, options: ListenOptions) -> Result<Address> {
        let endpoint = on.to_endpoint()?;
        self.refuse_if_stopping()?;
        let resolve = |host: &str, port| self.dials.resolver().resolve(host, port);
        self.listeners.listen(
            &mut self.env,
            self.registry.current_with_type(),
            (&endpoint, options),
            resolve,
        )
    }

    /// Accepts for the current handler on a socket that already listens, such as one inherited
    /// from the process that this one replaces. The loop uses a duplicate of the descriptor.
    pub fn listen_on(
        &mut self,
        socket: &impl AsDescriptor,
        mut options: ListenOptions,
    ) -> Result<Address> {
        options.binding = Binding::Given;
        let socket = socket2::SockRef::from(socket);
        let endpoint = Endpoint::Address(socket.local_addr()?.into());
        self.refuse_if_stopping()?;
        self.listeners.add(
            &mut self.env,
            self.registry.current_with_type(),
            (&endpoint, options),
            |env, id, bind| {
                // Nothing is known of how it was bound, so the other loops cannot do the same.
                bind.reuse_port = false;
                env.engine
                    .listen_on(id, OsListener::from_socket(socket.try_clone()?, &bind.socket)?)
            },
        )
    }

    fn refuse_if_stopping(&self) -> Result<()> {
        if self.is_stopping() { Err(Error::Stopped) } else { Ok(()) }
    }

    /// Resolves `on` as [`listen`](Self::listen) does, and calls `bind` with the address so that
    /// you can make a socket of your own, such as a UDP socket. The descriptors of dropped
    /// [watches](Self::watch) are closed first, so their ports are free.
    pub fn bind_socket<T>(
        &mut self,
        on: impl ToEndpoint,
        bind: impl FnMut(&Address) -> io::Result<T>,
    ) -> Result<T> {
        let endpoint = on.to_endpoint()?;
        self.watches.close_dropped(&mut self.env);
        let bound =
            bind_first(&endpoint, |host, port| self.dials.resolver().resolve(host, port), bind);
        bound.map_err(|cause| Error::Listen { endpoint, cause })
    }

    /// Closes the listener that is bound to `address`, on every loop that shares it, and tells
    /// whether there was one. Its connections go on.
    pub fn unlisten(&mut self, address: &Address) -> bool {
        let mut found = false;
        while let Some(port) = self.listeners.close_at(&mut self.env, address) {
            found = true;
            if let Some(port) = port {
                self.group.run_on_each(move |cx| cx.listeners.close_port(&mut cx.env, port));
            }
        }
        found
    }

    /// Pauses or resumes this loop's accepting on the listener that is bound to `address`. While it
    /// is paused, new clients go to the other loops that share the listener's socket. If none of
    /// those accepts, they wait in the backlog.
    pub fn set_accepting(&mut self, address: &Address, on: bool) {
        self.listeners.set_accepting(&mut self.env, address, on);
    }

    /// What the whole group listens on, once it is set up.
    pub(crate) fn group_addresses(&self) -> Vec<Address> {
        if self.group.len() == 1 {
            self.listeners.addresses()
        } else {
            self.group.ports.addresses()
        }
    }
}

/// Dialling and relaying.
impl Cx {
    /// Connects for the current handler. The id can be written to at once.
    ///
    /// Either `on_open` or `on_dial_failed` follows; a bad address also gives `on_dial_failed`.
    /// Unlike an accepted connection, a dialled one is still read while its own output is above the
    /// high watermark; see [`link`](Self::link).
    ///
    /// Once the loop has ended, as in the callbacks that a drop causes, the id is stale from the
    /// start and nothing follows.
    pub fn dial(&mut self, to: impl ToEndpoint) -> ConnId {
        self.dial_with(to, DialOptions::new())
    }

    /// Connects for the current handler, with options.
    pub fn dial_with(&mut self, to: impl ToEndpoint, mut options: DialOptions) -> ConnId {
        let (env, conns) = (&mut self.env, &mut self.conns);
        let conn = Dials::add(env, conns, self.registry.current, &self.limits, &mut options);
        if self.stage == Stage::Over {
            conns.remove(env, conn.slot);
        } else {
            let waker = || self.inbox.waker(Topic::Lookup(conn));
            self.dials.start(env, conns, conn, (to.to_endpoint(), options), waker);
        }
        conn
    }

    /// The [resolver](crate::Builder::resolver) that dials use. It may block, so call it on a worker.
    pub fn resolver(&self) -> std::sync::Arc<dyn crate::dial::Resolver> {
        self.dials.resolver().clone()
    }

    /// Joins two connections until they end, with backpressure each way.
    ///
    /// Buffered input is forwarded first. A FIN is passed on in each direction separately. If one
    /// side fails, the other is reset once it has received the earlier bytes. If this process dies,
    /// both are reset. Bulk traffic between plain sockets goes by `splice`. The handlers get no
    /// more input, and still get `on_close`.
    ///
    /// Either side may still be dialling, and no input is forwarded until it connects. If the dial
    /// fails, `on_dial_failed` can therefore relay the other side elsewhere, or write an error to
    /// it and close it. If it does neither, the other side is reset.
    ///
    /// Returns `false`, and changes nothing, if either is stale, closing or in another relay.
    #[must_use = "if it returns `false`, both stay open; `relay_or_abort` sees to that"]
    pub fn relay(&mut self, a: ConnId, b: ConnId) -> bool {
        self.relays.join(&mut self.env, &mut self.conns, a, b)
    }

    /// Like [`relay`](Self::relay), but both are aborted if they cannot be joined.
    ///
    /// ```
    /// # use twinloop::*;
    /// # struct Proxy;
    /// # impl Handler for Proxy {
    /// fn on_accept(&mut self, cx: &mut Cx, client: ConnId, _: &Address) {
    ///     let backend = cx.dial("localhost:6379");
    ///     cx.relay_or_abort(client, backend);
    /// }
    /// # }
    /// ```
    pub fn relay_or_abort(&mut self, a: ConnId, b: ConnId) {
        if !self.relay(a, b) {
            self.abort(a);
            self.abort(b);
        }
    }
}
