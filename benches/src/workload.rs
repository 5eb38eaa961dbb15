//! The table of workloads.

use std::iter;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::contender::*;
use crate::load::{Load, Traffic::*};
use crate::sample::Metric;

/// A load, the servers that it is put on, and how they are judged.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Workload {
    pub name: &'static str,
    /// What one operation is.
    pub op: &'static str,
    pub load: Load,
    /// The figure that ratios compare.
    pub metric: Metric,
    /// The peer that ratios are taken against.
    #[serde(skip)]
    reference: Contender,
    #[serde(skip)]
    rivals: &'static [Contender],
}

impl Workload {
    /// Every contender, the reference first.
    pub fn contenders(&self) -> impl Iterator<Item = Contender> {
        iter::once(self.reference).chain(self.rivals.iter().copied())
    }

    /// Looks a workload up by name on the command line.
    pub fn parser() -> impl TypedValueParser<Value = &'static Self> {
        PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)).map(|name| {
            WORKLOADS.iter().find(|workload| workload.name == name).expect("a listed name")
        })
    }
}

const ECHOES: &[Contender] = &[TOKIO_LEAN, NIO_ECHO, AIO_ECHO, FLOOR_ECHO];
const LOW_LATENCY: &[Contender] = &[NIO_ECHO, AIO_ECHO, NIO_BUSY, AIO_BUSY, FLOOR_ECHO, FLOOR_SPIN];

pub static WORKLOADS: &[Workload] = &[
    Workload {
        name: "ping-pong",
        op: "round trip",
        load: Load { traffic: Echo, connections: 256, size: 64, depth: 1 },
        metric: Metric::Cpu,
        reference: TOKIO_ECHO,
        rivals: ECHOES,
    },
    Workload {
        name: "ping-pong-5k",
        op: "round trip",
        load: Load { traffic: Echo, connections: 5_000, size: 64, depth: 1 },
        metric: Metric::Cpu,
        reference: TOKIO_ECHO,
        rivals: ECHOES,
    },
    Workload {
        name: "echo-64k",
        op: "round trip",
        load: Load { traffic: Echo, connections: 16, size: 64 * 1024, depth: 1 },
        metric: Metric::Cpu,
        reference: TOKIO_LEAN,
        rivals: &[TOKIO_ECHO_LARGE, NIO_ECHO, AIO_ECHO, FLOOR_ECHO],
    },
    Workload {
        name: "latency",
        op: "round trip",
        load: Load { traffic: Echo, connections: 1, size: 64, depth: 1 },
        metric: Metric::P50,
        reference: TOKIO_ECHO,
        rivals: LOW_LATENCY,
    },
    Workload {
        name: "latency-paced",
        op: "round trip",
        load: Load {
            traffic: Paced { bursts_per_second: 10_000 },
            connections: 1,
            size: 64,
            depth: 1,
        },
        metric: Metric::P50,
        reference: TOKIO_ECHO,
        rivals: LOW_LATENCY,
    },
    Workload {
        name: "lines",
        op: "line",
        load: Load { traffic: Echo, connections: 64, size: 32, depth: 128 },
        metric: Metric::Cpu,
        reference: TOKIO_FORWARD,
        rivals: &[TOKIO_SEND, TOKIO_BYTES, NIO_LINES, AIO_LINES, FLOOR_ECHO],
    },
    Workload {
        name: "idle",
        op: "connection",
        load: Load { traffic: Idle, connections: 10_000, size: 32, depth: 1 },
        metric: Metric::Memory,
        reference: TOKIO_LEAN,
        rivals: &[TOKIO_ECHO, TOKIO_FORWARD, NIO_LINES, AIO_LINES, FLOOR_ECHO],
    },
    Workload {
        name: "connect",
        op: "connection",
        load: Load { traffic: Connect, connections: 32, size: 64, depth: 1 },
        metric: Metric::Cpu,
        reference: TOKIO_ECHO,
        rivals: ECHOES,
    },
    Workload {
        name: "fan-out",
        op: "delivery",
        load: Load { traffic: FanOut, connections: 1_000, size: 64, depth: 32 },
        metric: Metric::Cpu,
        reference: TOKIO_BATCHED,
        rivals: &[TOKIO_BROADCAST, TOKIO_CHUNKED, NIO_CHAT, AIO_CHAT, FLOOR_FAN_OUT],
    },
    Workload {
        name: "relay",
        op: "GB",
        load: Load { traffic: RelayBulk, connections: 4, size: 256 * 1024, depth: 64 },
        metric: Metric::Cpu,
        reference: TOKIO_RELAY,
        rivals: &[NIO_PROXY, AIO_PROXY, FLOOR_SPLICE],
    },
    Workload {
        name: "relay-small",
        op: "round trip",
        load: Load { traffic: RelayEcho, connections: 64, size: 64, depth: 1 },
        metric: Metric::Cpu,
        reference: TOKIO_RELAY,
        rivals: &[NIO_PROXY, AIO_PROXY, FLOOR_SPLICE, FLOOR_COPY],
    },
];
