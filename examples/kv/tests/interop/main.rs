//! `kv` against Redis's own server and tools:
//! `cargo test -p twinloop-kv --features interop --test interop`.
#![cfg(feature = "interop")]

mod differential;
mod redis_server;
mod script;
#[path = "../support/mod.rs"]
mod support;
mod tools;

use std::process::{Child, Command};

#[track_caller]
fn spawn(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| {
        let program = command.get_program();
        panic!("cannot run {program:?}: {error}; `apt-get install redis-server redis-tools`")
    })
}
