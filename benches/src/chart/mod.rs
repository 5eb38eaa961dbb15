//! Results as SVG charts.

mod bars;
mod curves;
mod engines;

use std::fs;
use std::path::Path;

use anyhow::Result;
use plotters::style::RGBColor;

use crate::contender::Side;
use crate::contest::{Contest, Entry};
use crate::report::Report;
use crate::table;
use bars::{Bar, Scale};

const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(0x33, 0x33, 0x33);

/// Colours that differ to colour-blind readers too.
fn colour(name: &str, side: Side) -> RGBColor {
    match side {
        Side::Twinloop if name.starts_with("aio") => RGBColor(0xe6, 0x9f, 0x00),
        Side::Twinloop => RGBColor(0x00, 0x72, 0xb2),
        Side::Peer => RGBColor(0x99, 0x99, 0x99),
        Side::Floor => RGBColor(0xd5, 0xd5, 0xd5),
    }
}

/// Draws a chart for each workload, a summary of them, one of the engines against each other, and
/// one for each style of the sweep.
pub fn draw_all(report: &Report, directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    let file = |name: &str| directory.join(format!("{name}.svg"));
    for contest in &report.workloads {
        let (workload, reference) = (contest.workload, contest.entries[0].name);
        let axis = format!("{}, {reference} over each; longer is better", workload.metric.label());
        let bars: Vec<_> = contest.entries.iter().map(|entry| entry_bar(contest, entry)).collect();
        bars::draw(&file(workload.name), &table::title(&workload), &axis, Scale::Linear, &bars)?;
    }
    let summary: Vec<_> = report.workloads.iter().filter_map(summary_bar).collect();
    if summary.len() > 1 {
        let title = "twinloop's best row against each workload's fastest peer";
        bars::draw(
            &file("summary"),
            title,
            "the peer's cost over ours; longer is better",
            Scale::Linear,
            &summary,
        )?;
    }
    engines::draw(&file("engines"), &report.workloads)?;
    for style in report.sweep.chunk_by(|a, b| a.style == b.style) {
        curves::draw(&file(&format!("sweep-{}", style[0].style)), style)?;
    }
    Ok(())
}

fn entry_bar(contest: &Contest, entry: &Entry) -> Bar {
    let cost = entry.median.map(|median| table::cost(contest.workload.metric, &median));
    Bar {
        label: entry.name.into(),
        colour: colour(entry.name, entry.side),
        ratio: entry.ratio,
        note: cost.unwrap_or_else(|| table::absence(entry).into()),
    }
}

fn summary_bar(contest: &Contest) -> Option<Bar> {
    let ours = contest.entries.iter().filter(|entry| !entry.name.ends_with("-callbacks"));
    let ours = ours.filter_map(|entry| Some((entry, entry.versus_fastest?)));
    let (best, ratio) = ours.max_by(|(_, a), (_, b)| a.median.total_cmp(&b.median))?;
    Some(Bar {
        label: contest.workload.name.into(),
        colour: colour(best.name, best.side),
        ratio: Some(ratio),
        note: format!("{} vs {}", best.name, contest.fastest_peer?),
    })
}
