//! Starting `kv`, and talking to it through the `redis` crate.

use std::process::Command;

use redis::{Connection, FromRedisValue};
use twinloop::Address;
use twinloop_testkit::{EngineKind, PATIENCE, Program};

pub fn kv() -> Command {
    Command::new(env!("CARGO_BIN_EXE_kv"))
}

pub fn start(engine: EngineKind, flags: &[&str]) -> Program {
    Program::serve(kv().args(flags), engine)
}

pub fn client(address: &Address) -> Connection {
    let client = redis::Client::open(format!("redis://{address}")).unwrap();
    let connection = client.get_connection_with_timeout(PATIENCE).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection
}

/// Runs a command whose words are separated by spaces.
#[track_caller]
pub fn ask<T: FromRedisValue>(client: &mut Connection, line: &str) -> T {
    redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).query(client).unwrap()
}
