//! Random programs. A seed makes a [`Program`], actors play it on simulated or real loops, and
//! every callback is checked against a model of what the library promises.

mod actor;
mod program;
mod proxy;
mod run;
mod script;
mod side;
mod stage;

use std::collections::BTreeMap;
use std::panic::{self, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use twinloop::EngineKind;

use self::program::Program;
use self::stage::Report;

/// Set by any failed assertion, even one that the loop has contained.
static PANICKED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// The first seed. Alone, it runs that seed and prints the hash of its events.
    #[arg(long)]
    seed: Option<u64>,
    /// How many seeds to run [default: 1000, or 1 with --seed]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    /// How many of them, from the first, also run on nio and aio.
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    real: u64,
    /// Print each program, and its steps and events.
    #[arg(long)]
    show: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICKED.store(true, Relaxed);
            print(info);
        }));

        if self.show {
            let log = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
            log.without_time().with_target(false).with_level(false).init();
        }

        let first = self.seed.unwrap_or(0);
        let count = self.seeds.unwrap_or(if self.seed.is_some() { 1 } else { 1000 });
        let last = first.checked_add(count - 1).context("the last seed would pass 2^64")?;
        let engines = if self.real > 0 { twinloop_testkit::engines() } else { Vec::new() };
        let (mut bytes, mut endings) = (0, BTreeMap::<_, u64>::new());
        for seed in first..=last {
            let program = Program::new(seed);
            if self.show {
                println!("{program:?}");
            }
            let real = if seed - first < self.real { &engines[..] } else { &[] };
            let (trace, report) = check(&program, real).with_context(|| {
                format!("seed {seed} failed; replay it with `cargo xtask sim --seed {seed}`")
            })?;
            if self.seed.is_some() && count == 1 {
                println!("trace {trace:016x}");
            }
            bytes += report.bytes;
            report.endings.into_iter().for_each(|how| *endings.entry(how).or_default() += 1);
        }

        let connections: u64 = endings.values().sum();
        println!("{count} seeds clean on sim: {connections} connections, {bytes} bytes checked");
        endings.iter().for_each(|(how, count)| println!("{count:>10}  {how}"));
        for engine in engines {
            println!("{} seeds clean on {engine}, with the same outcomes", self.real.min(count));
        }
        Ok(())
    }
}

fn check(program: &Program, real: &[EngineKind]) -> Result<(u64, Report)> {
    let (trace, report) = attempt("sim", || run::simulated(program))?;
    for &engine in real {
        let fixed = attempt(&engine.to_string(), || run::real(program, engine))?.fixed;
        ensure!(fixed == report.fixed, "sim gave {:?}, but {engine} gave {fixed:?}", report.fixed);
    }
    Ok((trace, report))
}

fn attempt<T>(engine: &str, run: impl FnOnce() -> T + panic::UnwindSafe) -> Result<T> {
    match catch_unwind(run) {
        Ok(result) if !PANICKED.load(Relaxed) => Ok(result),
        _ => bail!("a promise was broken on {engine}, as shown above"),
    }
}
