//! A pool of connections to a back end, whatever its protocol.
//!
//! A [`Backend`] holds the address and the limits that a group's loops share. Each loop has its own
//! [`Pool`] of it, whose [`checkout`](Pool::checkout) gives a handler a connection and a [`Lease`]
//! on it. A [`Protocol`] supplies the handshake, the heartbeat and the reset between borrowers.
//!
//! ```no_run
//! use twinloop::pool::{Backend, Lease, Pool, PoolOptions};
//! use twinloop::{Builder, ConnId, ConnMap, Cx, Handler, Input};
//!
//! struct Asker {
//!     pool: Pool,
//!     leases: ConnMap<Lease>,
//! }
//!
//! impl Asker {
//!     fn ask(&mut self, cx: &mut Cx) {
//!         let checkout = self.pool.checkout(cx, |this: &mut Self, cx, lease| match lease {
//!             Ok(lease) => {
//!                 cx.write(lease.conn(), "PING\r\n");
//!                 this.leases.insert(lease.conn(), lease);
//!             }
//!             Err(error) => eprintln!("{error}"),
//!         });
//!         checkout.detach();
//!     }
//! }
//!
//! impl Handler for Asker {
//!     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
//!         if input.take_until(b'\n').is_some()
//!             && let Some(lease) = self.leases.remove(conn)
//!         {
//!             lease.release(cx);
//!         }
//!     }
//!
//!     fn on_close(&mut self, _: &mut Cx, conn: ConnId, _: &twinloop::Ending) {
//!         self.leases.remove(conn);
//!     }
//! }
//!
//! let backend = Backend::new("127.0.0.1:6379", PoolOptions::new().max(8))?;
//! Builder::new().threads(4).run_with(|lp| {
//!     let pool = backend.pool(lp, ());
//!     let asker = lp.add(Asker { pool, leases: ConnMap::new() });
//!     lp.with(asker, Asker::ask);
//!     Ok(())
//! })?;
//! # Ok::<(), twinloop::Error>(())
//! ```

mod backend;
mod backoff;
mod checkout;
mod error;
mod keeper;
mod lease;
mod local;
mod options;
mod protocol;
mod queue;
mod quota;
mod upkeep;

pub use self::backend::{Backend, PoolStats};
pub use self::checkout::{Checkout, Pool};
pub use self::error::PoolError;
pub use self::lease::Lease;
pub use self::options::PoolOptions;
pub use self::protocol::{Exchange, Protocol, Step};
