//! Load from `redis-benchmark`, which is run once for each slice.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::meter::{Meter, Tally};
use super::{Driver, Load, Loopback, Traffic};

pub const PROGRAM: &str = "redis-benchmark";
/// A run opens its connections anew, so it lasts about this many windows to dilute that.
const WINDOWS_PER_RUN: f64 = 4.0;
/// Rough costs, which only size a run. Every contender gets the same number of commands.
const SECONDS_PER_BURST: f64 = 8e-6;
const SECONDS_PER_COMMAND: f64 = 0.4e-6;

pub struct Redis {
    load: Load,
    server: Loopback,
}

impl Redis {
    /// Sets the key, so that a GET finds a value.
    pub fn open(load: Load, server: Loopback) -> Result<Self> {
        let this = Self { load, server };
        this.run("set", &Meter::start(Duration::ZERO, Duration::from_secs(10)))?;
        Ok(this)
    }

    fn run(&self, test: &str, meter: &Meter) -> Result<Tally> {
        let Load { connections, size, depth, .. } = self.load;
        let wave = connections as f64 * (SECONDS_PER_BURST + depth as f64 * SECONDS_PER_COMMAND);
        let waves = (meter.length().as_secs_f64() * WINDOWS_PER_RUN / wave) as usize + 1;
        let (commands, addr) = (waves * connections * depth, self.server.addr());
        let limit = meter.time_left().unwrap_or_default() * WINDOWS_PER_RUN as u32;
        let args = format!(
            "--foreground {} {PROGRAM} --csv -h {} -p {} -t {test} -c {connections} -P {depth} \
             -d {size} -n {commands}",
            limit.as_secs() + 1,
            addr.ip(),
            addr.port(),
        );
        let output = Command::new("timeout").args(args.split(' ')).output()?;
        let complaint = output.stderr.trim_ascii().escape_ascii();
        ensure!(output.status.success(), "{PROGRAM} failed ({}): {complaint}", output.status);
        parse(&String::from_utf8_lossy(&output.stdout), commands as u64)
            .with_context(|| format!("{PROGRAM} gave no figures; it must be version 6.2 or later"))
    }
}

fn parse(csv: &str, messages: u64) -> Option<Tally> {
    let (headings, figures) = csv.trim().split_once('\n')?;
    let figure = |heading: &str| -> Option<f64> {
        let column = headings.split(',').position(|cell| cell.trim_matches('"') == heading)?;
        figures.split(',').nth(column)?.trim_matches('"').parse().ok()
    };
    Some(Tally {
        messages,
        elapsed: Duration::try_from_secs_f64(messages as f64 / figure("rps")?).ok()?,
        p50_ns: figure("p50_latency_ms")? * 1e6,
        p99_ns: figure("p99_latency_ms")? * 1e6,
    })
}

impl Driver for Redis {
    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        let test = if self.load.traffic == Traffic::RedisGet { "get" } else { "set" };
        meter.adopt(self.run(test, meter)?);
        Ok(())
    }

    /// No connection outlasts a run, so there is nothing to warm.
    fn warm_up(&mut self, _: &mut Meter) -> Result<()> {
        Ok(())
    }
}
