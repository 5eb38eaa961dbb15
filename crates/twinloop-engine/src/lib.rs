//! The engines under twinloop, and the contract that they share.
//!
//! Programs depend on the `twinloop` crate. This one is for those who write an engine or drive
//! one directly: start at [`Engine`], and get a built-in one from [`open`].

#[cfg(not(any(feature = "nio", feature = "aio")))]
compile_error!("twinloop needs an engine: turn on the feature `nio`, `aio` or both");

mod address;
#[cfg(aio)]
#[allow(unsafe_code)]
mod aio;
mod batch;
#[cfg(feature = "conformance")]
pub mod conformance;
mod contract;
mod event;
#[cfg(target_os = "linux")]
mod far_timer;
pub mod file;
mod listeners;
#[cfg(feature = "nio")]
mod nio;
#[doc(hidden)]
pub mod once;
mod options;
mod read_queue;
mod select;
#[cfg(feature = "sim")]
pub mod sim;
#[allow(unsafe_code)]
pub mod sys;
mod table;
#[doc(hidden)]
pub mod threads;
mod virtual_udp;

pub use address::Address;
pub use batch::{Batch, Part};
pub use contract::{Acceptor, Close, Connector, Engine, Interest, Socket, SocketWR, Token, Work};
pub use event::Event;
pub use options::{BindOptions, EngineOptions, SocketOptions};
pub use select::{EngineError, EngineKind, Selected, as_last_work, open};
pub use sys::OsListener;
pub use virtual_udp::{VirtualDatagram, VirtualUdp};
