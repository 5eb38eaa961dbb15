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
use crate::progress::Progress;
use crate::workload::{WORKLOADS, Workload};

#[derive(clap::Args)]
pub struct Compare {
    /// Run only these workloads.
    #[arg(long, short, value_delimiter = ',', value_parser = Workload::parser())]
    workload: Vec<&'static Workload>,
    /// Run only contenders whose name contains one of these, and each workload's reference.
    #[arg(long, short, value_delimiter = ',')]
    contender: Vec<String>,
    /// Add a contender to each workload. It must take `--listen ADDR`, as the examples do.
    #[arg(long, value_name = "NAME=PROGRAM ARGS", value_parser = Contender::extra)]
    extra: Vec<Contender>,
    /// Take ratios against the contender of this name, in workloads that have one.
    #[arg(long, value_name = "NAME")]
    reference: Option<String>,
    /// How long each workload's rounds go on [default: 10].
    #[arg(long, value_parser = seconds)]
    seconds: Option<f64>,
    /// How many milliseconds a contender is measured for in each round.
    #[arg(long, value_name = "MS", value_parser = count(60_000), default_value_t = 25)]
    slice: usize,
    /// Take a rough look: 1.5 seconds a workload, and no count of system calls.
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
        let Rules { seconds, slice_ms, .. } = report.rules;
        println!("{}; {seconds} s a workload, in slices of {slice_ms} ms", report.host);
        println!("± is the 95% confidence of a median; `vs` is the ratio to the fastest peer\n");
        let mut progress = Progress::new(workloads.len());
        for workload in workloads {
            progress.begin(workload.name);
            let contenders = self.contenders(workload);
            let contest = Contest::hold(*workload, &contenders, &report.rules, &progress);
            progress.print(&contest);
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
        let names: BTreeSet<_> = all.chain(self.extra.clone()).map(|one| one.name).collect();
        if let Some(name) = &self.reference {
            ensure!(names.contains(&**name), "no contender is named `{name}`; there are {names:?}");
        }
        for part in &self.contender {
            let known = names.iter().any(|name| name.contains(part));
            ensure!(known, "no contender matches `{part}`; these workloads have {names:?}");
        }
        Ok(chosen)
    }

    /// The reference comes first.
    fn contenders(&self, workload: &Workload) -> Vec<Contender> {
        let is_reference = |name: &str| self.reference.as_deref() == Some(name);
        let wanted = |name: &str| {
            self.contender.is_empty() || self.contender.iter().any(|part| name.contains(part))
        };
        let mut chosen: Vec<_> = (workload.contenders().enumerate())
            .filter(|(index, one)| *index == 0 || wanted(one.name) || is_reference(one.name))
            .map(|(_, one)| one)
            .chain(self.extra.iter().copied())
            .collect();
        chosen.sort_by_key(|one| !is_reference(one.name));
        chosen
    }

    fn rules(&self) -> Result<Rules> {
        let can_count = || {
            let warn = |error: &_| eprintln!("system calls are not counted: {error:#}");
            SyscallProbe::check().inspect_err(warn).is_ok()
        };
        Ok(Rules {
            cores: Cores::claim()?,
            seconds: self.seconds.unwrap_or(if self.quick { 1.5 } else { 10.0 }),
            slice_ms: self.slice as u64,
            count_syscalls: !self.no_syscalls && !self.quick && can_count(),
        })
    }

    fn save(&self, report: &Report) -> Result<()> {
        let Some(path) = &self.json else { return Ok(()) };
        fs::write(path, serde_json::to_string_pretty(report)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
