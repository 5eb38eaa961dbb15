//! Socket system calls that both engines make.

mod activation;
mod listener;
mod sigpipe;
mod socket;

pub use activation::activated_sockets;
pub use listener::OsListener;
pub use sigpipe::without_sigpipe;
pub(crate) use socket::*;
