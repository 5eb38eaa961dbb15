//! The server of the `async-*` workloads. tokio's peer is built from the same `services`.

mod services;

use clap::Parser;
use twinloop::task::{self, TcpListener, TcpStream, sleep, spawn, spawn_blocking, timeout};

/// Runs ordinary async code for each client.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ListenArgs,
    service: services::Service,
}

fn main() -> twinloop::Result<()> {
    let Args { server, service } = Args::parse();
    task::serve(server.builder(), move |stream| async move { Ok(service.run(stream).await?) })
}
