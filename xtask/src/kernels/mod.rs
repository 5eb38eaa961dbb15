//! `cargo xtask kernels`: the tests on real, older kernels, so that their io_uring paths run.
//!
//! QEMU emulates in software, which needs no rights. The guest has no disk and no network.

mod debian;
mod initramfs;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::project::{self, cargo, output};
use crate::suites::SUITES;

/// The programs that it runs, and the Debian packages that have them.
const TOOLS: [(&str, &str); 6] = [
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("busybox", "busybox-static"),
    ("apt-get", "apt"),
    ("dpkg-deb", "dpkg"),
    ("ldd", "libc-bin"),
    ("timeout", "coreutils"),
];

/// Tests that suit emulation badly. The first bounds its CPU time; the others take minutes.
const UNSUITED: [&str; 6] = [
    "a_blocked_send_to_a_half_closed_peer_costs_nothing",
    "a_client_that_writes_everything_first",
    "a_server_restarts_a_thousand_times",
    "connect_and_reset_cycles",
    "thousands_of_clients",
    "thousands_time_out",
];

#[derive(clap::Args)]
pub struct Kernels {
    /// The kernel series to boot.
    #[arg(default_values = ["6.1", "6.12"])]
    series: Vec<String>,
    /// Run only the tests whose names contain this. The default picks those that run on aio.
    #[arg(long, default_value = "::aio")]
    filter: String,
    /// Also run the few tests that take minutes under emulation, or need a quiet machine.
    #[arg(long)]
    all: bool,
    /// How long each guest may run.
    #[arg(long, default_value_t = 1800)]
    seconds: u32,
}

impl Kernels {
    pub fn run(self) -> Result<()> {
        check_tools()?;
        let dir = project::target_dir()?.join("kernels");
        fs::create_dir_all(&dir)?;
        let images = self.series.iter().map(|series| debian::kernel(series, &dir));
        let images = images.collect::<Result<Vec<_>>>()?;
        let skips = UNSUITED.into_iter().filter(|_| !self.all).flat_map(|name| ["--skip", name]);
        let args = Vec::from_iter(skips.chain([&*self.filter]));
        let initramfs = initramfs::build(&build_tests()?, &args, &dir)?;
        for (series, image) in self.series.iter().zip(images) {
            let start = Instant::now();
            let passed =
                self.boot(&image, &initramfs).with_context(|| format!("Linux {series}"))?;
            println!("Linux {series}: {passed} tests passed in {:.0?}", start.elapsed());
        }
        Ok(())
    }

    /// Shows the guest's console, and returns how many tests passed.
    fn boot(&self, image: &Path, initramfs: &Path) -> Result<u32> {
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", &self.seconds.to_string(), "qemu-system-x86_64"]);
        qemu.args(["-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "2G", "-nic", "none"]);
        qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]);
        qemu.arg("-kernel").arg(image).arg("-initrd").arg(initramfs);
        // On a busy host the boot-time check of the timer fails, and the kernel panics.
        qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check"]);
        let mut guest = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let (mut passed, mut verdict) = (0, false);
        for line in BufReader::new(guest.stdout.take().expect("it is piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            println!("{line}");
            let count = line.strip_prefix("test result: ok. ").and_then(|s| s.split(' ').next());
            passed += count.and_then(|count| count.parse().ok()).unwrap_or(0);
            verdict |= line == initramfs::ALL_PASSED;
        }
        let status = guest.wait()?;
        ensure!(status.code() != Some(124), "the guest still ran after {} s", self.seconds);
        ensure!(verdict, "the tests did not all pass, as shown above");
        ensure!(passed > 0, "no test's name contains {:?}", self.filter);
        Ok(passed)
    }
}

fn find_tool(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

fn check_tools() -> Result<()> {
    let host = (env::consts::OS, env::consts::ARCH);
    ensure!(host == ("linux", "x86_64"), "this task needs Debian on x86-64");
    let missing = TOOLS.into_iter().filter(|(tool, _)| find_tool(tool).is_none());
    let (tools, packages): (Vec<_>, Vec<_>) = missing.unzip();
    ensure!(
        tools.is_empty(),
        "cannot find {}: on Debian, run `apt-get install {}`",
        tools.join(", "),
        packages.join(" ")
    );
    Ok(())
}

/// Builds the suites, and returns their executables.
fn build_tests() -> Result<Vec<PathBuf>> {
    let mut tests = Vec::new();
    for suite in SUITES {
        let mut build = cargo();
        build.args(["test", "--no-run", "--message-format=json-render-diagnostics"]).args(suite);
        for line in output(&mut build)?.lines() {
            let message: serde_json::Value = serde_json::from_str(line)?;
            tests.extend(message["executable"].as_str().map(PathBuf::from));
        }
    }
    Ok(tests)
}
