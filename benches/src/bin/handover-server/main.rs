//! The server of the `offload`, `replies` and `move` workloads.

mod moving;
mod offload;
mod replies;

use clap::{Parser, ValueEnum};

/// Answers each line with itself, by way of another thread.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ListenArgs,
    way: Way,
}

#[derive(Clone, Copy, ValueEnum)]
enum Way {
    /// The line goes to a worker and back
    Offload,
    /// The line goes to the other loop, which completes its reply
    Replies,
    /// The connection moves to the other loop, and is answered there
    Move,
}

fn main() -> twinloop::Result<()> {
    let Args { server, way } = Args::parse();
    match way {
        Way::Offload => server.builder().run(|_| offload::Offloader),
        Way::Replies => server.builder().threads(2).run(replies::Shard::new),
        Way::Move => server.builder().threads(2).run(|_| moving::Mover),
    }
}
