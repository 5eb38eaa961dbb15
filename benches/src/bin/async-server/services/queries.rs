//! Queries over UDP, each from a socket of its own as a DNS client's are, to a task on the same loop.

use std::io;
use std::net::SocketAddr;

use super::tasks::join;
use crate::{UdpSocket, spawn};

const QUERY_BYTES: usize = 64;

/// Starts the task that echoes, and returns where it is.
pub async fn listen() -> io::Result<SocketAddr> {
    let socket = UdpSocket::bind("127.0.0.1:0").await?;
    let address = socket.local_addr();
    spawn(async move {
        let mut query = [0; QUERY_BYTES];
        while let Ok((len, from)) = socket.recv_from(&mut query).await {
            socket.send_to(&query[..len], from).await.expect("an answer");
        }
    });
    address
}

/// 100 queries at once.
pub async fn ask(server: SocketAddr) -> io::Result<()> {
    let asker = async |nth, server: SocketAddr| {
        let (query, mut answer) = ([nth as u8; QUERY_BYTES], [0; QUERY_BYTES]);
        let socket = UdpSocket::bind("127.0.0.1:0").await.expect("a socket");
        socket.send_to(&query, server).await.expect("a query");
        let (len, _) = socket.recv_from(&mut answer).await.expect("an answer");
        assert!(answer[..len] == query, "an answer is wrong");
        nth
    };
    join((0..100).map(|nth| spawn(asker(nth, server)))).await
}
