//! The server of the `async-*` workloads. tokio's peer is built from the same `services`.

mod services;

use clap::Parser;
use twinloop::task::{
    self, TcpListener, TcpStream, UnixStream, fs, sleep, spawn, spawn_blocking, timeout,
};

/// Runs ordinary async code for each client.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ListenArgs,
    #[command(flatten)]
    service: services::Options,
}

fn main() -> twinloop::Result<()> {
    let Args { server, service } = Args::parse();
    task::serve(server.builder(), move |stream| {
        let served = service.clone().run(stream);
        async { Ok(served.await?) }
    })
}
