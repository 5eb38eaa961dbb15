use std::time::Duration;

use twinloop::cli::ServerArgs;
use twinloop::{ConnId, Cx, Handler, Input};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    /// Poll without sleeping for up to this long after each event
    #[arg(long, value_name = "MICROS")]
    busy_poll: Option<u64>,
}

struct Echo;

impl Handler for Echo {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        cx.write(conn, input.consume_all());
    }
}

pub fn run(args: &Args) -> twinloop::Result<()> {
    args.server.builder().busy_poll(args.busy_poll.map(Duration::from_micros)).run(|_| Echo)
}
