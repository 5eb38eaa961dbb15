//! Relays, remote writers and the optional layers, tested on every engine with real sockets.

#[cfg(feature = "codec")]
mod codec;
mod files;
mod foreign;
mod relay;
mod remote_writer;
#[allow(dead_code, unused_imports, reason = "each suite uses part of it")]
#[path = "../core/support/mod.rs"]
mod support;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "udp")]
mod udp;
