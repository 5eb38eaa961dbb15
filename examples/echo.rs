//! The smallest server: `cargo run --example echo`.

use clap::Parser;
use twinloop::{ConnId, Cx, Handler, Input};

/// Sends each client's bytes back to it.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ServerArgs,
}

struct Echo;

impl Handler for Echo {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        cx.write(conn, &input[..]);
        input.consume_all();
    }
}

fn main() -> twinloop::Result<()> {
    Args::parse().server.builder().run(|_| Echo)
}
