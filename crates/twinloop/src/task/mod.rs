//! async/await on a loop, with tokio's names and I/O traits.
//!
//! ```
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use twinloop::task::{self, TcpListener, TcpStream};
//!
//! let greeting = task::block_on(async {
//!     let listener = TcpListener::bind("127.0.0.1:0").await?;
//!     let mut client = TcpStream::connect(listener.local_addr()?).await?;
//!     task::spawn(async move {
//!         let (mut stream, _) = listener.accept().await?;
//!         stream.write_all(b"hello").await
//!     });
//!     let mut greeting = String::new();
//!     client.read_to_string(&mut greeting).await.map(|_| greeting)
//! })??;
//! assert_eq!(greeting, "hello");
//! # Ok::<(), twinloop::Error>(())
//! ```
//!
//! [`block_on`] runs one future, [`serve`] a task for each client, and [`run`] a future on each loop
//! of a group. [`Tasks`] is the handler beneath them, which can share a loop with your own.
//!
//! A task stays on the loop that spawned it, so it need not be `Send`, and any thread can wake it.
//! Streams, listeners and timers are `Send` and work on any thread, fastest in the tasks of their own
//! loop. Tasks have a [tokio context](Tokio), so crates that are written for tokio run unchanged.
//!
//! Reads, writes, accepts and timers are cancel-safe: dropping such a future loses nothing. A
//! future that consumes its stream, such as `detach`, `move_to` or `into_std`, ends the connection
//! if it is dropped. File operations run to their end.

mod blocking;
mod channel;
mod drain;
mod executor;
pub mod fs;
mod handler;
mod join;
mod join_set;
#[cfg(feature = "log")]
mod log;
mod net;
mod remote;
mod run;
mod runtime;
mod scheduler;
#[cfg(feature = "sim")]
mod simulated;
mod spawn;
mod stop;
mod time;
mod tokio_context;
#[cfg(feature = "udp")]
mod udp;
mod waiters;
mod wrapper;

pub use self::blocking::{spawn_blocking, spawn_blocking_on};
pub use self::channel::{Receiver, Sender, channel};
pub use self::executor::with_cx;
pub use self::handler::Tasks;
#[cfg(feature = "hyper")]
pub(crate) use self::join::Scoped;
pub use self::join::{AbortHandle, JoinError, JoinHandle};
pub use self::join_set::JoinSet;
#[cfg(feature = "log")]
pub use self::log::Log;
#[cfg(target_os = "linux")]
pub use self::net::UCred;
pub use self::net::{
    AnyListener, AnyStream, Family, Listener, NotMoved, OwnedReadHalf, OwnedWriteHalf,
    ReuniteError, Stream, TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream, lookup_host,
};
pub use self::run::{Config, block_on, block_on_with, run, serve};
pub use self::runtime::Runtime;
#[cfg(feature = "sim")]
pub use self::simulated::simulate;
pub use self::spawn::{Handle, spawn, yield_now};
pub use self::stop::{graceful, stopping};
pub use self::time::{
    Elapsed, Interval, MissedTickBehavior, Sleep, Timeout, interval, interval_at, now, sleep,
    sleep_until, timeout, timeout_at,
};
pub use self::tokio_context::Tokio;
#[cfg(feature = "udp")]
pub use self::udp::UdpSocket;

/// No code of the program's runs under this module's locks, so a poisoned one is still sound.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
