//! Each read moves its connection to the other of two runtimes, where it is echoed.

use std::sync::mpsc;
use std::{future, io, net};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use crate::channel::on_other_thread;

/// A runtime, and the other one. They are leaked, so that a move clones no handle.
type Runtimes = [&'static Handle; 2];

pub fn runtimes() -> anyhow::Result<Runtimes> {
    let (tell, told) = mpsc::channel();
    on_other_thread(async move {
        tell.send(Handle::current())?;
        future::pending().await
    });
    Ok([Handle::current(), told.recv()?].map(|handle| &*Box::leak(Box::new(handle))))
}

pub async fn serve(mut stream: TcpStream, [here, other]: Runtimes) -> io::Result<()> {
    let mut buffer = [0; 256];
    if let len @ 1.. = stream.read(&mut buffer).await? {
        send(stream.into_std()?, buffer[..len].to_vec(), [other, here]);
    }
    Ok(())
}

fn send(stream: net::TcpStream, line: Vec<u8>, runtimes: Runtimes) {
    runtimes[0].spawn(async move {
        let mut stream = TcpStream::from_std(stream)?;
        stream.write_all(&line).await?;
        serve(stream, runtimes).await
    });
}
