//! The floor of the `log-*` workloads: bare records in one file, with no lengths or checksums.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use clap::Parser;
use twinloop_peers::echo_after;
use twinloop_peers::records::{APPENDED, Job, RECORD, REPLAYED, check, record};

/// Small enough to stay in the processor's cache.
const READ_BYTES: usize = 2_000 * RECORD;

#[derive(Parser)]
struct Args {
    /// The address to listen on.
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    #[command(flatten)]
    job: Job,
}

fn main() -> Result<()> {
    let Args { listen, job } = Args::parse();
    let (file, mut buffer) = (File::create_new(job.dir.join("log"))?, Vec::new());
    // Writing over the same blocks each time spares the file system any allocation.
    let mut write = |count| {
        buffer.clear();
        for nth in 0..count {
            buffer.extend_from_slice(&record(nth));
        }
        file.write_all_at(&buffer, 0).and_then(|()| file.sync_data()).expect("a durable write");
    };
    if !job.replay {
        return echo_after(listen, "floor", || write(APPENDED));
    }
    write(REPLAYED);
    echo_after(listen, "floor", || {
        for first in (0..REPLAYED).step_by(READ_BYTES / RECORD) {
            let piece = &mut buffer[..READ_BYTES];
            file.read_exact_at(piece, first * RECORD as u64).expect("a read");
            for (nth, bytes) in (first..).zip(piece.chunks(RECORD)) {
                check(nth, bytes);
            }
        }
    })
}
