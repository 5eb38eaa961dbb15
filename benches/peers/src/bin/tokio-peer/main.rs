//! The benchmark's servers on tokio.

mod channel;
mod chat;
mod echo;
mod frames;
mod http;
mod lines;
mod moving;
mod ordered;
mod pool;
mod remote;
mod timers;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;

const RELAY_BUFFER_BYTES: usize = 256 * 1024;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cli: twinloop_peers::Cli<Service>,
    /// With more than one, the multi-threaded runtime is used.
    #[arg(long, global = true, default_value_t = 1)]
    threads: usize,
    /// The most threads for blocking work. The default is tokio's.
    #[arg(long, global = true, default_value_t = 512)]
    blocking_threads: usize,
}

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
    /// Answer each line with no codec, in one write for each read.
    LinesByHand,
    /// Answer each frame with `LengthDelimitedCodec` and `forward`.
    Frames,
    /// Answer each line from a business thread.
    Remote,
    /// Answer each line through `spawn_blocking`.
    Offload,
    /// Answer each line from a second runtime, through a `oneshot`.
    Replies,
    /// Move the connection to another runtime before answering each line.
    Move,
    /// Make round trips to another thread before answering each line.
    Channel {
        #[command(flatten)]
        trips: twinloop_peers::trips::Trips,
        /// Answer each message through a `oneshot`.
        #[arg(long)]
        oneshot: bool,
    },
    /// Set and cancel timers before answering each line.
    Timers {
        #[arg(long)]
        count: u64,
        /// Use a `DelayQueue` instead of a `Sleep` for each.
        #[arg(long)]
        queue: bool,
        /// Read the clock once a line, and not once a timer as `sleep` and `insert` do.
        #[arg(long)]
        at: bool,
    },
    /// Answer HTTP requests with hyper, in either version, as twinloop's example does.
    Http,
    /// Answer HTTP/1 requests only.
    Http1,
    /// Answer HTTP requests with the file `page` of a folder, from memory.
    Page {
        #[arg(long)]
        root: PathBuf,
    },
    /// Borrow from a pool and return before answering each line.
    Pool {
        #[arg(long)]
        askers: usize,
    },
    /// Echo over TLS.
    Tls {
        #[arg(long)]
        cert: PathBuf,
        #[arg(long)]
        key: PathBuf,
    },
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
    let Args { cli, threads, blocking_threads } = Args::parse();
    let listener = twinloop_peers::listen(cli.listen, "tokio")?;
    let mut builder =
        if threads > 1 { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    // The timer driver costs a little on every turn, so only the service that needs it has it.
    if matches!(cli.service, Service::Timers { .. }) {
        builder.enable_time();
    }
    builder.max_blocking_threads(blocking_threads);
    let runtime = builder.worker_threads(threads).enable_io().build()?;
    // Accepting in a task spares `block_on` an extra poll of the driver on each wake-up.
    runtime.block_on(runtime.spawn(run(cli.service, listener)))?
}

async fn run(service: Service, listener: std::net::TcpListener) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    match service {
        Service::Echo { buffer } => serve(listener, |stream| echo::buffered(stream, buffer)).await,
        Service::EchoLean => serve(listener, echo::lean).await,
        Service::LinesSend => serve(listener, lines::send).await,
        Service::LinesForward => serve(listener, lines::forward_strings).await,
        Service::LinesBytes => serve(listener, lines::forward_bytes).await,
        Service::LinesByHand => serve(listener, lines::by_hand).await,
        Service::Frames => serve(listener, frames::forward).await,
        Service::Offload => serve(listener, ordered::offload).await,
        Service::Replies => {
            let shard = ordered::start_shard();
            serve(listener, |stream| ordered::ask_shard(stream, shard.clone())).await
        }
        Service::Move => {
            let runtimes = moving::runtimes()?;
            serve(listener, |stream| moving::serve(stream, runtimes)).await
        }
        Service::Remote => {
            let jobs = remote::start_business();
            serve(listener, |stream| remote::serve(stream, jobs.clone())).await
        }
        Service::Timers { count, queue: false, at } => {
            serve(listener, |stream| timers::sleeps(stream, count, at)).await
        }
        Service::Timers { count, queue: true, at } => {
            serve(listener, |stream| timers::queue(stream, count, at)).await
        }
        Service::Channel { trips, oneshot: false } => {
            serve(listener, |stream| channel::batched(stream, trips.clone())).await
        }
        Service::Channel { trips, oneshot: true } => {
            serve(listener, |stream| channel::with_oneshots(stream, trips.clone())).await
        }
        Service::Http => serve(listener, http::auto).await,
        Service::Http1 => serve(listener, http::http1).await,
        Service::Page { root } => {
            let page = &*std::fs::read(root.join("page"))?.leak();
            serve(listener, |stream| http::page(stream, page)).await
        }
        Service::Pool { askers } => serve(listener, |stream| pool::borrow(stream, askers)).await,
        Service::Tls { cert, key } => {
            let acceptor = tls::acceptor(&cert, &key)?;
            serve(listener, |stream| tls::echo(acceptor.clone(), stream)).await
        }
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
