//! The grid of the sweep: each way of writing a server, along one dimension at a time.

use super::Workload;
use super::servers::*;
use crate::contender::Contender as C;
use crate::load::{Load, Traffic};

const fn style(name: &'static str, traffic: Traffic, contenders: &'static [C]) -> Workload {
    let load = Load { traffic, connections: 64, size: 64, depth: 1 };
    Workload::new(name, "message", load, contenders)
}

const READERS_AND_WRITERS: &[C] = &[
    C::peer("tokio", TOKIO, "echo --buffer=65536"),
    nio(STREAM, "--buffer=65536"),
    aio(STREAM, "--buffer=65536"),
];

/// Each has tokio first, and the load that an axis then varies.
pub static STYLES: &[Workload] = &[
    style("callbacks", Traffic::Echo, &[TOKIO_LEAN, NIO_ECHO, AIO_ECHO]),
    style("codec", Traffic::Echo, &[TOKIO_BYTES, nio(CODEC, ""), aio(CODEC, "")]),
    style("async", Traffic::Echo, &[TOKIO_LEAN, nio(ASYNC_ECHO, ""), aio(ASYNC_ECHO, "")]),
    style("read-write", Traffic::Echo, READERS_AND_WRITERS),
    style("tls", Traffic::Tls, TLS_ECHOES),
];

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Axis {
    Connections,
    Size,
    Depth,
    Loops,
}

impl Axis {
    pub const ALL: [Self; 4] = [Self::Connections, Self::Size, Self::Depth, Self::Loops];

    pub fn label(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::Size => "message bytes",
            Self::Depth => "pipeline depth",
            Self::Loops => "loops",
        }
    }

    pub fn values(self) -> &'static [usize] {
        match self {
            Self::Connections => &[1, 10, 100, 1_000, 10_000],
            Self::Size => &[16, 256, 4 << 10, 64 << 10, 1 << 20],
            Self::Depth => &[1, 8, 64, 512],
            Self::Loops => &[1, 2],
        }
    }

    pub fn set(self, mut workload: Workload, value: usize) -> Workload {
        match self {
            Self::Connections => workload.load.connections = value,
            // Fewer connections keep a burst of the largest size within a slice.
            Self::Size => (workload.load.size, workload.load.connections) = (value, 16),
            Self::Depth => workload.load.depth = value,
            Self::Loops => workload.loops = value,
        }
        workload
    }
}
