//! The async echo server that a tokio user would write, with a buffer of its own.

use clap::Parser;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Echoes through `read` and `write_all`.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ServerArgs,
    /// The size of each connection's buffer in bytes
    #[arg(long, default_value_t = 4096)]
    buffer: usize,
}

fn main() -> twinloop::Result<()> {
    let Args { server, buffer } = Args::parse();
    twinloop::task::serve(server.builder(), move |mut stream| async move {
        let mut buffer = Vec::with_capacity(buffer);
        while stream.read_buf(&mut buffer).await? > 0 {
            stream.write_all(&buffer).await?;
            buffer.clear();
        }
        Ok(())
    })
}
