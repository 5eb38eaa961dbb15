//! The server of the `log-*` workloads.

#[path = "../../peers/src/records.rs"]
mod records;

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use clap::Parser;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use twinloop::BoxError;
use twinloop::log::{LogOptions, Position};
use twinloop::task::{self, AnyStream, Log};

use self::records::{APPENDED, Job, REPLAYED, check, record};

/// Old records are dropped past this many files, so that a long run does not fill the disk.
const MAX_SEGMENTS: usize = 2;

/// For each line of its one client, appends to a log or replays it, and sends the line back.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ListenArgs,
    #[command(flatten)]
    job: Job,
}

/// Returns the last record's position, once it is durable.
async fn append(log: &Log, count: u64) -> io::Result<Position> {
    let mut last = log.end();
    for nth in 0..count {
        last = log.append(record(nth)).await?;
    }
    log.durable(last).await.map(|()| last)
}

async fn trim(log: &Log, last: Position) -> io::Result<()> {
    if log.stats().segments > MAX_SEGMENTS {
        log.drop_before(last).await?;
        let records = log.read(last, 1).await?;
        check(APPENDED - 1, records.iter().next().expect("the last record").1);
    }
    Ok(())
}

async fn replay(folder: &Path) -> io::Result<()> {
    let count = Rc::new(Cell::new(0));
    let seen = count.clone();
    let each = move |_, bytes: &[u8]| {
        check(seen.replace(seen.get() + 1), bytes);
        Ok(())
    };
    Log::open(folder, LogOptions::new(), each).await?;
    assert_eq!(count.get(), REPLAYED, "records are missing");
    Ok(())
}

async fn serve(mut client: AnyStream, job: Job) -> Result<(), BoxError> {
    let (folder, mut line) = (job.dir.join("log"), Vec::new());
    let log = Log::open(&folder, LogOptions::new(), |_, _| Ok(())).await?;
    if job.replay {
        append(&log, REPLAYED).await?;
    }
    // A replay opens the log, so it must be closed meanwhile.
    let log = (!job.replay).then_some(log);
    while client.read_until(b'\n', &mut line).await? > 0 {
        match &log {
            Some(log) => trim(log, append(log, APPENDED).await?).await?,
            None => replay(&folder).await?,
        }
        client.write_all(&line).await?;
        line.clear();
    }
    Ok(())
}

fn main() -> twinloop::Result<()> {
    let Args { server, job } = Args::parse();
    task::serve(server.builder(), move |client| serve(client, job.clone()))
}
