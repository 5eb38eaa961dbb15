//! What the loop promises, tested on every engine with real sockets.

mod backpressure;
mod barrier;
mod callbacks;
mod closing;
mod control;
mod dialling;
mod engines;
mod fairness;
mod forwarding;
mod groups;
mod half_close;
mod handles;
mod idle;
mod input;
mod limits;
mod listening;
mod load;
mod panics;
mod pauses;
mod shutdown;
mod support;
mod timers;
mod transports;
mod workers;
mod writing;
