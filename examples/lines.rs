//! A pipelined protocol: `cargo run --example lines`.

use clap::Parser;
use twinloop::codec::{Decode, Lines};
use twinloop::{ConnId, Cx, Handler, Input};

/// Answers each line with itself.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ServerArgs,
}

struct Repeat(Lines);

impl Handler for Repeat {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        // One write a line; the loop sends them together. If the client stops reading, `next`
        // stops too, and the remaining lines come back when it has caught up.
        while let Some(line) = self.0.next(cx, conn, input) {
            cx.write(conn, line.raw());
        }
    }

    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, unfinished_line: &[u8]) {
        cx.write(conn, unfinished_line);
        cx.close(conn);
    }
}

fn main() -> twinloop::Result<()> {
    Args::parse().server.builder().run(|_| Repeat(Lines::new().max_len(64 << 20)))
}
