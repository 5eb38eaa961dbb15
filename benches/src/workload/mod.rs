//! What is measured: loads, and the servers that each is put on.

mod servers;
pub mod sweep;
mod table;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::contender::Contender;
use crate::load::Load;
use crate::sample::Metric;
pub use table::WORKLOADS;

/// A load, the servers that it is put on, and how they are judged.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Workload {
    pub name: &'static str,
    /// What one operation is.
    pub op: &'static str,
    pub load: Load,
    /// How many loops each server runs.
    pub loops: usize,
    /// The figure that ratios compare.
    pub metric: Metric,
    /// The first is the peer that ratios are taken against.
    #[serde(skip)]
    pub contenders: &'static [Contender],
}

impl Workload {
    const fn new(
        name: &'static str,
        op: &'static str,
        load: Load,
        contenders: &'static [Contender],
    ) -> Self {
        Self { name, op, load, loops: 1, metric: Metric::Cpu, contenders }
    }

    const fn judged_by(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    /// Looks one of `table` up by name on the command line.
    pub fn parser(table: &'static [Self]) -> impl TypedValueParser<Value = &'static Self> {
        PossibleValuesParser::new(table.iter().map(|workload| workload.name))
            .map(|name| table.iter().find(|workload| workload.name == name).expect("a listed name"))
    }
}
