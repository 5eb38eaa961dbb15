//! The server of the `async-*` workloads. tokio's peer is built from the same `services`.

mod services;

use clap::Parser;
use hyper_util::client::legacy::Client;
use twinloop::hyper::{Connector, Executor};
use twinloop::task::{
    self, TcpListener, TcpStream, UdpSocket, UnixStream, fs, interval, sleep, spawn,
    spawn_blocking, timeout,
};

/// Runs ordinary async code for each client.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ListenArgs,
    #[command(flatten)]
    service: services::Options,
}

type HttpClient = Client<Connector, String>;

fn http_client() -> HttpClient {
    Client::builder(Executor).build(Connector::new())
}

fn main() -> twinloop::Result<()> {
    let Args { server, service } = Args::parse();
    task::serve(server.builder(), move |stream| {
        let served = service.clone().run(stream);
        async { Ok(served.await?) }
    })
}
