use std::io::{self, Write};

use serde_json::json;
use twinloop::{EngineKind, EngineOptions, engine};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> twinloop::Result<()> {
    let start = |kind| engine::open(kind, &EngineOptions::new()).map(|found| found.engine.name());
    let auto = start(EngineKind::Auto);
    let faults = [EngineKind::Nio, EngineKind::Aio].map(|kind| (kind, start(kind).err()));

    let mut out = io::stdout();
    if args.json {
        let mut report = json!({ "auto": auto.as_ref().ok() });
        for (kind, fault) in faults {
            let reason = fault.map(|fault| fault.to_string());
            report[kind.to_string()] = json!({ "available": reason.is_none(), "reason": reason });
        }
        writeln!(out, "{report}")?;
    } else {
        for (kind, fault) in faults {
            match fault {
                None => writeln!(out, "{kind}: available")?,
                Some(fault) => writeln!(out, "{kind}: unavailable: {fault}")?,
            }
        }
        writeln!(out, "auto: {}", auto.as_ref().unwrap_or(&"none"))?;
    }
    Ok(auto.map(drop)?)
}
