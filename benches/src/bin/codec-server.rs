//! The server of the sweep's `codec` style.

use clap::Parser;
use twinloop::codec::{Decode, Encode, Lines};
use twinloop::{ConnId, Cx, Handler, Input};

/// Answers each line with itself, through the `Lines` codec.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ServerArgs,
}

struct Echo(Lines);

impl Handler for Echo {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while let Some(line) = self.0.next(cx, conn, input) {
            self.0.send(cx, conn, line.content()).expect("a line has no newline");
        }
    }
}

fn main() -> twinloop::Result<()> {
    Args::parse().server.builder().run(|_| Echo(Lines::default()))
}
