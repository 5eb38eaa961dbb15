//! UDP echo servers: tokio's, quinn-udp's on tokio, and a floor.

#[path = "../../../src/bin/async-udp-server/echo.rs"]
mod echo;

use std::io::{IoSliceMut, Result};
use std::net::UdpSocket;

use clap::Parser;
use quinn_udp::{BATCH_SIZE, RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::net::UdpSocket as AsyncUdpSocket;
use twinloop_peers::Cli;

const BUFFER_BYTES: usize = 64 * 1024;

#[derive(clap::Subcommand)]
enum Service {
    /// tokio's `UdpSocket`: a call for each datagram.
    Tokio,
    /// quinn-udp on tokio, with `recvmmsg`, GRO and GSO.
    Quinn,
    /// Blocking calls with GRO and GSO.
    Floor,
}

fn main() -> Result<()> {
    let Cli { listen, service } = Cli::parse();
    let socket = UdpSocket::bind(listen)?;
    socket.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let task = match service {
        Service::Tokio => runtime.spawn(plain(socket)),
        Service::Quinn => runtime.spawn(quinn(socket)),
        Service::Floor => return floor(socket),
    };
    runtime.block_on(task)?
}

async fn plain(socket: UdpSocket) -> Result<()> {
    let socket = AsyncUdpSocket::from_std(socket)?;
    twinloop_peers::announce(socket.local_addr()?, "tokio");
    echo::run(socket).await
}

async fn quinn(socket: UdpSocket) -> Result<()> {
    let state = UdpSocketState::new((&socket).into())?;
    let socket = AsyncUdpSocket::from_std(socket)?;
    twinloop_peers::announce(socket.local_addr()?, "quinn-udp");
    let mut memory = vec![0; BUFFER_BYTES * BATCH_SIZE];
    let mut buffers: Vec<_> = memory.chunks_mut(BUFFER_BYTES).map(IoSliceMut::new).collect();
    let mut metas = [RecvMeta::default(); BATCH_SIZE];
    loop {
        let receive = || state.recv((&socket).into(), &mut buffers, &mut metas);
        let count = socket.async_io(Interest::READABLE, receive).await?;
        for (meta, buffer) in metas.iter().zip(&buffers).take(count) {
            let send = || state.try_send((&socket).into(), &reply(meta, buffer));
            socket.async_io(Interest::WRITABLE, send).await?;
        }
    }
}

fn floor(socket: UdpSocket) -> Result<()> {
    let state = UdpSocketState::new((&socket).into())?;
    socket.set_nonblocking(false)?;
    twinloop_peers::announce(socket.local_addr()?, "blocking");
    let (mut buffer, mut meta) = (vec![0; BUFFER_BYTES], [RecvMeta::default()]);
    loop {
        state.recv((&socket).into(), &mut [IoSliceMut::new(&mut buffer)], &mut meta)?;
        state.try_send((&socket).into(), &reply(&meta[0], &buffer))?;
    }
}

fn reply<'a>(meta: &RecvMeta, buffer: &'a [u8]) -> Transmit<'a> {
    Transmit {
        destination: meta.addr,
        ecn: None,
        contents: &buffer[..meta.len],
        segment_size: Some(meta.stride),
        src_ip: None,
    }
}
