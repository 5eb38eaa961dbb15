//! A client: `cargo run --example client -- 127.0.0.1:7000 hello`.

use std::io::{self, Write};

use clap::Parser;
use twinloop::{BoxError, ConnId, Cx, Ending, Endpoint, Error, Handler, Input};

/// Sends some lines, and prints what comes back until the server closes.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    engine: twinloop::cli::EngineArgs,
    /// The server: HOST:PORT or unix:PATH
    #[arg(default_value = "127.0.0.1:7000")]
    server: Endpoint,
    /// The lines to send
    #[arg(default_value = "hello")]
    lines: Vec<String>,
}

#[derive(Default)]
struct Client {
    failure: Option<BoxError>,
}

impl Handler for Client {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        if let Err(error) = io::stdout().write_all(input.consume_all()) {
            self.failure = Some(error.into());
            cx.abort(conn);
        }
    }

    fn on_dial_failed(&mut self, _: &mut Cx, _: ConnId, error: Error) {
        self.failure = Some(error.into());
    }

    fn on_close(&mut self, _: &mut Cx, _: ConnId, ending: &Ending) {
        if !ending.reason.is_clean() {
            self.failure.get_or_insert(format!("the connection broke: {ending}").into());
        }
    }
}

fn main() -> twinloop::Result<()> {
    let args = Args::parse();
    let mut lp = args.engine.builder().build()?;
    let client = lp.add_with(|cx| {
        // Writes wait in the queue until the dial has connected.
        let conn = cx.dial(&args.server);
        for line in &args.lines {
            cx.write_with(conn, |out| writeln!(out, "{line}"));
        }
        cx.shutdown_write(conn);
        Client::default()
    });
    // This returns when the connection has closed, as nothing else is left to do.
    lp.run()?;
    lp.with(client, |client, _| client.failure.take()).map_or(Ok(()), |error| Err(error.into()))
}
