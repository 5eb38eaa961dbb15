//! Async code that is the same on twinloop and on tokio. The parent module says whose names it uses.

mod dials;
mod files;
mod http;
mod queries;
mod tasks;
mod unix;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::{TcpListener, http_client, spawn, timeout};

/// The size of each read and write, and how many make a burst. The workloads' table agrees.
const BLOCK_BYTES: usize = 60_000;
const BLOCKS: usize = 256;

const TIMEOUTS: usize = 10_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Service {
    /// Reads bursts, and answers each with its last byte.
    Download,
    /// Reads one block, and then answers each byte with a burst of that block.
    Upload,
    /// Moves a burst between two of its own streams before it echoes each read.
    BothEnds,
    /// Connects to itself, accepts and drops, 100 times before it echoes each read.
    Connect,
    /// As `connect`, but by name and all at once.
    Dial,
    /// Asks another task and awaits the answer under a timeout, 10,000 times before it echoes.
    Timeout,
    /// Spawns and joins 10,000 tasks before it echoes.
    Spawn,
    /// Runs 1,000 jobs on other threads before it echoes.
    Blocking,
    /// Starts and drops 10,000 sleeps before it echoes.
    SleepDrop,
    /// Lets 10,000 sleeps end before it echoes.
    SleepFire,
    /// Takes 10,000 ticks of intervals before it echoes.
    Interval,
    /// Makes 100 UDP queries to itself before it echoes.
    Query,
    /// Reads a file of 4 KiB 1,000 times before it echoes.
    Fs,
    /// Reads a file of 4 MiB 8 times before it echoes.
    FsLarge,
    /// Makes 1,000 HTTP requests to itself before it echoes.
    HttpClient,
    /// Makes 1,000 round trips over Unix sockets of its own before it echoes.
    Unix,
}

#[derive(Clone, clap::Args)]
pub struct Options {
    service: Service,
    /// The folder in which `fs` and `fs-large` make their file.
    #[arg(long, required_if_eq_any([("service", "fs"), ("service", "fs-large")]))]
    dir: Option<PathBuf>,
}

impl Options {
    pub async fn run(self, mut client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut block = vec![0; BLOCK_BYTES];
        match self.service {
            Service::Download => loop {
                let last = read_burst(&mut client, &mut block).await?;
                client.write_u8(last).await?;
            },
            Service::Upload => {
                client.read_exact(&mut block).await?;
                write_bursts(&mut client, &block).await
            }
            Service::BothEnds => {
                let (mut near, mut far) =
                    dials::pair(&TcpListener::bind("127.0.0.1:0").await?).await?;
                near.set_nodelay(true).and(far.set_nodelay(true))?;
                spawn(async move { write_bursts(&mut far, &vec![1; BLOCK_BYTES]).await });
                echo_after(client, async move || {
                    near.write_u8(0).await?;
                    read_burst(&mut near, &mut block).await.map(drop)
                })
                .await
            }
            Service::Connect => {
                let listener = TcpListener::bind("127.0.0.1:0").await?;
                echo_after(client, async move || dials::one_by_one(&listener).await).await
            }
            Service::Dial => {
                let listener = TcpListener::bind("127.0.0.1:0").await?;
                echo_after(client, async move || dials::by_name(&listener).await).await
            }
            Service::Timeout => {
                let (ask, mut questions) = mpsc::unbounded_channel();
                let (answer, mut answers) = mpsc::unbounded_channel();
                spawn(async move {
                    while questions.recv().await.is_some() && answer.send(()).is_ok() {}
                });
                echo_after(client, async move || {
                    for _ in 0..TIMEOUTS {
                        ask.send(()).map_err(io::Error::other)?;
                        timeout(Duration::from_secs(10), answers.recv()).await?;
                    }
                    Ok(())
                })
                .await
            }
            Service::Spawn => echo_after(client, tasks::spawn_and_join).await,
            Service::Blocking => echo_after(client, tasks::block).await,
            Service::SleepDrop => echo_after(client, tasks::drop_sleeps).await,
            Service::SleepFire => echo_after(client, tasks::finish_sleeps).await,
            Service::Interval => echo_after(client, tasks::tick).await,
            Service::Query => {
                let server = queries::listen().await?;
                echo_after(client, async move || queries::ask(server).await).await
            }
            Service::Unix => {
                let mut streams = unix::open()?;
                echo_after(client, async move || unix::exchange(&mut streams).await).await
            }
            Service::HttpClient => {
                let (pool, uri) = (http_client(), http::listen().await?);
                echo_after(client, async move || http::request(&pool, &uri).await).await
            }
            Service::Fs => self.serve_file(client, files::SMALL).await,
            Service::FsLarge => self.serve_file(client, files::LARGE).await,
        }
    }

    async fn serve_file(
        self,
        client: impl AsyncRead + AsyncWrite + Unpin,
        batch: files::Batch,
    ) -> io::Result<()> {
        let file = files::Stored::create(&self.dir.expect("a required flag"), batch).await?;
        echo_after(client, async move || file.read_batch().await).await
    }
}

/// Does a batch of work for each read, and then sends back what was read.
async fn echo_after(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut batch: impl AsyncFnMut() -> io::Result<()>,
) -> io::Result<()> {
    let mut line = [0; 64];
    while let len @ 1.. = client.read(&mut line).await? {
        batch().await?;
        client.write_all(&line[..len]).await?;
    }
    Ok(())
}

/// Returns the burst's last byte.
async fn read_burst(from: &mut (impl AsyncRead + Unpin), block: &mut [u8]) -> io::Result<u8> {
    let mut left = BLOCKS * BLOCK_BYTES;
    loop {
        match from.read(block).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            len if len == left => return Ok(block[len - 1]),
            len => left -= len,
        }
    }
}

async fn write_bursts(
    to: &mut (impl AsyncRead + AsyncWrite + Unpin),
    block: &[u8],
) -> io::Result<()> {
    loop {
        to.read_u8().await?;
        for _ in 0..BLOCKS {
            to.write_all(block).await?;
        }
    }
}
