//! One engine against the other, over network and disk workloads.

use std::path::Path;

use anyhow::Result;

use super::bars::{self, Bar, Scale};
use super::colour;
use crate::contender::Side;
use crate::contest::Contest;

const WORKLOADS: &[&str] = &[
    "ping-pong",
    "ping-pong-5k",
    "echo-64k",
    "latency",
    "lines",
    "connect",
    "fan-out",
    "relay",
    "udp",
    "file-cached",
    "file-direct",
    "kv-aof",
];

/// Draws nothing unless one of the workloads ran on both engines.
pub fn draw(path: &Path, contests: &[Contest]) -> Result<()> {
    let find = |name: &&str| contests.iter().find(|contest| contest.workload.name == *name);
    let bars: Vec<_> = WORKLOADS.iter().filter_map(find).filter_map(bar).collect();
    if bars.is_empty() {
        return Ok(());
    }
    let axis = "nio's cost over aio's; aio is cheaper to the right of 1";
    bars::draw(path, "aio against nio", axis, Scale::Logarithmic, &bars)
}

/// A bar has the colour of the cheaper engine.
fn bar(contest: &Contest) -> Option<Bar> {
    let entry = |name| contest.entries.iter().find(|entry| entry.name == name);
    let metric = contest.workload.metric;
    let ratio = entry("nio")?.cost_over(entry("aio")?, metric)?;
    Some(Bar {
        label: contest.workload.name.into(),
        colour: colour(if ratio.median > 1.0 { "aio" } else { "nio" }, Side::Twinloop),
        ratio: Some(ratio),
        note: metric.label().into(),
    })
}
