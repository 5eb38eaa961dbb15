//! Which figure has which name.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::{Histogram, Stats};

/// The media type of what [`encode`] returns: OpenMetrics, the standard form of Prometheus text.
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, its help text, and where a loop has the figure.
type Figure = (&'static str, &'static str, fn(&Stats) -> u64);

const GAUGES: &[Figure] = &[
    ("loops", "Loops that are running", |_| 1),
    ("connections", "Connections that are open, dialling or closing", |it| it.connections as u64),
    ("buffered_bytes", "Bytes of buffer that connections hold", |it| it.buffered as u64),
];

const COUNTERS: &[Figure] = &[
    ("turns", "Turns of the loops", |it| it.turns),
    ("accepted", "Clients accepted", |it| it.accepted),
    ("refused", "Clients turned away at the connection limit", |it| it.refused),
    ("accept_errors", "Times that accepting failed or had to rest", |it| it.accept_errors),
    ("dialled", "Dials that connected", |it| it.dialled),
    ("dials_failed", "Dials that did not connect", |it| it.dials_failed),
    ("detached", "Connections that left for another loop or process", |it| it.detached),
    ("attached", "Connections that came from another loop or process", |it| it.attached),
    ("reads", "Reads that brought bytes", |it| it.reads),
    ("sends", "Sends", |it| it.sends),
    ("read_bytes", "Bytes read", |it| it.bytes_read),
    ("written_bytes", "Bytes handed to the kernel", |it| it.bytes_written),
    ("spliced_bytes", "Bytes that relays moved without copying", |it| it.bytes_spliced),
    ("panics", "Panics in connections' callbacks", |it| it.panics),
];

/// Returns a page of Prometheus text: the counters of `loops` added up, and then the program's
/// `own` metrics. Get `loops` from [`Control::stats`](crate::Control::stats). The histograms need
/// [`measure_times`](crate::Loop::measure_times).
///
/// # Errors
///
/// If a collector in `own` fails.
pub fn encode(loops: &[Stats], own: &Registry) -> Result<String, fmt::Error> {
    let (mut registry, mut page) = (Registry::with_prefix("twinloop"), String::new());
    registry.register_collector(Box::new(Loops(loops.into())));
    text::encode_registry(&mut page, &registry)?;
    text::encode(&mut page, own)?;
    Ok(page)
}

#[derive(Debug)]
struct Loops(Vec<Stats>);

impl Collector for Loops {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        for (name, help, figure) in GAUGES {
            let gauge = ConstGauge::new(self.0.iter().map(figure).sum::<u64>() as i64);
            gauge.encode(page.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        for (name, help, figure) in COUNTERS {
            let counter = ConstCounter::new(self.0.iter().map(figure).sum::<u64>());
            counter.encode(page.encode_descriptor(name, help, None, MetricType::Counter)?)?;
        }

        let help = "Connections that have closed, by reason";
        let mut closes = page.encode_descriptor("closes", help, None, MetricType::Counter)?;
        for (reason, count) in add_up(self.0.iter().map(|it| it.closes.iter())) {
            ConstCounter::new(count).encode(closes.encode_family(&[("reason", reason)])?)?;
        }

        let help = "How long each turn worked";
        let turns = page.encode_descriptor("turn_seconds", help, None, MetricType::Histogram)?;
        self.encode_times(turns, |it| &it.turn_time)?;

        let help = "How long each sync of a file took, and the hooks that output waited for";
        let mut syncs =
            page.encode_descriptor("sync_seconds", help, None, MetricType::Histogram)?;
        self.encode_times(syncs.encode_family(&[("kind", "file")])?, |it| &it.sync_time)?;
        self.encode_times(syncs.encode_family(&[("kind", "before_sleep")])?, |it| &it.hook_time)
    }
}

impl Loops {
    fn encode_times(&self, mut to: MetricEncoder, times: fn(&Stats) -> &Histogram) -> fmt::Result {
        let each = || self.0.iter().map(times);
        let buckets: Vec<_> = add_up(each().map(Histogram::buckets))
            .into_iter()
            .map(|(bound, count)| (bound.map_or(f64::INFINITY, |it| it.as_secs_f64()), count))
            .collect();
        let sum = each().map(|it| it.sum().as_secs_f64()).sum();
        to.encode_histogram::<NoLabelSet>(sum, each().map(Histogram::count).sum(), &buckets, None)
    }
}

/// Adds up rows of counts that have the same keys in the same order.
fn add_up<K>(mut rows: impl Iterator<Item = impl Iterator<Item = (K, u64)>>) -> Vec<(K, u64)> {
    let mut sums: Vec<_> = rows.next().into_iter().flatten().collect();
    for row in rows {
        for (sum, (_, count)) in sums.iter_mut().zip(row) {
            sum.1 += count;
        }
    }
    sums
}
