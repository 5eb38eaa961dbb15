//! One workload's contenders, measured in short interleaved slices.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use serde::Serialize;

use crate::contender::{Contender, Side};
use crate::database::Database;
use crate::host::Cores;
use crate::load::{Timing, Traffic};
use crate::progress::Progress;
use crate::sample::{Metric, Sample};
use crate::stats::Ratio;
use crate::trial::{Setup, Trial};
use crate::workload::Workload;

/// Counts vary far less than times, so a short window will do.
const SYSCALL_WINDOW: Duration = Duration::from_millis(50);
/// The window in which idle connections open and settle.
const IDLE_WINDOW: Duration = Duration::from_millis(300);
/// The first warm-up lasts this many slices.
const WARM_UP_SLICES: u32 = 2;

/// How every contest of a run is held.
#[derive(Clone, Copy, Serialize)]
pub struct Rules {
    pub cores: Cores,
    /// How many times every server is started afresh.
    pub heats: usize,
    /// No round of a heat starts after this long.
    pub seconds: f64,
    pub slice_ms: u64,
    pub count_syscalls: bool,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    /// The executable has not been built or installed.
    Missing,
    Failed(String),
}

/// One contender's results.
#[derive(Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub side: Side,
    pub status: Status,
    /// Against the reference.
    pub ratio: Option<Ratio>,
    /// Against the fastest peer; for twinloop's rows only.
    pub versus_fastest: Option<Ratio>,
    pub median: Option<Sample>,
    pub syscalls_per_op: Option<f64>,
    /// `None` for a round that it sat out.
    pub rounds: Vec<Option<Sample>>,
}

impl Entry {
    /// This one's cost over `other`'s, in the rounds that both played.
    pub fn cost_over(&self, other: &Self, metric: Metric) -> Option<Ratio> {
        let cost = |sample: &Option<Sample>| sample.as_ref().map(|one| metric.of(one));
        let rounds = self.rounds.iter().zip(&other.rounds);
        Ratio::of(rounds.filter_map(|(own, other)| cost(own).zip(cost(other))))
    }
}

/// A workload's results. The first entry is the reference.
#[derive(Serialize)]
pub struct Contest {
    #[serde(flatten)]
    pub workload: Workload,
    pub fastest_peer: Option<&'static str>,
    pub entries: Vec<Entry>,
}

/// A contender while its contest lasts.
struct Runner {
    entry: Entry,
    /// `None` if it is missing or has failed.
    setup: Option<Setup>,
    trial: Option<Trial>,
    spent: Duration,
}

impl Runner {
    fn new(contender: &Contender, workload: &Workload, cores: Cores) -> Self {
        let Workload { load, loops, .. } = *workload;
        let launch = contender.launch(loops).filter(|_| load.traffic.is_available());
        let setup = launch.map(|launch| Setup { load, loops, launch, cores, database: None });
        let entry = Entry {
            name: contender.name,
            side: contender.side,
            status: if setup.is_some() { Status::Ok } else { Status::Missing },
            ratio: None,
            versus_fastest: None,
            median: None,
            syscalls_per_op: None,
            rounds: Vec::new(),
        };
        Self { entry, setup, trial: None, spent: Duration::ZERO }
    }

    /// Starts the server if need be. A contender that fails drops out, and its figures with it.
    fn attempt<T>(&mut self, step: impl FnOnce(&mut Trial) -> Result<T>) -> Option<T> {
        let setup = self.setup.as_ref()?;
        let trial = self.trial.take().map_or_else(|| Trial::start(setup), Ok);
        match trial.and_then(|trial| step(self.trial.insert(trial))) {
            Ok(outcome) => Some(outcome),
            Err(error) => {
                self.fail(&error);
                None
            }
        }
    }

    fn fail(&mut self, error: &Error) {
        (self.setup, self.trial) = (None, None);
        self.entry.status = Status::Failed(format!("{error:#}"));
        self.entry.rounds.clear();
    }

    fn play(&mut self, round: usize, timing: Timing) {
        let start = Instant::now();
        if let Some(sample) = self.attempt(|trial| trial.measure(timing)) {
            self.entry.rounds.resize(round, None);
            self.entry.rounds.push(Some(sample));
        }
        self.spent += start.elapsed();
    }
}

/// Starts the one database of a contest that needs it, and tells every contender where it is.
fn share_database(traffic: Traffic, runners: &mut [Runner]) -> Option<Database> {
    if traffic != Traffic::Mysql || !traffic.is_available() {
        return None;
    }
    let database = Database::start();
    for runner in runners {
        match (&database, &mut runner.setup) {
            (Ok(database), Some(setup)) => setup.database = Some(database.addr),
            (Err(error), Some(_)) => runner.fail(error),
            (_, None) => {}
        }
    }
    database.ok()
}

