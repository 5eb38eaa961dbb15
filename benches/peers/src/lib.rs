//! What every peer shares: its command line and its listening socket.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use socket2::{Domain, Socket, Type};

/// A server to measure twinloop against.
#[derive(Parser)]
pub struct Cli<S: Subcommand> {
    /// The address to listen on.
    #[arg(long, global = true, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    #[command(subcommand)]
    service: S,
}

/// Reads the command line, listens, and prints the line that the harness waits for.
pub fn start<S: Subcommand>(engine: &str) -> Result<(S, TcpListener)> {
    let Cli { listen, service } = Cli::parse();
    let listener = bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on {} (engine: {engine})", listener.local_addr()?);
    Ok((service, listener))
}

fn bind(addr: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this, which saves a system call on each.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&addr.into())?;
    // The kernel lowers the backlog to the system's maximum.
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}
