//! The benchmark's servers on compio, with the ring flags that suit one thread.

use std::io;
use std::num::NonZero;
use std::pin::pin;

use anyhow::Result;
use compio::BufResult;
use compio::driver::ProactorBuilder;
use compio::io::{AsyncRead, AsyncReadExt, AsyncReadMulti, AsyncWriteExt};
use compio::net::{TcpListener, TcpStream};
use compio::runtime::{Runtime, spawn};
use futures_util::StreamExt;
use twinloop_peers::{LINE_READ_BYTES, answer_lines};

const RING_ENTRIES: u32 = 4096;

#[derive(Clone, Copy, clap::Subcommand)]
enum Service {
    /// Echo through a buffer that each connection owns.
    Echo {
        /// The buffer's size in bytes.
        #[arg(long, default_value_t = 4096)]
        buffer: usize,
    },
    /// Echo with multishot receives into a shared pool of 4 KiB buffers.
    EchoPooled {
        /// How many buffers the pool has.
        #[arg(long, default_value = "512")]
        buffers: NonZero<u16>,
    },
    /// Answer each line, with one write for each read.
    Lines,
}

fn main() -> Result<()> {
    let (service, listener) = twinloop_peers::start("compio")?;
    let mut proactor = ProactorBuilder::new();
    proactor.capacity(RING_ENTRIES).single_issuer(true).defer_taskrun(true);
    if let Service::EchoPooled { buffers } = service {
        proactor.buffer_pool_size(buffers).buffer_pool_buffer_len(4096);
    }
    Runtime::builder().with_proactor(proactor).build()?.block_on(async {
        let listener = TcpListener::from_std(listener)?;
        let mut incoming = listener.incoming();
        while let Some(stream) = incoming.next().await {
            match service {
                Service::Echo { buffer } => spawn(echo(stream?, buffer)).detach(),
                Service::EchoPooled { .. } => spawn(echo_pooled(stream?)).detach(),
                Service::Lines => spawn(lines(stream?)).detach(),
            }
        }
        Ok(())
    })
}

async fn echo(mut stream: TcpStream, capacity: usize) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(capacity);
    loop {
        let BufResult(read, filled) = stream.read(buffer).await;
        if read? == 0 {
            return Ok(());
        }
        let BufResult(written, spent) = stream.write_all(filled).await;
        written?;
        buffer = spent;
        buffer.clear();
    }
}

async fn echo_pooled(stream: TcpStream) -> io::Result<()> {
    let (mut input, mut output) = (&stream, &stream);
    let mut reads = pin!(input.read_multi(0));
    while let Some(buffer) = reads.next().await {
        output.write_all(buffer?).await.0?;
    }
    Ok(())
}

async fn lines(mut stream: TcpStream) -> io::Result<()> {
    let (mut input, mut output) = (Vec::new(), Vec::new());
    loop {
        input.reserve(LINE_READ_BYTES);
        let (read, written);
        BufResult(read, input) = stream.append(input).await;
        if read? == 0 {
            return Ok(());
        }
        input.drain(..answer_lines(&input, &mut output));
        BufResult(written, output) = stream.write_all(output).await;
        written?;
        output.clear();
    }
}
