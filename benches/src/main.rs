//! twinloop's benchmark harness, for Linux. `cargo xtask bench` builds the servers and starts it.
//!
//! `workload` has the tables of what is measured. A `contest` interleaves a
//! workload's contenders; each has a `trial`, a process that starts its server, puts slices of
//! a `load` on it and `probe`s it.

#![forbid(unsafe_code)]

mod chart;
mod command;
mod contender;
mod contest;
mod database;
mod helper;
mod host;
mod launch;
mod load;
mod probe;
mod process;
mod progress;
mod report;
mod sample;
mod stats;
mod sweep;
mod table;
mod trial;
mod workload;

use clap::Parser;

/// Measures twinloop beside its peers, on loopback.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    compare: command::compare::Compare,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Put one workload's load on a server that is already running.
    Load(command::load::Generate),
    /// Serve the harness as one contender's generator.
    #[command(hide = true)]
    Trial,
    /// Keep a MariaDB for the harness.
    #[command(hide = true)]
    Database,
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    match cli.command {
        Some(Command::Load(generate)) => generate.run(),
        Some(Command::Trial) => trial::serve(),
        Some(Command::Database) => database::serve(),
        None => cli.compare.run(),
    }
}
