//! Fan-out: `cargo run --example chat`, then connect a few clients.

use std::iter;
use std::time::Duration;

use clap::Parser;
use twinloop::codec::{Decode, Lines};
use twinloop::{Bytes, ConnId, ConnMap, Cx, Ending, Handler, Input, Limits};

/// Sends each line, unchanged, to every other client.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ListenArgs,
}

#[derive(Default)]
struct Chat {
    lines: Lines,
    members: ConnMap<()>,
}

impl Chat {
    fn broadcast(&self, cx: &mut Cx, from: ConnId, lines: Bytes) {
        for member in self.members.ids().filter(|member| *member != from) {
            cx.write_shared(member, &lines);
        }
    }
}

impl Handler for Chat {
    fn on_open(&mut self, _: &mut Cx, conn: ConnId) {
        self.members.insert(conn, ());
    }

    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        // All the whole lines that have arrived go out as one shared write.
        let all = input.bytes();
        let whole = iter::from_fn(|| self.lines.next(cx, conn, input));
        let lines = &all[..whole.map(|line| line.raw().len()).sum()];
        if !lines.is_empty() {
            self.broadcast(cx, conn, Bytes::copy_from_slice(lines));
        }
    }

    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, unfinished_line: &[u8]) {
        if !unfinished_line.is_empty() {
            self.broadcast(cx, conn, [unfinished_line, b"\n"].concat().into());
        }
        cx.close(conn);
    }

    fn on_close(&mut self, _: &mut Cx, conn: ConnId, _: &Ending) {
        self.members.remove(conn);
    }
}

fn main() -> twinloop::Result<()> {
    // A member who falls far behind is dropped, so that nobody else has to wait.
    let limits = Limits::new().backpressure(false).soft_output(8 << 20, Duration::from_secs(10));
    Args::parse().server.builder().limits(limits).run(|_| Chat::default())
}
