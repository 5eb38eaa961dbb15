//! hyper: `cargo run --example hyper_hello`, then `curl 127.0.0.1:7000`.

use std::convert::Infallible;
use std::time::Duration;

use clap::Parser;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::server::conn::auto;
use twinloop::hyper::{Executor, Io};
use twinloop::{Limits, task};

/// Greets every request, over HTTP/1 or cleartext HTTP/2.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ServerArgs,
}

async fn hello(_: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    Ok(Response::new("Hello, World!".into()))
}

fn main() -> twinloop::Result<()> {
    let limits = Limits::new().idle_timeout(Duration::from_secs(60));
    task::serve(Args::parse().server.builder().limits(limits), |stream| async {
        let http = auto::Builder::new(Executor);
        let connection = http.serve_connection(Io::new(stream), service_fn(hello));
        task::graceful(connection, |connection| connection.graceful_shutdown()).await
    })
}
