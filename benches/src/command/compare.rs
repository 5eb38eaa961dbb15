//! The default command: every chosen workload on every chosen contender.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{count, seconds};
use crate::contender::Contender;
use crate::contest::{Contest, Rules};
use crate::host::{self, Cores};
use crate::probe::SyscallProbe;
use crate::workload::{WORKLOADS, Workload};

#[derive(clap::Args)]
pub struct Compare {
    /// Run only these workloads.
    #[arg(long, short, value_delimiter = ',', value_parser = Workload::parser())]
    workload: Vec<&'static Workload>,
    /// Run only contenders whose name contains one of these, and each workload's reference.
    #[arg(long, short, value_delimiter = ',')]
    contender: Vec<String>,
    /// How many times each contender runs [default: 5].
    #[arg(long, value_parser = count(1000))]
    rounds: Option<usize>,
    /// How long each run is measured, after its warm-up [default: 1].
    #[arg(long, value_parser = seconds)]
    seconds: Option<f64>,
    /// Take a rough look: one round of 0.3 seconds, unless those are given.
    #[arg(long)]
    quick: bool,
    /// Skip the extra pass that counts system calls.
    #[arg(long)]
    no_syscalls: bool,
    /// Also write every round's figures to this file.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(serde::Serialize)]
struct Report {
    host: String,
    #[serde(flatten)]
    rules: Rules,
    workloads: Vec<Contest>,
}

impl Compare {
    pub fn run(self) -> Result<()> {
        let workloads = self.workloads()?;
        let mut report = Report { host: host::describe(), rules: self.rules()?, workloads: vec![] };
        // Saving early finds a bad path at once; saving often keeps an interrupted run's results.
        self.save(&report)?;
        let Rules { rounds, seconds, .. } = report.rules;
        println!("{}; medians of {rounds} round(s) of {seconds} s\n", report.host);
        for workload in workloads {
            let contest = Contest::hold(workload, &self.contenders(workload), &report.rules)?;
            println!("{contest}");
            report.workloads.push(contest);
            self.save(&report)?;
        }
        let failed = report.workloads.iter().flat_map(Contest::failures).count();
        ensure!(failed == 0, "{failed} row(s) failed; the reasons are under their tables");
        Ok(())
    }

    fn workloads(&self) -> Result<Vec<&'static Workload>> {
        let chosen = if self.workload.is_empty() {
            WORKLOADS.iter().collect()
        } else {
            self.workload.clone()
        };
        let all = chosen.iter().flat_map(|workload| workload.contenders());
        let names: BTreeSet<_> = all.map(|contender| contender.name).collect();
        for part in &self.contender {
            let known = names.iter().any(|name| name.contains(part));
            ensure!(known, "no contender matches `{part}`; these workloads have {names:?}");
        }
        Ok(chosen)
    }

    fn contenders(&self, workload: &'static Workload) -> Vec<&'static Contender> {
        let wanted = |contender: &&Contender| {
            self.contender.is_empty()
                || self.contender.iter().any(|part| contender.name.contains(part))
        };
        let reference = workload.contenders().take(1);
        reference.chain(workload.contenders().skip(1).filter(wanted)).collect()
    }

    fn rules(&self) -> Result<Rules> {
        let (rounds, seconds) = if self.quick { (1, 0.3) } else { (5, 1.0) };
        let can_count = || {
            let warn = |error: &_| eprintln!("system calls are not counted: {error:#}");
            SyscallProbe::check().inspect_err(warn).is_ok()
        };
        Ok(Rules {
            cores: Cores::claim()?,
            rounds: self.rounds.unwrap_or(rounds),
            seconds: self.seconds.unwrap_or(seconds),
            count_syscalls: !self.no_syscalls && can_count(),
        })
    }

    fn save(&self, report: &Report) -> Result<()> {
        let Some(path) = &self.json else { return Ok(()) };
        fs::write(path, serde_json::to_string_pretty(report)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
