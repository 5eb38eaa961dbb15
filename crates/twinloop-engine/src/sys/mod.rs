//! Socket system calls that both engines make.

mod activation;
mod fragments;
mod listener;
mod sigpipe;
mod socket;

pub use activation::activated_sockets;
pub use fragments::allow_fragments;
pub use listener::OsListener;
pub use sigpipe::without_sigpipe;
pub(crate) use socket::*;
