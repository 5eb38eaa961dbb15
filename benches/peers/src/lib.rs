//! What the peers share: a command line, a listening socket and a line protocol.

pub mod pages;
pub mod records;
pub mod trips;

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use socket2::{Domain, Socket, Type};

/// A server to measure twinloop against.
#[derive(Parser)]
pub struct Cli<S: Subcommand> {
    /// The address to listen on.
    #[arg(long, global = true, default_value = "127.0.0.1:0")]
    pub listen: SocketAddr,
    /// What to serve.
    #[command(subcommand)]
    pub service: S,
}

/// Reads the command line and listens.
pub fn start<S: Subcommand>(engine: &str) -> Result<(S, TcpListener)> {
    let Cli { listen: addr, service } = Cli::parse();
    Ok((service, listen(addr, engine)?))
}

/// Listens and announces it.
pub fn listen(addr: SocketAddr, engine: &str) -> Result<TcpListener> {
    let listener = bind(addr).with_context(|| format!("cannot listen on {addr}"))?;
    announce(listener.local_addr()?, engine);
    Ok(listener)
}

/// Prints the line that the harness waits for.
pub fn announce(addr: SocketAddr, engine: &str) {
    println!("listening on {addr} (engine: {engine})");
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

/// Serves one client at a time on a blocking socket. Each line is sent back after a call of `batch`.
pub fn echo_after(addr: SocketAddr, engine: &str, mut batch: impl FnMut()) -> Result<()> {
    let listener = TcpListener::bind(addr)?;
    announce(listener.local_addr()?, engine);
    for stream in listener.incoming() {
        let (mut client, mut line) = (BufReader::new(stream?), Vec::new());
        while let Ok(1..) = client.read_until(b'\n', &mut line) {
            batch();
            client.get_mut().write_all(&line)?;
            line.clear();
        }
    }
    Ok(())
}

/// Appends each whole line of `input` to `output`, one at a time as a protocol's replies would be.
/// Returns the bytes used.
#[inline]
pub fn answer_lines(input: &[u8], output: &mut Vec<u8>) -> usize {
    let mut used = 0;
    while let Some(end) = memchr::memchr(b'\n', &input[used..]) {
        output.extend_from_slice(&input[used..=used + end]);
        used += end + 1;
    }
    used
}

/// The room that a hand-written line server leaves for each read.
pub const LINE_READ_BYTES: usize = 8192;
