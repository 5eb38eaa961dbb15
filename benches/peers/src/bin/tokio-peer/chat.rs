//! A chat server on a `broadcast` channel, with three degrees of batching.

use std::sync::Arc;

use anyhow::Result;
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::broadcast::{self, Receiver, Sender, error::TryRecvError};
use tokio_util::codec::FramedRead;

use crate::lines::RawLines;

/// A client that falls this many messages behind is dropped.
const BACKLOG_MESSAGES: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Batch {
    /// One message and one write for each line.
    None,
    /// One message for each line; one write for all that are waiting.
    Writes,
    /// One message and one write for all the lines of a read.
    Reads,
}

#[derive(Clone)]
struct Message {
    author: u64,
    text: Arc<[u8]>,
}

pub struct Room {
    channel: Sender<Message>,
    batch: Batch,
    joined: u64,
}

impl Room {
    pub fn new(batch: Batch) -> Self {
        Self { channel: broadcast::channel(BACKLOG_MESSAGES).0, batch, joined: 0 }
    }

    /// Subscribes at once, so that the client misses nothing said before its task first runs.
    pub fn join(&mut self, stream: TcpStream) -> impl Future<Output = ()> + use<> {
        self.joined += 1;
        let (author, channel) = (self.joined, self.channel.clone());
        let (input, output) = stream.into_split();
        let writer = tokio::spawn(deliver(channel.subscribe(), output, author, self.batch));
        let codec = if self.batch == Batch::Reads { RawLines::all() } else { RawLines::each() };
        async move {
            let mut frames = FramedRead::new(input, codec);
            while let Some(Ok(frame)) = frames.next().await {
                if channel.send(Message { author, text: frame[..].into() }).is_err() {
                    break;
                }
            }
            writer.abort();
        }
    }
}

async fn deliver(
    mut inbox: Receiver<Message>,
    mut output: OwnedWriteHalf,
    me: u64,
    batch: Batch,
) -> Result<()> {
    let mut pending = Vec::new();
    loop {
        let first = inbox.recv().await?;
        if first.author == me {
            continue;
        }
        if batch != Batch::Writes {
            output.write_all(&first.text).await?;
            continue;
        }
        pending.clear();
        pending.extend_from_slice(&first.text);
        loop {
            match inbox.try_recv() {
                Ok(next) if next.author == me => {}
                Ok(next) => pending.extend_from_slice(&next.text),
                Err(TryRecvError::Empty) => break,
                Err(error) => return Err(error.into()),
            }
        }
        output.write_all(&pending).await?;
    }
}
