//! MySQL load from `sysbench`, which is run once for each slice.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::meter::Meter;
use super::{Driver, Load, Loopback};

pub const PROGRAM: &str = "sysbench";
/// The name of the user, its password and the name of its database.
pub const ACCOUNT: &str = "sbtest";
/// Enough that opening the connections is a small part of a run.
const QUERIES: usize = 5_000;
const LIMIT_SECONDS: u32 = 20;

pub(super) struct Sysbench {
    pub load: Load,
    pub server: Loopback,
}

/// Makes and fills the table.
pub fn prepare(server: Loopback) -> Result<()> {
    run(server, "prepare").map(drop)
}

/// Returns the report, with one space between its words.
fn run(server: Loopback, action: &str) -> Result<String> {
    let args = format!(
        "--foreground {LIMIT_SECONDS} {PROGRAM} oltp_point_select --table-size=10000 \
         --db-driver=mysql --mysql-host={} --mysql-port={} --mysql-db={ACCOUNT} \
         --mysql-user={ACCOUNT} --mysql-password={ACCOUNT} {action}",
        server.addr().ip(),
        server.addr().port(),
    );
    let output = Command::new("timeout").args(args.split(' ')).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    let report = report.split_whitespace().collect::<Vec<_>>().join(" ");
    ensure!(output.status.success(), "{PROGRAM} failed ({}): {report}", output.status);
    Ok(report)
}

impl Driver for Sysbench {
    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        let (threads, start) = (self.load.connections, Instant::now());
        let action = format!("--threads={threads} --events={QUERIES} --time=0 run");
        let report = run(self.server, &action)?;
        let expected = [&format!("read: {QUERIES} "), "ignored errors: 0 ", "reconnects: 0 "];
        ensure!(expected.iter().all(|part| report.contains(part)), "{PROGRAM} reports: {report}");
        meter.lap(start, QUERIES).map(drop)
    }

    /// No connection outlasts a run, so there is nothing to warm.
    fn warm_up(&mut self, _: &mut Meter) -> Result<()> {
        Ok(())
    }
}
