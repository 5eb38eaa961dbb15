//! The server of the `async-*` workloads on tokio, from the same source as twinloop's.

#[path = "../../../src/bin/async-server/services/mod.rs"]
mod services;

use std::net::SocketAddr;

use clap::Parser;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::fs;
use tokio::net::{TcpListener, TcpStream, UdpSocket, UnixStream};
use tokio::task::{spawn, spawn_blocking};
use tokio::time::{interval, sleep, timeout};

#[derive(Parser)]
struct Args {
    /// The address to listen on.
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// The most threads for blocking work. The default is tokio's.
    #[arg(long, default_value_t = 512)]
    blocking_threads: usize,
    #[command(flatten)]
    service: services::Options,
}

type HttpClient = Client<HttpConnector, String>;

fn http_client() -> HttpClient {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
}

fn main() -> anyhow::Result<()> {
    let Args { listen, blocking_threads, service } = Args::parse();
    let listener = twinloop_peers::listen(listen, "tokio")?;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.max_blocking_threads(blocking_threads).enable_all().build()?;
    let accept = async move {
        let listener = TcpListener::from_std(listener)?;
        loop {
            spawn(service.clone().run(listener.accept().await?.0));
        }
    };
    runtime.block_on(runtime.spawn(accept))?
}
