//! Servers that answer each line with itself, from the plainest to the most tuned.

use std::io;

use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_util::codec::{
    Decoder, Encoder, Framed, FramedRead, FramedWrite, LinesCodec, LinesCodecError,
};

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
    forward(stream, RawLines::Each).await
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
pub enum RawLines {
    /// A frame is one line.
    Each,
    /// A frame is all the whole lines that have arrived.
    All,
}

impl Decoder for RawLines {
    type Item = BytesMut;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<BytesMut>> {
        let end = match self {
            Self::Each => memchr::memchr(b'\n', input),
            Self::All => memchr::memrchr(b'\n', input),
        };
        Ok(end.map(|end| input.split_to(end + 1)))
    }
}

impl Encoder<BytesMut> for RawLines {
    type Error = io::Error;

    fn encode(&mut self, frame: BytesMut, output: &mut BytesMut) -> io::Result<()> {
        output.extend_from_slice(&frame);
        Ok(())
    }
}
