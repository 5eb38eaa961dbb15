//! An event loop for servers, proxies and clients, on mio or io_uring as a runtime flag says.
//!
//! ```no_run
//! use twinloop::{ConnId, Cx, Handler, Input};
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
//!         cx.write(conn, input.consume_all());
//!     }
//! }
//!
//! fn main() -> twinloop::Result<()> {
//!     twinloop::Builder::new().listen("127.0.0.1:7000").run(|_| Echo)
//! }
//! ```
//!
//! A [`Handler`] receives the callbacks of its connections, and acts through a [`Cx`]. A
//! [`Builder`] runs one on each thread of a group, or makes a [`Loop`] that you fill and drive
//! yourself.
//!
//! A *turn* is one iteration of a loop. A *dial* is an outgoing connection, and a *relay* is two
//! connections whose bytes the loop forwards to each other. A *stop* is a graceful shutdown, and
//! the *drain* is the period in which open connections may then finish.
//!
//! # Features
//!
//! `nio` and `aio`, the engines, and `signal`, for callbacks on signals, are on by default. `cli`,
//! `codec`, `hyper`, `log`, `metrics`, `pool`, `proxy-protocol`, `reconnect`, `sim`, `task`, `tls`,
//! `udp` and `upgrade` each add the module of that name, though `upgrade` exists only on Linux.
//! `tokio-codec` adds tokio-util's codecs to `codec`. `tls-no-provider` is `tls` without aws-lc-rs,
//! for a program that installs its own rustls provider.

#![forbid(unsafe_code)]

#[cfg(any(feature = "pool", feature = "reconnect"))]
mod backoff;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "codec")]
pub mod codec;
#[cfg(feature = "hyper")]
pub mod hyper;
#[cfg(feature = "log")]
pub mod log;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "pool")]
pub mod pool;
#[cfg(feature = "proxy-protocol")]
pub mod proxy_protocol;
#[cfg(feature = "reconnect")]
pub mod reconnect;
#[cfg(feature = "sim")]
pub mod sim;
#[cfg(feature = "task")]
pub mod task;
#[cfg(feature = "tls-no-provider")]
pub mod tls;
#[cfg(feature = "udp")]
pub mod udp;
#[cfg(all(feature = "upgrade", target_os = "linux"))]
pub mod upgrade;

pub use twinloop_core::*;
