//! `cargo xtask interop`: the tests that need other people's programs.

use anyhow::Result;

use crate::project::{self, cargo};

/// Runs each package's test `interop`, on the same build as the ordinary tests.
pub fn run() -> Result<()> {
    let test = ["test", "--workspace", "--all-features"];
    // Naming one test would leave the examples that it starts unbuilt.
    project::run(cargo().args(test).args(["--no-run", "--quiet"]))?;
    project::run(cargo().args(test).args(["--test", "interop", "--no-fail-fast"]))
}
