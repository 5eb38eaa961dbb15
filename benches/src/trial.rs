//! One run of one load on a freshly started server.

use std::process::Command;

use anyhow::Result;

use crate::contender::Contender;
use crate::host::{self, Cores};
use crate::load::{Load, Loopback, Target, Timing, Upstream};
use crate::probe::{SyscallProbe, UsageProbe};
use crate::process::{Process, start_server};
use crate::sample::Sample;

pub struct Trial<'a> {
    load: &'a Load,
    server: Process,
    target: Target,
}

impl<'a> Trial<'a> {
    pub fn start(load: &'a Load, contender: &Contender, cores: Cores) -> Result<Self> {
        host::reserve_descriptors(load)?;
        let mut command = Command::new(contender.path()?);
        command.args(contender.args);
        let relayed = load.traffic.is_relayed();
        let upstream = relayed.then(|| Upstream::bind(Loopback::ANY_PORT)).transpose()?;
        if let Some(upstream) = &upstream {
            command.args(["--upstream", &upstream.addr()?.to_string()]);
        }
        let (server, addr) = cores.on_server_core(|| start_server(&mut command))?;
        Ok(Self { load, server, target: Target { server: addr, upstream } })
    }

    pub fn measure(self, timing: Timing) -> Result<Sample> {
        let mut probe = UsageProbe::new(self.server.pid());
        let tally = self.load.run(&self.target, timing, &mut probe)?;
        Ok(Sample::new(self.load, &tally, probe.usage))
    }

    pub fn syscalls_per_op(self, timing: Timing) -> Result<f64> {
        let mut probe = SyscallProbe::attach(self.server.pid())?;
        let tally = self.load.run(&self.target, timing, &mut probe)?;
        Ok(probe.finish()? as f64 / self.load.ops(tally.messages))
    }
}
