//! Servers that answer each line with itself, from the plainest to the most tuned.

use std::io;

use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use memchr::{memchr, memrchr};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::codec::{
    Decoder, Encoder, Framed, FramedRead, FramedWrite, LinesCodec, LinesCodecError,
};
use twinloop_peers::{LINE_READ_BYTES, answer_lines};

pub async fn send(stream: TcpStream) -> Result<(), LinesCodecError> {
    let mut framed = Framed::new(stream, LinesCodec::new());
    while let Some(line) = framed.next().await {
        framed.send(line?).await?;
    }
    Ok(())
}

pub async fn forward_strings(stream: TcpStream) -> Result<(), LinesCodecError> {
    forward(stream, LinesCodec::new()).await
}

pub async fn forward_bytes(stream: TcpStream) -> io::Result<()> {
    forward(stream, RawLines::each()).await
}

pub async fn by_hand(mut stream: TcpStream) -> io::Result<()> {
    let (mut input, mut output) = (Vec::new(), Vec::new());
    loop {
        input.reserve(LINE_READ_BYTES);
        if stream.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
        input.drain(..answer_lines(&input, &mut output));
        stream.write_all(&output).await?;
        output.clear();
    }
}

async fn forward<C, T, E>(mut stream: TcpStream, codec: C) -> Result<(), E>
where
    C: Clone + Decoder<Item = T, Error = E> + Encoder<T, Error = E>,
    E: From<io::Error>,
{
    // Splitting the socket, not a `Framed`, avoids a lock on every line.
    let (input, output) = stream.split();
    FramedRead::new(input, codec.clone()).forward(FramedWrite::new(output, codec)).await
}

/// Cuts input at line ends, which stay part of the frame.
#[derive(Clone, Copy)]
pub struct RawLines {
    one_line: bool,
    /// Bytes known to hold no line end, so that a long line is searched once.
    searched: usize,
}

impl RawLines {
    /// A frame is one line.
    pub fn each() -> Self {
        Self { one_line: true, searched: 0 }
    }

    /// A frame is all the whole lines that have arrived.
    pub fn all() -> Self {
        Self { one_line: false, searched: 0 }
    }
}

impl Decoder for RawLines {
    type Item = BytesMut;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<BytesMut>> {
        let new = &input[self.searched..];
        let end = if self.one_line { memchr(b'\n', new) } else { memrchr(b'\n', new) };
        let frame = end.map(|end| input.split_to(self.searched + end + 1));
        self.searched = if frame.is_some() { 0 } else { input.len() };
        Ok(frame)
    }
}

impl Encoder<BytesMut> for RawLines {
    type Error = io::Error;

    fn encode(&mut self, frame: BytesMut, output: &mut BytesMut) -> io::Result<()> {
        output.extend_from_slice(&frame);
        Ok(())
    }
}
