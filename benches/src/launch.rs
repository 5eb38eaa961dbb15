//! Starting each kind of server on a free loopback port.

use std::fs;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::load::{Load, Loopback, Target, TlsClient, Traffic, Upstream, sysbench, write_page};
use crate::process::Process;

/// How a server is told where to listen.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Dialect {
    /// It takes `--listen` and prints `listening on ADDR`.
    Announcing,
    Haproxy {
        splice: bool,
    },
    Nginx,
    Redis,
}

#[derive(Deserialize, Serialize)]
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub dialect: Dialect,
}

impl Launch {
    /// Returns when the server takes connections. Its files go in `directory`.
    pub fn start(
        &self,
        load: &Load,
        database: Option<Loopback>,
        directory: &Path,
    ) -> Result<(Process, Target)> {
        let mut command = Command::new(&self.program);
        let fill_in = |arg: &String| arg.replace("{dir}", &directory.to_string_lossy());
        command.args(self.args.iter().map(fill_in)).stdin(Stdio::null());
        let certify = || TlsClient::certify(&mut command, directory);
        let tls = load.traffic.is_tls().then(certify).transpose()?;
        let relayed = load.traffic.is_relayed();
        let upstream = relayed.then(|| Upstream::bind(Loopback::ANY_PORT)).transpose()?;
        let behind = upstream.as_ref().map(Upstream::addr).transpose()?.or(database);
        command.envs(database.map(|_| ("MYSQL_PWD", sysbench::ACCOUNT)));
        let has_page = load.traffic == Traffic::Page;
        if has_page {
            write_page(load, directory)?;
        }
        let (process, server) = match self.dialect {
            Dialect::Announcing if has_page => {
                command.arg("--root").arg(directory);
                announcing(command, None)
            }
            Dialect::Nginx => nginx(command, directory),
            Dialect::Announcing => announcing(command, behind),
            Dialect::Haproxy { splice } => {
                let upstream = behind.context("HAProxy only relays")?;
                haproxy(command, load.traffic, upstream, splice, directory)
            }
            Dialect::Redis => redis(command, directory),
        }?;
        Ok((process, Target { server, upstream, tls }))
    }
}

fn announcing(mut command: Command, upstream: Option<Loopback>) -> Result<(Process, Loopback)> {
    command.args(upstream.map(|addr| format!("--upstream={addr}")));
    command.args(["--listen", &Loopback::ANY_PORT.to_string()]);
    let (process, rest) = Process::spawn_until(&mut command, "listening on ")?;
    Ok((process, rest.split(' ').next().unwrap_or_default().parse()?))
}

/// HAProxy inherits its listener as standard input, so it can be dialled at once.
fn haproxy(
    mut command: Command,
    traffic: Traffic,
    upstream: Loopback,
    splice: bool,
    directory: &Path,
) -> Result<(Process, Loopback)> {
    let (listener, addr) = free_port()?;
    let splice = if splice { "option splice-request\n option splice-response" } else { "" };
    let (accept, send) =
        if traffic == Traffic::Proxied { ("accept-proxy", "send-proxy") } else { ("", "") };
    let path = directory.join("haproxy.cfg");
    let config = format!(
        "global
           nbthread 1
           maxconn 1000
           tune.bufsize 262144
           tune.pipesize 1048576
         listen relay
           mode tcp
           bind fd@0 {accept}
           timeout connect 10s
           timeout client 1h
           timeout server 1h
           {splice}
           server upstream {upstream} {send}\n"
    );
    fs::write(&path, config).with_context(|| format!("cannot write {}", path.display()))?;
    command.args(["-db", "-f"]).arg(path).stdin(OwnedFd::from(listener)).stdout(Stdio::null());
    Ok((Process::spawn(&mut command)?, addr))
}

/// nginx runs as one process. It logs its start only once it has the port.
fn nginx(mut command: Command, directory: &Path) -> Result<(Process, Loopback)> {
    let (addr, path) = (free_port()?.1, directory.join("nginx.conf"));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path temporary;")).concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr notice;
         events {{}}
         http {{
           sendfile on; tcp_nopush on; access_log off; keepalive_requests 1000000000; {temporary}
           server {{ listen {addr}; root .; }}
         }}\n"
    );
    fs::write(&path, config).with_context(|| format!("cannot write {}", path.display()))?;
    command.args(["-e", "/dev/null", "-p"]).arg(directory).arg("-c").arg(path);
    Ok((Process::spawn_until_logged(&mut command, "event method")?, addr))
}

/// If another program takes the port first, the server never gets ready and no load is sent.
fn redis(mut command: Command, directory: &Path) -> Result<(Process, Loopback)> {
    let (_, addr) = free_port()?;
    let (ip, port) = (addr.addr().ip().to_string(), addr.addr().port().to_string());
    command.args(["--bind", &ip, "--port", &port, "--save", "", "--latency-tracking", "no"]);
    command.arg("--dir").arg(directory);
    Ok((Process::spawn_until(&mut command, "Ready to accept connections")?.0, addr))
}

pub fn free_port() -> Result<(TcpListener, Loopback)> {
    let listener = TcpListener::bind(Loopback::ANY_PORT.addr())?;
    let addr = listener.local_addr()?.to_string().parse()?;
    Ok((listener, addr))
}
