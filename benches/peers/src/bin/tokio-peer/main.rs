//! The benchmark's servers on tokio's current-thread runtime.

mod chat;
mod echo;
mod lines;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};

const RELAY_BUFFER_BYTES: usize = 256 * 1024;

#[derive(clap::Subcommand)]
enum Service {
    /// Echo through a buffer that each connection owns.
    Echo {
        /// The buffer's size in bytes.
        #[arg(long, default_value_t = 4096)]
        buffer: usize,
    },
    /// Echo, holding no buffer while a connection is idle.
    EchoLean,
    /// Answer each line with `Framed` and `send`, which flushes every line.
    LinesSend,
    /// Answer each line with `forward`, which flushes when input runs dry.
    LinesForward,
    /// As `lines-forward`, with a codec that neither copies to a string nor checks UTF-8.
    LinesBytes,
    /// Send each line to every other client.
    Chat {
        #[arg(long)]
        batch: chat::Batch,
    },
    /// Relay each connection to an upstream server.
    Relay {
        #[arg(long)]
        upstream: SocketAddr,
    },
}

fn main() -> Result<()> {
    let (service, listener) = twinloop_peers::start("tokio")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    // Accepting in a task spares `block_on` an extra poll of the driver on each wake-up.
    runtime.block_on(runtime.spawn(run(service, listener)))?
}

async fn run(service: Service, listener: std::net::TcpListener) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    match service {
        Service::Echo { buffer } => serve(listener, |stream| echo::buffered(stream, buffer)).await,
        Service::EchoLean => serve(listener, echo::lean).await,
        Service::LinesSend => serve(listener, lines::send).await,
        Service::LinesForward => serve(listener, lines::forward_strings).await,
        Service::LinesBytes => serve(listener, lines::forward_bytes).await,
        Service::Chat { batch } => {
            let mut room = chat::Room::new(batch);
            serve(listener, |stream| room.join(stream)).await
        }
        Service::Relay { upstream } => serve(listener, |stream| relay(stream, upstream)).await,
    }
}

/// Gives each connection a task. An error there ends that connection and nothing else.
async fn serve<F>(listener: TcpListener, mut handle: impl FnMut(TcpStream) -> F) -> Result<()>
where
    F: Future<Output: Send> + Send + 'static,
{
    loop {
        let (stream, _) = listener.accept().await.context("cannot accept")?;
        tokio::spawn(handle(stream));
    }
}

async fn relay(mut front: TcpStream, upstream: SocketAddr) -> std::io::Result<(u64, u64)> {
    let mut back = TcpStream::connect(upstream).await?;
    back.set_nodelay(true)?;
    copy_bidirectional_with_sizes(&mut front, &mut back, RELAY_BUFFER_BYTES, RELAY_BUFFER_BYTES)
        .await
}
