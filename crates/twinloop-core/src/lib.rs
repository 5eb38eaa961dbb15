//! The event loop under twinloop.
//!
//! Programs depend on the `twinloop` crate, which re-exports all of this and adds the optional
//! layers. The layers are in another crate so that they can use only what is public here.

#![forbid(unsafe_code)]

// A module may import only modules of the groups above its own. `tests/layers.rs` checks that.

// Plain values.
mod endpoint;
mod id;
mod limits;
mod stats;

// Errors, which name endpoints.
mod error;

// Tools that know nothing of connections.
mod buffers;
mod notice;
mod thread;
mod timer;
mod to_endpoint;

// What every part works with.
mod descriptors;
mod env;

// The connection's state machine.
mod conn;

// The other parts, each with state of its own.
mod channel;
mod departures;
mod dial;
mod files;
mod jobs;
mod listener;
mod relay;
mod remote;
mod replies;
mod watch;
mod watchdog;

// The façade that handlers see.
mod cx;

// The loop, which turns events into callbacks.
mod driver;

// Starting loops.
mod builder;

pub use bytes::Bytes;
pub use twinloop_engine as engine;
pub use twinloop_engine::file;
pub use twinloop_engine::sys::{AsDescriptor, activated_sockets};
pub use twinloop_engine::{Address, EngineError, EngineKind, EngineOptions, SocketOptions};

pub use builder::{Builder, Group};
pub use channel::{SendError, SendErrorKind};
pub use conn::{
    CloseReason, ConnInfo, ConnState, Encoder, Ending, Guard, Input, Leftover, Movable, MoveError,
    Origin, OutputState, Paused, Phase, Transform,
};
pub use cx::{
    Channel, ConnView, Control, Cx, Detached, FdWatch, Handler, Key, LoopHandle, PostError, Reply,
    StopGuard, Timer,
};
#[cfg(feature = "signal")]
pub use cx::{Signal, SignalWatch};
pub use dial::{DialOptions, Resolver};
pub use driver::Loop;
pub use endpoint::Endpoint;
pub use env::OnPanic;
pub use error::{BoxError, Error, Result};
pub use id::{ConnId, ConnMap};
pub use limits::{Limits, Rate};
pub use listener::{Binding, ListenOptions, ListeningSocket, Spread};
pub use remote::{RemoteWriter, WriteError, WriteMode};
pub use stats::{Closes, Histogram, Stats};
pub use thread::{Call, Wanted, Workers};
pub use to_endpoint::ToEndpoint;
pub use watch::Trigger;
