//! The machine: its cores, its descriptor limit and its description.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

use crate::load::Load;

const THIS_THREAD: Pid = Pid::from_raw(0);
/// Descriptors for listeners, pollers, pipes and the like.
const SPARE_DESCRIPTORS: u64 = 64;

/// The core of the generator and that of the server.
#[derive(Clone, Copy, serde::Deserialize, serde::Serialize)]
pub struct Cores {
    pub generator: usize,
    pub server: usize,
    /// For a server's second loop. With only two cores it is the server's own again.
    pub spare: usize,
}

impl Cores {
    /// Takes the first and last of the allowed cores, and pins this thread to the first.
    pub fn claim() -> Result<Self> {
        let set = sched_getaffinity(THIS_THREAD)?;
        let allowed: Vec<_> = (0..CpuSet::count()).filter(|&n| set.is_set(n) == Ok(true)).collect();
        let [generator, .., server] = allowed[..] else {
            bail!("two cores are needed: on one, the server is charged for the generator's work");
        };
        pin(&[generator])?;
        Ok(Self { generator, server, spare: allowed[1.max(allowed.len() - 2)] })
    }

    /// Runs `start` on the server's cores, so that the processes it starts stay there.
    pub fn on_server_cores<T>(self, loops: usize, start: impl FnOnce() -> Result<T>) -> Result<T> {
        pin(&[self.server, self.spare][..loops.min(2)])?;
        let started = start();
        pin(&[self.generator])?;
        started
    }
}

/// Confines this thread to these cores.
pub fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores
        .iter()
        .try_for_each(|&core| set.set(core))
        .and_then(|()| sched_setaffinity(THIS_THREAD, &set))
        .with_context(|| format!("cannot pin to cores {cores:?}"))
}

/// Raises the soft descriptor limit, which servers inherit, and checks that `load` fits under it.
pub fn reserve_descriptors(load: &Load) -> Result<()> {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit)
        .context("cannot raise the descriptor limit")?;
    let sides = if load.traffic.is_relayed() { 2 } else { 1 };
    let needed =
        (load.connections + load.traffic.idle_connections()) as u64 * sides + SPARE_DESCRIPTORS;
    ensure!(needed <= limit, "{needed} descriptors are needed, but `ulimit -Hn` is {limit}");
    Ok(())
}

/// The processor and the kernel, for the head of a report.
pub fn describe() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let cpuinfo = read("/proc/cpuinfo");
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or("unknown processor", |(_, model)| model);
    format!("{model}, Linux {}", read("/proc/sys/kernel/osrelease").trim())
}
