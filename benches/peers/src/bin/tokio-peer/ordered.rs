//! Each line is answered on another thread, and the answers leave in order.

use anyhow::Result;
use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::Decoder;
use twinloop_peers::LINE_READ_BYTES;

use crate::channel::{CAPACITY, on_other_thread};
use crate::lines::RawLines;

/// Unbounded is tokio's fastest channel.
type Requests = mpsc::UnboundedSender<(BytesMut, oneshot::Sender<BytesMut>)>;

pub async fn offload(stream: TcpStream) -> Result<()> {
    serve(stream, |line| tokio::task::spawn_blocking(move || line)).await
}

pub fn start_shard() -> Requests {
    let (requests, mut inbox): (Requests, _) = mpsc::unbounded_channel();
    on_other_thread(async move {
        let mut batch = Vec::new();
        while inbox.recv_many(&mut batch, CAPACITY).await > 0 {
            for (line, answer) in batch.drain(..) {
                // This fails only if the connection has closed.
                let _ = answer.send(line);
            }
        }
        Ok(())
    });
    requests
}

pub async fn ask_shard(stream: TcpStream, shard: Requests) -> Result<()> {
    let ask = |line| {
        let (answer, answered) = oneshot::channel();
        // If this fails, so does the wait for the answer.
        let _ = shard.send((line, answer));
        answered
    };
    serve(stream, ask).await
}

/// Asks for all the lines of a read at once, and sends their answers in one write.
async fn serve<F, E>(mut stream: TcpStream, ask: impl Fn(BytesMut) -> F) -> Result<()>
where
    F: Future<Output = Result<BytesMut, E>>,
    anyhow::Error: From<E>,
{
    let (mut input, mut output) = (BytesMut::new(), Vec::new());
    let (mut lines, mut due) = (RawLines::each(), Vec::new());
    loop {
        input.reserve(LINE_READ_BYTES);
        if stream.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
        while let Some(line) = lines.decode(&mut input)? {
            due.push(ask(line));
        }
        for answer in due.drain(..) {
            output.extend_from_slice(&answer.await?);
        }
        stream.write_all(&output).await?;
        output.clear();
    }
}
