//! The PROXY protocol, versions 1 and 2: a header in which a load balancer passes on its client's
//! address.
//!
//! [`AcceptProxy`] wraps a handler, which then gets `on_accept` for a client only once its header
//! has been read. [`send`] writes a header for a back end.
//!
//! ```no_run
//! use twinloop::proxy_protocol::{self, AcceptProxy, ProxyOptions, Version};
//! use twinloop::{Address, Builder, ConnId, Cx, Handler};
//!
//! struct Proxy;
//!
//! impl Handler for Proxy {
//!     fn on_accept(&mut self, cx: &mut Cx, client: ConnId, _: &Address) {
//!         // The client's `peer_addr` is the one in its header, and that is passed on.
//!         let backend = cx.dial("localhost:6379");
//!         proxy_protocol::send(cx, client, backend, Version::V2);
//!         cx.relay_or_abort(client, backend);
//!     }
//! }
//!
//! let options = ProxyOptions::new().trust(["10.0.0.0/8".parse()?]);
//! Builder::new().listen("0.0.0.0:7000").run(|_| AcceptProxy::new(options.clone(), Proxy))?;
//! # Ok::<(), twinloop::BoxError>(())
//! ```
//!
//! Tasks get the same from `task::Config::accept_proxy`, and send a header by writing the bytes of
//! [`header_for`].

mod accept;
mod options;
mod read;
mod write;

pub use self::accept::AcceptProxy;
pub use self::options::{Network, ProxyOptions};
pub use self::write::{Version, header, header_for, send};
