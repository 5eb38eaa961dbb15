//! The server of the `*-codec` workloads, and of the sweep's `codec` style.

use clap::{Parser, ValueEnum};
use tokio_util::codec::LengthDelimitedCodec;
use twinloop::codec::{Decode, Encode, LengthPrefixed, Lines, TokioCodec};
use twinloop::{ConnId, ConnMap, Cx, Ending, Handler, Input};

/// Answers each message with itself, through a codec.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ServerArgs,
    /// How messages are framed
    #[arg(long, value_enum, default_value_t = Codec::Lines)]
    codec: Codec,
}

#[derive(Clone, Copy, ValueEnum)]
enum Codec {
    Lines,
    /// Four bytes of length before each message
    Length,
    /// The same, with tokio-util's codec
    Tokio,
}

struct LineEcho(Lines);

impl Handler for LineEcho {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while let Some(line) = self.0.next(cx, conn, input) {
            self.0.send(cx, conn, line.content()).expect("a line has no newline");
        }
    }
}

struct FrameEcho(LengthPrefixed);

impl Handler for FrameEcho {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while let Some(frame) = self.0.next(cx, conn, input) {
            self.0.send(cx, conn, frame).expect("a frame within the limit");
        }
    }
}

#[derive(Default)]
struct TokioEcho(ConnMap<TokioCodec<LengthDelimitedCodec>>);

impl Handler for TokioEcho {
    fn on_open(&mut self, _: &mut Cx, conn: ConnId) {
        self.0.insert(conn, TokioCodec::default());
    }

    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        let codec = &mut self.0[conn];
        while let Some(frame) = codec.next(cx, conn, input) {
            codec.send(cx, conn, frame.freeze()).expect("a frame within the limit");
        }
    }

    fn on_close(&mut self, _: &mut Cx, conn: ConnId, _: &Ending) {
        self.0.remove(conn);
    }
}

fn main() -> twinloop::Result<()> {
    let Args { server, codec } = Args::parse();
    match codec {
        Codec::Lines => server.builder().run(|_| LineEcho(Lines::default())),
        Codec::Length => server.builder().run(|_| FrameEcho(LengthPrefixed::new())),
        Codec::Tokio => server.builder().run(|_| TokioEcho::default()),
    }
}
