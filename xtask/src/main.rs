//! Project chores, run as `cargo xtask`. Each subcommand has a file of its own.

mod bench;
mod project;

use clap::Parser;

/// Project chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the servers and their peers, then compare them (`bench --help` lists the options).
    #[command(disable_help_flag = true)]
    Bench(bench::Bench),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(bench) => bench.run(),
    }
}
