//! The throwaway MariaDB that every contender of a contest is put in front of.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::helper::{self, Helper, reply};
use crate::launch::free_port;
use crate::load::Loopback;
use crate::load::sysbench::{self, ACCOUNT};
use crate::process::Process;

pub const SERVER: &str = "mariadbd";
pub const INSTALLER: &str = "mariadb-install-db";

/// The harness's end. The server inherits the generator's core, so it takes no time from a proxy.
pub struct Database {
    pub addr: Loopback,
    _helper: Helper,
}

impl Database {
    pub fn start() -> Result<Self> {
        let mut helper = Helper::start("database")?;
        Ok(Self { addr: helper.ask(&()).context("cannot start MariaDB")?, _helper: helper })
    }
}

/// The helper's end: keeps the server until its input closes.
pub fn serve() -> Result<()> {
    helper::first_request::<()>()?;
    let files = TempDir::new().context("cannot make a temporary directory")?;
    let (_server, addr) = match start(files.path()) {
        Ok(started) => started,
        Err(error) => return reply::<()>(Err(error)),
    };
    reply(Ok(addr))?;
    helper::next_request::<()>().map(drop)
}

fn start(directory: &Path) -> Result<(Process, Loopback)> {
    let path = |flag: &str, name: &str| format!("--{flag}={}", directory.join(name).display());
    let command = |program| {
        let mut command = Command::new(program);
        command.args(["--no-defaults", &path("datadir", "data"), &path("tmpdir", "")]);
        command.args(["--skip-name-resolve", "--innodb-log-file-size=8M", "--debug-no-sync"]);
        command.args(geteuid().is_root().then_some("--user=root")).stdin(Stdio::null());
        command
    };
    let installed = command(INSTALLER).arg("--skip-test-db").output()?;
    ensure!(installed.status.success(), "{INSTALLER} failed: {}", installed.stderr.escape_ascii());
    let sql = format!(
        "CREATE DATABASE {ACCOUNT};
         GRANT ALL ON {ACCOUNT}.* TO {ACCOUNT}@'127.0.0.1' IDENTIFIED BY '{ACCOUNT}';\n"
    );
    fs::write(directory.join("init.sql"), sql)?;

    // If another program takes the port first, the server never gets ready and no load is sent.
    let (addr, mut server) = (free_port()?.1, command(SERVER));
    server.args([path("socket", "socket"), path("init-file", "init.sql")]);
    server.args(["--bind-address=127.0.0.1", &format!("--port={}", addr.addr().port())]);
    let server =
        Process::spawn_until_logged(server.stdout(Stdio::null()), "ready for connections")?;
    sysbench::prepare(addr).map(|()| (server, addr))
}
