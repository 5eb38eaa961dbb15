//! Connections to a listener on the same loop. The accepted end always closes first, so that no
//! port stays in TIME_WAIT.

use std::io;

use crate::{TcpListener, TcpStream, spawn};

const CONNECTIONS: usize = 100;

/// Returns the dialled end and the accepted one.
pub async fn pair(listener: &TcpListener) -> io::Result<(TcpStream, TcpStream)> {
    let dialled = TcpStream::connect(listener.local_addr()?).await?;
    Ok((dialled, listener.accept().await?.0))
}

pub async fn one_by_one(listener: &TcpListener) -> io::Result<()> {
    for _ in 0..CONNECTIONS {
        let (dialled, accepted) = pair(listener).await?;
        drop((accepted, dialled));
    }
    Ok(())
}

/// Dials all at once, as a pool does when it fills.
pub async fn by_name(listener: &TcpListener) -> io::Result<()> {
    let to = ("localhost", listener.local_addr()?.port());
    let mut dialled = Vec::new();
    for dial in Vec::from_iter((0..CONNECTIONS).map(|_| spawn(TcpStream::connect(to)))) {
        dialled.push(dial.await??);
    }
    for _ in &dialled {
        listener.accept().await?;
    }
    Ok(())
}
