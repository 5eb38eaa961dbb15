//! async/await: `cargo run --example async_echo`.

use clap::Parser;
use twinloop::task;

/// Sends each client's bytes back to it, from a task of its own.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ServerArgs,
}

fn main() -> twinloop::Result<()> {
    task::serve(Args::parse().server.builder(), |mut stream| async move {
        let (reader, writer) = stream.halves();
        reader.copy_to(writer).await?;
        Ok(())
    })
}
