//! The benchmark's servers on monoio, with the ring flags that suit one thread.

use std::io;

use anyhow::Result;
use monoio::buf::IoBufMut;
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::{TcpListener, TcpStream};
use monoio::{IoUringDriver, RuntimeBuilder, spawn};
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
    /// Answer each line, with one write for each read.
    Lines,
}

fn main() -> Result<()> {
    let (service, listener) = twinloop_peers::start("monoio")?;
    let mut ring = io_uring::IoUring::builder();
    ring.setup_single_issuer().setup_defer_taskrun();
    let builder = RuntimeBuilder::<IoUringDriver>::new().with_entries(RING_ENTRIES);
    builder.uring_builder(ring).build()?.block_on(async {
        let listener = TcpListener::from_std(listener)?;
        loop {
            let (stream, _) = listener.accept().await?;
            match service {
                Service::Echo { buffer } => spawn(echo(stream, buffer)),
                Service::Lines => spawn(lines(stream)),
            };
        }
    })
}

async fn echo(mut stream: TcpStream, capacity: usize) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(capacity);
    loop {
        let (read, written);
        (read, buffer) = stream.read(buffer).await;
        if read? == 0 {
            return Ok(());
        }
        (written, buffer) = stream.write_all(buffer).await;
        written?;
    }
}

async fn lines(mut stream: TcpStream) -> io::Result<()> {
    let (mut input, mut output) = (Vec::new(), Vec::new());
    loop {
        input.reserve(LINE_READ_BYTES);
        let spare = input.len()..input.capacity();
        let (read, filled) = stream.read(input.slice_mut(spare)).await;
        if read? == 0 {
            return Ok(());
        }
        input = filled.into_inner();
        input.drain(..answer_lines(&input, &mut output));
        let written;
        (written, output) = stream.write_all(output).await;
        written?;
        output.clear();
    }
}
