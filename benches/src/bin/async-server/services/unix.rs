//! Round trips of 64 bytes over Unix sockets, with both ends on one loop.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{UnixStream, spawn};

const PAIRS: usize = 50;
const TRIPS_PER_PAIR: u8 = 20;
const MESSAGE_BYTES: usize = 64;

/// Returns one end of each pair. A task echoes at the other.
pub fn open() -> io::Result<Vec<UnixStream>> {
    let open = |_| {
        let (near, far) = UnixStream::pair()?;
        spawn(echo(far));
        Ok(near)
    };
    (0..PAIRS).map(open).collect()
}

/// 1,000 round trips, on every stream at once.
pub async fn exchange(streams: &mut Vec<UnixStream>) -> io::Result<()> {
    for task in Vec::from_iter(streams.drain(..).map(|stream| spawn(ask(stream)))) {
        streams.push(task.await??);
    }
    Ok(())
}

async fn ask(mut stream: UnixStream) -> io::Result<UnixStream> {
    let mut reply = [0; MESSAGE_BYTES];
    for nth in 1..=TRIPS_PER_PAIR {
        let message = [nth; MESSAGE_BYTES];
        stream.write_all(&message).await?;
        stream.read_exact(&mut reply).await?;
        assert!(reply == message, "a reply is wrong");
    }
    Ok(stream)
}

async fn echo(mut stream: UnixStream) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while let len @ 1.. = stream.read(&mut buffer).await? {
        stream.write_all(&buffer[..len]).await?;
    }
    Ok(())
}
