//! A pipelined protocol: `cargo run --example lines`.

use clap::Parser;
use twinloop::{ConnId, Cx, Handler, Input};

/// Answers each line with itself.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ServerArgs,
}

struct Lines;

impl Handler for Lines {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        // One write a line; the loop sends them together. If the client stops reading, `ready`
        // says no, and the remaining lines come back when it has caught up.
        while cx.ready(conn)
            && let Some(line) = input.take_until(b'\n')
        {
            cx.write(conn, line);
        }
    }

    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, unfinished_line: &[u8]) {
        cx.write(conn, unfinished_line);
        cx.close(conn);
    }
}

fn main() -> twinloop::Result<()> {
    Args::parse().server.builder().run(|_| Lines)
}
