//! Lines go to a business thread, which answers each through a channel to a batching writer task.

use std::sync::mpsc;
use std::{io, thread};

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::codec::FramedRead;

use crate::lines::RawLines;

const LINES_PER_WRITE: usize = 1024;

/// The whole lines of one read, and where their answers go. Unbounded is tokio's fastest channel.
type Job = (Bytes, UnboundedSender<Bytes>);

pub fn start_business() -> mpsc::Sender<Job> {
    let (jobs, inbox) = mpsc::channel::<Job>();
    thread::spawn(move || {
        for (mut lines, replies) in inbox {
            while let Some(end) = memchr::memchr(b'\n', &lines) {
                // This fails only if the connection has closed.
                let _ = replies.send(lines.split_to(end + 1));
            }
        }
    });
    jobs
}

pub async fn serve(stream: TcpStream, jobs: mpsc::Sender<Job>) -> anyhow::Result<()> {
    let (input, output) = stream.into_split();
    let (replies, outbox) = unbounded_channel();
    tokio::spawn(write_batches(outbox, output));
    let mut reads = FramedRead::new(input, RawLines::all());
    while let Some(lines) = reads.next().await {
        jobs.send((lines?.freeze(), replies.clone()))?;
    }
    Ok(())
}

async fn write_batches(
    mut outbox: UnboundedReceiver<Bytes>,
    mut output: OwnedWriteHalf,
) -> io::Result<()> {
    let (mut lines, mut batch) = (Vec::new(), Vec::new());
    while outbox.recv_many(&mut lines, LINES_PER_WRITE).await > 0 {
        lines.drain(..).for_each(|line| batch.extend_from_slice(&line));
        output.write_all(&batch).await?;
        batch.clear();
    }
    Ok(())
}
