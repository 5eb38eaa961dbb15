//! Echo servers: the usual one, and one written for many idle connections.

use std::future::poll_fn;
use std::io::{ErrorKind, Result};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

const SCRATCH_BYTES: usize = 128 * 1024;

pub async fn buffered(mut stream: TcpStream, capacity: usize) -> Result<()> {
    let mut buffer = Vec::with_capacity(capacity);
    while stream.read_buf(&mut buffer).await? > 0 {
        stream.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

pub async fn lean(mut stream: TcpStream) -> Result<()> {
    while let Some(unsent) = poll_fn(|cx| reflect(&mut stream, cx)).await? {
        stream.write_all(&unsent).await?;
    }
    Ok(())
}

/// Echoes one read through the stack. Returns what the socket did not take, or `None` at the end.
///
/// `poll_read` treats a short read as a drained socket; `readable` with `try_read` would spend
/// another system call on each message to find that out.
fn reflect(stream: &mut TcpStream, cx: &mut Context) -> Poll<Result<Option<Vec<u8>>>> {
    let mut scratch = [MaybeUninit::uninit(); SCRATCH_BYTES];
    let mut input = ReadBuf::uninit(&mut scratch);
    ready!(Pin::new(&mut *stream).poll_read(cx, &mut input))?;
    let input = input.filled();
    Poll::Ready(match input {
        [] => Ok(None),
        _ => match stream.try_write(input) {
            Ok(sent) => Ok(Some(input[sent..].to_vec())),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Some(input.to_vec())),
            Err(error) => Err(error),
        },
    })
}
