//! Answers each length-prefixed frame with itself, and flushes when input runs dry.

use std::io;

use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt};
use tokio::net::TcpStream;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

pub async fn forward(mut stream: TcpStream) -> io::Result<()> {
    let (input, output) = stream.split();
    let frames = FramedRead::new(input, LengthDelimitedCodec::new()).map_ok(BytesMut::freeze);
    frames.forward(FramedWrite::new(output, LengthDelimitedCodec::new())).await
}
