//! The sweep's results: series of contests, and the points in them that need a look.

use std::fmt;

use serde::Serialize;

use crate::contender::Side;
use crate::contest::Contest;
use crate::stats::Ratio;
use crate::table;
use crate::workload::sweep::Axis;

/// A ratio under this, and surely under 1, is behind.
const BEHIND: f64 = 0.97;
/// A ratio that falls to this share of a neighbouring point's is a cliff. Costs themselves cannot
/// be compared, as the host's speed changes between points.
const CLIFF: f64 = 0.7;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flag {
    Behind,
    Cliff,
}

#[derive(Serialize)]
pub struct Finding {
    pub contender: &'static str,
    pub value: usize,
    pub ratio: f64,
    pub flag: Flag,
}

/// One style along one axis, with a contest for each of its values.
#[derive(Serialize)]
pub struct Series {
    pub style: &'static str,
    pub axis: Axis,
    pub findings: Vec<Finding>,
    pub points: Vec<Contest>,
}

impl Series {
    pub fn new(style: &'static str, axis: Axis, points: Vec<Contest>) -> Self {
        let mut series = Self { style, axis, findings: Vec::new(), points };
        for (contender, ratios) in series.curves() {
            for (index, &value) in axis.values().iter().enumerate() {
                let found = flag(&ratios, index).zip(ratios[index]);
                series.findings.extend(found.map(|(flag, ratio)| Finding {
                    contender,
                    value,
                    ratio: ratio.median,
                    flag,
                }));
            }
        }
        series
    }

    /// Each twinloop contender's ratio to tokio at each point.
    pub fn curves(&self) -> Vec<(&'static str, Vec<Option<Ratio>>)> {
        let ours = self.points[0].entries.iter().filter(|entry| entry.side == Side::Twinloop);
        let ratio = |point: &Contest, name| point.entries.iter().find(|e| e.name == name)?.ratio;
        ours.map(|one| (one.name, self.points.iter().map(|at| ratio(at, one.name)).collect()))
            .collect()
    }
}

fn flag(curve: &[Option<Ratio>], index: usize) -> Option<Flag> {
    let ratio = curve[index]?;
    let at_best = ratio.error().map_or(ratio.upper_quartile, |error| ratio.median * (1.0 + error));
    // A rise is no cliff, so the point after counts only where this one is behind.
    let behind = ratio.median < BEHIND && at_best < 1.0;
    let near = &curve[index.saturating_sub(1)..curve.len().min(index + 1 + usize::from(behind))];
    if near.iter().flatten().any(|other| at_best < other.median * CLIFF) {
        return Some(Flag::Cliff);
    }
    behind.then_some(Flag::Behind)
}

/// Every finding of a sweep, a line each.
pub fn worst_first(sweep: &[Series]) -> String {
    let mut found: Vec<_> = sweep
        .iter()
        .flat_map(|series| series.findings.iter().map(move |one| (series, one)))
        .collect();
    found.sort_by(|(_, a), (_, b)| a.ratio.total_cmp(&b.ratio));
    let lines = found.iter().map(|(series, Finding { contender, value, ratio, flag })| {
        format!(
            "\n{ratio:.2}x {flag:?}: {} on {contender}, {} {value}",
            series.style,
            series.axis.label()
        )
    });
    format!("{} point(s) flagged{}", found.len(), lines.collect::<String>())
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let entries = &self.points[0].entries;
        writeln!(f, "{}: server CPU per message of {} over ours", self.style, entries[0].name)?;
        let header = [self.axis.label()].into_iter().chain(entries.iter().map(|one| one.name));
        let rows = self.axis.values().iter().zip(&self.points).map(|(&value, point)| {
            let cells = point.entries.iter().map(|entry| {
                let found = |one: &&Finding| (one.contender, one.value) == (entry.name, value);
                let mark = match self.findings.iter().find(found).map(|one| one.flag) {
                    Some(Flag::Behind) => "BEHIND ",
                    Some(Flag::Cliff) => "CLIFF ",
                    None => "",
                };
                format!("{mark}{}", table::brief(entry))
            });
            [value.to_string()].into_iter().chain(cells).collect()
        });
        writeln!(f, "\n{}", table::grid(header.collect(), rows))?;
        for (value, point) in self.axis.values().iter().zip(&self.points) {
            for (name, error) in point.failures() {
                writeln!(f, "{name} failed at {value}: {error}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(medians: &[f64], spread: f64) -> Vec<Option<Flag>> {
        let ratio = |&median: &f64| {
            let (lower_quartile, upper_quartile) = (median - spread, median + spread);
            Some(Ratio { median, lower_quartile, upper_quartile, rounds: 25 })
        };
        let curve: Vec<_> = medians.iter().map(ratio).collect();
        (0..curve.len()).map(|index| flag(&curve, index)).collect()
    }

    #[test]
    fn a_fall_is_a_cliff_and_a_rise_is_not() {
        assert_eq!(flags(&[1.0, 2.0, 1.1], 0.01), [None, None, Some(Flag::Cliff)]);
        assert_eq!(flags(&[0.5, 1.0], 0.01), [Some(Flag::Cliff), None]);
    }

    #[test]
    fn behind_means_behind_by_more_than_the_noise() {
        assert_eq!(flags(&[1.0, 0.9], 0.01), [None, Some(Flag::Behind)]);
        assert_eq!(flags(&[1.0, 0.9], 0.3), [None, None]);
    }
}
