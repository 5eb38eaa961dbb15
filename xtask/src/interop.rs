//! `cargo xtask interop`: the tests that need other people's programs.

use anyhow::{Result, ensure};

use crate::project::{self, cargo};

/// Each has a test `interop` behind a feature of the same name.
const PACKAGES: [&str; 3] = ["twinloop-kv", "twinloop-mysql-proxy", "twinloop-examples"];

/// Tests every package, even after one has failed.
pub fn run() -> Result<()> {
    let fails = |package: &&str| {
        let mut test = cargo();
        test.args([
            "test",
            "--release",
            "-p",
            package,
            "--features",
            "interop",
            "--test",
            "interop",
        ]);
        project::run(&mut test).inspect_err(|error| eprintln!("{error:#}")).is_err()
    };
    let failed = Vec::from_iter(PACKAGES.into_iter().filter(fails));
    ensure!(failed.is_empty(), "the interop tests of {} failed", failed.join(" and "));
    Ok(())
}
