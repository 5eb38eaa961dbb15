//! The server of the `remote-writes` and `remote-latency` workloads.

use std::sync::mpsc;
use std::thread;

use clap::Parser;
use twinloop::{ConnId, ConnMap, Cx, Ending, Handler, Input, RemoteWriter, WriteMode};

/// Hands lines to a business thread, which answers each with a write of its own.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ListenArgs,
    /// Let the business thread send by itself
    #[arg(long)]
    direct: bool,
}

/// The whole lines of one read, and where their answers go.
type Job = (Vec<u8>, RemoteWriter);

struct Front {
    mode: WriteMode,
    writers: ConnMap<RemoteWriter>,
    jobs: mpsc::Sender<Job>,
}

impl Handler for Front {
    fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
        if let Some(writer) = cx.remote_writer(conn, self.mode) {
            self.writers.insert(conn, writer);
        }
    }

    fn on_data(&mut self, _: &mut Cx, conn: ConnId, input: &mut Input) {
        if let Some((end, writer)) = memchr::memrchr(b'\n', input).zip(self.writers.get(conn)) {
            let job = (input.consume(end + 1).to_vec(), writer.clone());
            self.jobs.send(job).expect("the business thread outlives the loop");
        }
    }

    fn on_close(&mut self, _: &mut Cx, conn: ConnId, _: &Ending) {
        self.writers.remove(conn);
    }
}

fn do_business(jobs: mpsc::Receiver<Job>) {
    for (lines, writer) in jobs {
        let mut lines = Input::new(&lines);
        while let Some(line) = lines.take_until(b'\n') {
            // This fails only if the connection has closed.
            let _ = writer.write_blocking(line);
        }
    }
}

fn main() -> twinloop::Result<()> {
    let Args { server, direct } = Args::parse();
    let mode = if direct { WriteMode::Direct } else { WriteMode::Queued };
    let (jobs, inbox) = mpsc::channel();
    thread::spawn(move || do_business(inbox));
    server.builder().run(|_| Front { mode, writers: ConnMap::default(), jobs: jobs.clone() })
}