/// Who plays when.
struct Schedule {
    /// Whether each round starts its servers afresh.
    fresh: bool,
    slice: Duration,
    round: usize,
    rng: fastrand::Rng,
}

impl Schedule {
    /// Plays rounds on new servers for `seconds`, and tells `reach` what share of them has passed.
    fn hold_heat(&mut self, runners: &mut [Runner], seconds: f64, reach: impl Fn(f64)) {
        runners.iter_mut().for_each(|runner| runner.trial = None);
        let warm_up = Timing::with_window(self.slice * WARM_UP_SLICES);
        for runner in runners.iter_mut().filter(|_| !self.fresh) {
            runner.attempt(|trial| trial.measure(warm_up));
        }
        let start = Instant::now();
        let share = || start.elapsed().as_secs_f64() / seconds;
        let mut order: Vec<_> = (0..runners.len()).collect();
        while share() < 1.0 && runners.iter().any(|runner| runner.setup.is_some()) {
            // One whose single burst outlasts many slices sits out rounds, or it would take most
            // of the time.
            let allowance = 2 * runners[0].spent.max(self.slice * self.round as u32);
            self.rng.shuffle(&mut order);
            for &index in &order {
                let runner = &mut runners[index];
                if runner.spent <= allowance {
                    runner.play(self.round, Timing::with_window(self.slice));
                }
                runner.trial.take_if(|_| self.fresh);
                reach(share().min(1.0));
            }
            self.round += 1;
        }
    }
}

impl Contest {
    /// Measures `contenders`, the reference first.
    pub fn hold(
        workload: Workload,
        contenders: &[Contender],
        rules: &Rules,
        progress: &Progress,
    ) -> Self {
        let mut runners: Vec<_> =
            contenders.iter().map(|one| Runner::new(one, &workload, rules.cores)).collect();
        // The next peer stands in for a missing reference.
        let stand_in = |one: &Runner| one.setup.is_some() && one.entry.side == Side::Peer;
        if let (None, Some(index)) = (&runners[0].setup, runners.iter().position(stand_in)) {
            runners.swap(0, index);
        }
        let _database = share_database(workload.load.traffic, &mut runners);
        // Memory is measured as connections open, which takes a fresh server each time.
        let fresh = workload.metric == Metric::Memory;
        let slice = if fresh { IDLE_WINDOW } else { Duration::from_millis(rules.slice_ms) };
        let mut schedule = Schedule { fresh, slice, round: 0, rng: fastrand::Rng::with_seed(0) };
        for heat in 0..rules.heats {
            let reach = |share: f64| progress.reach((heat as f64 + share) / rules.heats as f64);
            schedule.hold_heat(&mut runners, rules.seconds, reach);
        }
        for runner in runners.iter_mut().filter(|_| rules.count_syscalls && !fresh) {
            runner.entry.syscalls_per_op =
                runner.attempt(|trial| trial.syscalls_per_op(Timing::with_window(SYSCALL_WINDOW)));
        }
        Self::judge(workload, runners.into_iter().map(|runner| runner.entry).collect())
    }

    fn judge(workload: Workload, mut entries: Vec<Entry>) -> Self {
        for entry in &mut entries {
            let samples: Vec<_> = entry.rounds.iter().flatten().copied().collect();
            entry.median = Sample::median(&samples);
        }
        let ratio = |base: &Entry, entry: &Entry| base.cost_over(entry, workload.metric);
        let resident = |entry: &Entry| entry.median.map(|median| median.resident_bytes);
        let beats = |a: &Entry, b: &Entry| match workload.metric {
            // A peer that sets every connection's memory aside at the start hardly grows.
            Metric::Memory => resident(a) < resident(b),
            _ => ratio(b, a).is_some_and(|ratio| ratio.median > 1.0),
        };
        let fastest = (0..entries.len())
            .filter(|&index| entries[index].side == Side::Peer)
            .filter(|&index| entries[index].status == Status::Ok)
            .reduce(|best, next| if beats(&entries[next], &entries[best]) { next } else { best });
        for index in 0..entries.len() {
            entries[index].ratio = ratio(&entries[0], &entries[index]);
            entries[index].versus_fastest = fastest
                .filter(|_| entries[index].side == Side::Twinloop)
                .and_then(|fastest| ratio(&entries[fastest], &entries[index]));
        }
        Self { workload, fastest_peer: fastest.map(|index| entries[index].name), entries }
    }

    /// The contenders that failed, each with its error.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().filter_map(|entry| match &entry.status {
            Status::Failed(error) => Some((entry.name, error.as_str())),
            _ => None,
        })
    }
}
