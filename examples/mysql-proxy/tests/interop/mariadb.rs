//! A MariaDB server of the test's own, and its command-line tools.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command};
use std::{env, iter};

use mysql::Conn;
use mysql::prelude::{FromRow, Queryable};
use tempfile::TempDir;
use twinloop_testkit::eventually;

use crate::common::{PASSWORD, USER, options};

pub fn program(name: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(iter::once("/usr/sbin".into()));
    let Some(found) = folders.map(|folder| folder.join(name)).find(|path| path.is_file()) else {
        panic!("{name} is missing: apt-get install mariadb-server mariadb-client sysbench");
    };
    Command::new(found)
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The `mariadb` client, printing bare rows.
pub fn client(address: SocketAddr, sql: &str) -> Command {
    let mut command = program("mariadb");
    command.args(["--no-defaults", "--protocol=tcp", "--host=127.0.0.1", "--skip-column-names"]);
    command.args(["--port", &address.port().to_string(), "--user", USER, "--execute", sql]);
    command.env("MYSQL_PWD", PASSWORD);
    command
}

#[track_caller]
pub fn value<T: FromRow>(conn: &mut Conn, sql: &str) -> T {
    conn.query_first(sql).unwrap().unwrap()
}

pub struct Server {
    pub address: SocketAddr,
    process: Child,
    pub folder: TempDir,
}

impl Server {
    /// A fresh server with the database `shop`, and the table `shop.t (n INT)`.
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        output(program("mariadb-install-db").args(settings(folder.path())).arg("--skip-test-db"));
        let sql = format!(
            "CREATE USER IF NOT EXISTS {USER}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n\
             GRANT ALL ON *.* TO {USER}@'127.0.0.1' WITH GRANT OPTION;\n\
             CREATE DATABASE IF NOT EXISTS shop;\n\
             CREATE TABLE IF NOT EXISTS shop.t (n INT);\n"
        );
        fs::write(folder.path().join("init.sql"), sql).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut server = Self { address, process: launch(folder.path(), address), folder };
        server.await_ready();
        server
    }

    /// A client that bypasses the proxy.
    pub fn direct(&self) -> Conn {
        Conn::new(options(self.address)).unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    pub fn restart(&mut self) {
        self.process = launch(self.folder.path(), self.address);
        self.await_ready();
    }

    /// Goes by the log, so as never to talk to another program that has taken the port.
    fn await_ready(&mut self) {
        eventually("mariadbd is ready", || {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(self.process.try_wait().unwrap().is_none(), "mariadbd failed:\n{log}");
            log.contains("ready for connections")
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn settings(folder: &Path) -> Vec<String> {
    let owner = output(Command::new("id").arg("-un"));
    vec![
        "--no-defaults".into(),
        format!("--datadir={}", folder.join("data").display()),
        format!("--tmpdir={}", folder.display()),
        format!("--user={}", owner.trim()),
        "--skip-name-resolve".into(),
        "--innodb-log-file-size=8M".into(),
        "--innodb-flush-log-at-trx-commit=0".into(),
        "--debug-no-sync".into(),
    ]
}

fn launch(folder: &Path, address: SocketAddr) -> Child {
    let mut command = program("mariadbd");
    command.args(settings(folder)).args(["--bind-address=127.0.0.1", "--max-allowed-packet=128M"]);
    command.arg(format!("--port={}", address.port()));
    command.arg(format!("--socket={}", folder.join("socket").display()));
    command.arg(format!("--init-file={}", folder.join("init.sql").display()));
    command.stderr(File::create(folder.join("log")).unwrap()).spawn().unwrap()
}
