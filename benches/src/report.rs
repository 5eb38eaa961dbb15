//! A run's results, and the files that they are saved to.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::chart;
use crate::contender::Side;
use crate::contest::{Contest, Rules, Status};
use crate::sweep::Series;

#[derive(Serialize)]
pub struct Report {
    pub host: String,
    #[serde(flatten)]
    pub rules: Rules,
    pub workloads: Vec<Contest>,
    pub sweep: Vec<Series>,
}

impl Report {
    /// Fails if a row of ours did. A peer's failure is a result, and stands in its table.
    pub fn verdict(&self) -> Result<()> {
        let points = self.sweep.iter().flat_map(|series| &series.points);
        let entries = self.workloads.iter().chain(points).flat_map(|contest| &contest.entries);
        let ours = entries.filter(|entry| entry.side != Side::Peer);
        let failed = ours.filter(|entry| matches!(entry.status, Status::Failed(_))).count();
        ensure!(failed == 0, "{failed} row(s) failed; the reasons are under their tables");
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Outputs {
    /// Also write every round's figures to this file.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also draw charts in this directory.
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
}

impl Outputs {
    pub fn save(&self, report: &Report) -> Result<()> {
        if let Some(path) = &self.json {
            fs::write(path, serde_json::to_string_pretty(report)? + "\n")
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if let Some(directory) = &self.svg {
            chart::draw_all(report, directory)
                .with_context(|| format!("cannot draw charts in {}", directory.display()))?;
        }
        Ok(())
    }
}
