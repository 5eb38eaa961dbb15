//! The default command: every chosen workload on every chosen contender.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{count, seconds};
use crate::contender::Contender;
use crate::contest::{Contest, Rules};
use crate::host::{self, Cores};
use crate::probe::SyscallProbe;
use crate::progress::Progress;
use crate::report::{Outputs, Report};
use crate::sweep::{self, Series};
use crate::workload::sweep::{Axis, STYLES};
use crate::workload::{WORKLOADS, Workload};

#[derive(clap::Args)]
pub struct Compare {
    /// Run only these workloads.
    #[arg(long, short, value_delimiter = ',', value_parser = Workload::parser(WORKLOADS))]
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
    /// How many times each contest starts its servers afresh. Their rounds are pooled.
    #[arg(long, value_parser = count(100), default_value_t = 1)]
    heats: usize,
    /// How long each heat's rounds go on [default: 10, or 2.5 in a sweep].
    #[arg(long, value_parser = seconds)]
    seconds: Option<f64>,
    /// How many milliseconds a contender is measured for in each round.
    #[arg(long, value_name = "MS", value_parser = count(60_000), default_value_t = 25)]
    slice: usize,
    /// Take a rough look: a second for each workload, and no count of system calls.
    #[arg(long)]
    quick: bool,
    /// Skip the extra pass that counts system calls.
    #[arg(long)]
    no_syscalls: bool,
    /// In place of the workloads, vary connections, size, depth and loops, and flag weak points.
    /// Without a style it takes them all.
    #[arg(long, value_name = "STYLE", num_args = 0.., value_delimiter = ',')]
    #[arg(value_parser = Workload::parser(STYLES), conflicts_with_all = ["workload", "reference"])]
    sweep: Option<Vec<&'static Workload>>,
    #[command(flatten)]
    outputs: Outputs,
}

impl Compare {
    pub fn run(self) -> Result<()> {
        let workloads = self.workloads()?;
        let (host, rules) = (host::describe(), self.rules()?);
        let mut report = Report { host, rules, workloads: Vec::new(), sweep: Vec::new() };
        // Saving early finds a bad path at once; saving often keeps an interrupted run's results.
        self.outputs.save(&report)?;
        let Rules { heats, seconds, slice_ms, .. } = rules;
        println!("{}; {heats} x {seconds} s a contest, in slices of {slice_ms} ms", report.host);
        println!("± is a median's 95% confidence; `vs` is the ratio to the fastest peer\n");
        if self.sweep.is_some() {
            self.run_sweep(&workloads, &mut report)?;
        } else {
            self.run_workloads(&workloads, &mut report)?;
        }
        report.verdict()
    }

    fn run_workloads(&self, workloads: &[&Workload], report: &mut Report) -> Result<()> {
        let mut progress = Progress::new(workloads.len());
        for &&workload in workloads {
            let contest = self.hold(workload, &report.rules, &mut progress);
            progress.print(&contest);
            report.workloads.push(contest);
            self.outputs.save(report)?;
        }
        Ok(())
    }

    fn run_sweep(&self, styles: &[&Workload], report: &mut Report) -> Result<()> {
        let points: usize = Axis::ALL.iter().map(|axis| axis.values().len()).sum();
        let mut progress = Progress::new(styles.len() * points);
        for (style, axis) in styles.iter().flat_map(|style| Axis::ALL.map(|axis| (**style, axis))) {
            let hold = |&value| self.hold(axis.set(style, value), &report.rules, &mut progress);
            let series = Series::new(style.name, axis, axis.values().iter().map(hold).collect());
            progress.print(&series);
            report.sweep.push(series);
            self.outputs.save(report)?;
        }
        progress.print(sweep::worst_first(&report.sweep));
        Ok(())
    }

    fn hold(&self, workload: Workload, rules: &Rules, progress: &mut Progress) -> Contest {
        progress.begin(workload.name);
        Contest::hold(workload, &self.contenders(&workload), rules, progress)
    }

    fn workloads(&self) -> Result<Vec<&'static Workload>> {
        let (named, table) = match &self.sweep {
            Some(styles) => (styles, STYLES),
            None => (&self.workload, WORKLOADS),
        };
        let chosen = if named.is_empty() { table.iter().collect() } else { named.clone() };
        let all = chosen.iter().flat_map(|workload| workload.contenders);
        let names: BTreeSet<_> = all.chain(&self.extra).map(|one| one.name).collect();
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
        let mut chosen: Vec<_> = (workload.contenders.iter().copied().enumerate())
            .filter(|(index, one)| *index == 0 || wanted(one.name) || is_reference(one.name))
            .map(|(_, one)| one)
            .chain(self.extra.iter().copied())
            .collect();
        chosen.sort_by_key(|one| !is_reference(one.name));
        chosen
    }

    fn rules(&self) -> Result<Rules> {
        let seconds = match (self.quick, self.sweep.is_some()) {
            (false, false) => 10.0,
            (false, true) => 2.5,
            (true, false) => 1.0,
            (true, true) => 0.3,
        };
        let can_count = || {
            let warn = |error: &_| eprintln!("system calls are not counted: {error:#}");
            SyscallProbe::check().inspect_err(warn).is_ok()
        };
        Ok(Rules {
            cores: Cores::claim()?,
            heats: self.heats,
            seconds: self.seconds.unwrap_or(seconds),
            slice_ms: self.slice as u64,
            count_syscalls: !self.no_syscalls && !self.quick && self.sweep.is_none() && can_count(),
        })
    }
}
