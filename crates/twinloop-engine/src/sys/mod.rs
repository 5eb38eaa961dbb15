//! Socket system calls that both engines make.

mod listener;
mod socket;

pub use listener::OsListener;
pub(crate) use socket::*;
