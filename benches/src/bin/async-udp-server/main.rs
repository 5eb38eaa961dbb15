//! The server of the `async-udp` workload. tokio's peer is built from the same `echo.rs`.

mod echo;

use std::net::SocketAddr;

use clap::Parser;
use twinloop::task::{self, UdpSocket as AsyncUdpSocket};

/// Sends each datagram back from a task.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    engine: twinloop::cli::EngineArgs,
    /// Where to listen
    #[arg(long, default_value = "127.0.0.1:7000")]
    listen: SocketAddr,
}

fn main() -> twinloop::Result<()> {
    let Args { engine, listen } = Args::parse();
    task::run(engine.builder(), || async move {
        let socket = AsyncUdpSocket::bind(listen).await?;
        println!("listening on {}", socket.local_addr()?);
        Ok(echo::run(socket).await?)
    })
}
