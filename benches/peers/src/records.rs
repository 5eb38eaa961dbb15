//! The records of the `log-*` workloads. twinloop's server includes this module too.

use std::path::PathBuf;

/// Bytes in a record.
pub const RECORD: usize = 100;
/// How many records a line appends, with one sync.
pub const APPENDED: u64 = 10_000;
/// How many records a line replays.
pub const REPLAYED: u64 = 100_000;

/// What a line asks for.
#[derive(Clone, clap::Args)]
pub struct Job {
    /// The folder for the log's files.
    #[arg(long)]
    pub dir: PathBuf,
    /// Replay the log for each line, in place of appending to it.
    #[arg(long)]
    pub replay: bool,
}

/// Each record begins with its own number.
#[inline]
pub fn record(nth: u64) -> [u8; RECORD] {
    let mut record = [1; RECORD];
    record[..8].copy_from_slice(&nth.to_le_bytes());
    record
}

/// Ends the server unless `bytes` is the record of that number.
#[inline]
pub fn check(nth: u64, bytes: &[u8]) {
    assert!(bytes.len() == RECORD && bytes[..8] == nth.to_le_bytes(), "a record is wrong");
}
