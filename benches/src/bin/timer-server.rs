//! The server of the `timers` workload.

use std::time::Duration;

use clap::Parser;
use twinloop::{ConnId, Cx, Handler, Input, Timer};

/// For each line, sets many timers, cancels them all, and sends the line back.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ListenArgs,
    /// How many timers a line sets
    #[arg(long)]
    count: u64,
    /// Read the clock once a line, and not once a timer
    #[arg(long)]
    at: bool,
}

struct Timers {
    count: u64,
    at: bool,
    pending: Vec<Timer>,
}

impl Handler for Timers {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while let Some(line) = input.take_until(b'\n') {
            // From 1 to 60 seconds away, in no order. Each knows its connection, as a timeout does.
            let now = self.at.then(|| cx.now());
            for nth in 0..self.count {
                let delay = Duration::from_millis(1_000 + nth * 7_919 % 59_000);
                let abort = move |_: &mut Self, cx: &mut Cx| cx.abort(conn);
                self.pending.push(match now {
                    Some(now) => cx.at(now + delay, abort),
                    None => cx.after(delay, abort),
                });
            }
            self.pending.clear();
            cx.write(conn, line);
        }
    }
}

fn main() -> twinloop::Result<()> {
    let Args { server, count, at } = Args::parse();
    server.builder().run(|_| Timers { count, at, pending: Vec::new() })
}
