//! A real Redis, to compare with.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use twinloop::Address;
use twinloop_testkit::eventually;

/// Dropping it kills it.
pub struct RedisServer {
    pub address: Address,
    child: Child,
    _folder: TempDir,
}

impl RedisServer {
    pub fn start() -> Self {
        // Redis cannot pick a port itself, and one that was free may be taken before it binds.
        (0..5).find_map(|_| Self::try_start()).expect("redis-server did not start")
    }

    fn try_start() -> Option<Self> {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let folder = TempDir::new().unwrap();
        let log = folder.path().join("log");
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
        command.args(["--save", "", "--databases", "1", "--logfile", "log"]);
        let child = crate::spawn(command.current_dir(&folder).stdin(Stdio::null()));
        let mut server = Self { address: Address::Tcp(address), child, _folder: folder };

        let is_ready = || std::fs::read_to_string(&log).is_ok_and(|log| log.contains("Ready to"));
        eventually("redis-server starts or ends", || {
            is_ready() || server.child.try_wait().unwrap().is_some()
        });
        is_ready().then_some(server)
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
