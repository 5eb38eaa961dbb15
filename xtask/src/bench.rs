//! `cargo xtask bench`: build everything that is measured, then start the harness.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::project::{self, cargo, run};

#[derive(clap::Args)]
pub struct Bench {
    /// Passed on to the harness.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let target = project::target_dir()?;
        build(&["--workspace", "--bins", "--examples"], &target)?;
        // The harness finds the peers here, relative to its own executable.
        build(&["--manifest-path", "benches/peers/Cargo.toml"], &target.join("peers"))?;
        run(Command::new(target.join("release/twinloop-bench")).args(self.args))
    }
}

fn build(what: &[&str], target: &Path) -> Result<()> {
    run(cargo().args(["build", "--release"]).args(what).arg("--target-dir").arg(target))
}
