//! A UDP echo that is the same on twinloop and on tokio. The parent module says whose socket it uses.

use std::io;

use super::AsyncUdpSocket;

/// Room for the largest datagram.
const BUFFER_BYTES: usize = 64 * 1024;

pub async fn run(socket: AsyncUdpSocket) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let (len, from) = socket.recv_from(&mut buffer).await?;
        socket.send_to(&buffer[..len], from).await?;
    }
}
