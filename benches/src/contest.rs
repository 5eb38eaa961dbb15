//! One workload's contenders, measured in interleaved rounds.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::contender::Contender;
use crate::host::Cores;
use crate::load::Timing;
use crate::sample::{Metric, Sample};
use crate::stats::Ratio;
use crate::trial::Trial;
use crate::workload::Workload;

/// Counts vary far less than times, so a short window will do.
const SYSCALL_WINDOW: Duration = Duration::from_millis(200);

/// How every contest of a run is held.
#[derive(Serialize)]
pub struct Rules {
    pub cores: Cores,
    pub rounds: usize,
    pub seconds: f64,
    pub count_syscalls: bool,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    #[default]
    Ok,
    /// The executable has not been built.
    Missing,
    Failed(String),
}

/// One contender's results.
#[derive(Default, Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub status: Status,
    pub ratio: Option<Ratio>,
    pub median: Option<Sample>,
    pub syscalls_per_op: Option<f64>,
    pub rounds: Vec<Sample>,
}

/// A workload's results. The first entry is the reference.
#[derive(Serialize)]
pub struct Contest {
    #[serde(flatten)]
    pub workload: &'static Workload,
    pub entries: Vec<Entry>,
}

impl Contest {
    /// Measures `contenders`, the reference first. One that fails drops out; the rest go on.
    pub fn hold(
        workload: &'static Workload,
        contenders: &[&Contender],
        rules: &Rules,
    ) -> Result<Self> {
        let mut entries = Vec::new();
        for contender in contenders {
            let status = if contender.path()?.is_file() { Status::Ok } else { Status::Missing };
            entries.push(Entry { name: contender.name, status, ..Entry::default() });
        }
        let mut contest = Self { workload, entries };
        contest.time(contenders, rules);
        if rules.count_syscalls && workload.metric != Metric::Memory {
            contest.count_syscalls(contenders, rules.cores);
        }
        contest.summarize();
        Ok(contest)
    }

    fn time(&mut self, contenders: &[&Contender], rules: &Rules) {
        let Workload { name, load, .. } = self.workload;
        let timing = Timing::with_window(Duration::from_secs_f64(rules.seconds));
        for round in 0..rules.rounds {
            // Each round starts one place further on, so that nobody always runs first.
            for index in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
                let entry = &mut self.entries[index];
                if entry.status != Status::Ok {
                    continue;
                }
                eprintln!("{name}: round {} of {}: {}", round + 1, rules.rounds, entry.name);
                let trial = Trial::start(load, contenders[index], rules.cores);
                match trial.and_then(|trial| trial.measure(timing)) {
                    Ok(sample) => entry.rounds.push(sample),
                    Err(error) => entry.status = Status::Failed(format!("{error:#}")),
                }
            }
        }
    }

    fn count_syscalls(&mut self, contenders: &[&Contender], cores: Cores) {
        let Workload { name, load, .. } = self.workload;
        for (entry, contender) in self.entries.iter_mut().zip(contenders) {
            if entry.status != Status::Ok {
                continue;
            }
            eprintln!("{name}: counting system calls: {}", entry.name);
            let trial = Trial::start(load, contender, cores);
            match trial.and_then(|trial| trial.syscalls_per_op(Timing::with_window(SYSCALL_WINDOW)))
            {
                Ok(count) => entry.syscalls_per_op = Some(count),
                Err(error) => entry.status = Status::Failed(format!("{error:#}")),
            }
        }
    }

    fn summarize(&mut self) {
        let cost = |sample: &Sample| self.workload.metric.of(sample);
        let mut reference = Vec::new();
        for (index, entry) in self.entries.iter_mut().enumerate() {
            if entry.status != Status::Ok {
                continue;
            }
            let costs = entry.rounds.iter().map(cost);
            if index == 0 {
                reference.extend(costs.clone());
            }
            entry.ratio = Ratio::of(reference.iter().copied().zip(costs));
            entry.median = Sample::median(&entry.rounds);
        }
    }

    /// The contenders that failed, each with its error.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().filter_map(|entry| match &entry.status {
            Status::Failed(error) => Some((entry.name, error.as_str())),
            _ => None,
        })
    }
}
