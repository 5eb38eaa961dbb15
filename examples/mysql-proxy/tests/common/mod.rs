//! Running the proxy, and clients of its two ports.

use std::net::SocketAddr;
use std::process::Command;

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder, Row};
use twinloop_testkit::{EngineKind, PATIENCE, Program, eventually};

pub const USER: &str = "app";
pub const PASSWORD: &str = "s3cret pässword";

pub struct Proxy {
    pub program: Program,
    pub address: SocketAddr,
    pub admin: SocketAddr,
}

pub fn command(upstream: SocketAddr) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mysql-proxy"));
    command.args(["--upstream", &upstream.to_string(), "--user", USER]).env("MYSQL_PWD", PASSWORD);
    command
}

/// The options of a client that sends nothing of its own accord.
pub fn options(address: SocketAddr) -> OptsBuilder {
    let options = OptsBuilder::new().ip_or_hostname(Some(address.ip().to_string()));
    let options = options.tcp_port(address.port()).user(Some(USER)).pass(Some(PASSWORD));
    options.prefer_socket(false).max_allowed_packet(Some(1 << 30)).read_timeout(Some(PATIENCE))
}

pub fn packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes()[..3], &[sequence], payload].concat()
}

#[track_caller]
pub fn expect_error<T>(result: mysql::Result<T>, code: u16, text: &str) {
    match result.err() {
        Some(mysql::Error::MySqlError(it)) if it.code == code && it.message.contains(text) => {}
        other => panic!("expected error {code} with {text:?}, got {other:?}"),
    }
}

impl Proxy {
    pub fn start(engine: EngineKind, upstream: SocketAddr, flags: &[&str]) -> Self {
        let mut program = Program::serve(command(upstream).args(flags), engine);
        let (address, admin) = (program.address.as_tcp(), program.next_address().as_tcp());
        Self { program, address: address.unwrap(), admin: admin.unwrap() }
    }

    pub fn connect(&self) -> mysql::Result<Conn> {
        Conn::new(options(self.address))
    }

    pub fn admin(&self) -> Conn {
        Conn::new(options(self.admin)).unwrap()
    }

    /// Waits until a column of `SHOW POOL` adds up to `total`.
    #[track_caller]
    pub fn await_pool(&self, column: &str, total: u64) {
        let mut admin = self.admin();
        eventually(&format!("the pool has {total} {column}"), || {
            let rows: Vec<Row> = admin.query("SHOW POOL").unwrap();
            rows.iter().map(|row| row.get::<u64, _>(column).unwrap()).sum::<u64>() == total
        });
    }
}
