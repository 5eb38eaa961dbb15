//! The table of workloads.

use super::Workload as W;
use super::servers::*;
use crate::contender::Contender as C;
use crate::launch::Dialect;
use crate::load::Load;
use crate::load::Traffic::{self, *};
use crate::sample::Metric::{Memory, P50, P99, Time};

const KIB: usize = 1024;

const fn load(traffic: Traffic, connections: usize, depth: usize, size: usize) -> Load {
    Load { traffic, connections, size, depth }
}

const CROWDED_ECHOES: &[C] = &[
    TOKIO_ECHO,
    TOKIO_LEAN,
    COMPIO_ECHO,
    C::peer("compio-pooled", COMPIO, "echo-pooled --buffers=8192"),
    MONOIO_ECHO,
    C::peer("ringline", RINGLINE, "echo --buffers=8192 --buffer=1024"),
    NIO_ECHO,
    AIO_ECHO,
    FLOOR_ECHO,
];

const BULK_ECHOES: &[C] = &[
    TOKIO_LEAN,
    C::peer("tokio", TOKIO, "echo --buffer=131072"),
    C::peer("compio", COMPIO, "echo --buffer=131072"),
    C::peer("monoio", MONOIO, "echo --buffer=131072"),
    C::peer("ringline", RINGLINE, "echo --buffers=64 --buffer=65536"),
    C::peer("ringline-direct", RINGLINE, "echo-direct --buffers=32 --buffer=65536"),
    NIO_ECHO,
    AIO_ECHO,
    FLOOR_ECHO,
];

const LINE_SERVERS: &[C] = &[
    TOKIO_FORWARD,
    C::peer("tokio-send", TOKIO, "lines-send"),
    TOKIO_BYTES,
    C::peer("tokio-by-hand", TOKIO, "lines-by-hand"),
    C::peer("compio-by-hand", COMPIO, "lines"),
    C::peer("monoio-by-hand", MONOIO, "lines"),
    C::peer("ringline-by-hand", RINGLINE, "lines --buffers=128"),
    nio(LINES, ""),
    aio(LINES, ""),
    FLOOR_ECHO,
];

const LONG_LINE_SERVERS: &[C] =
    &[TOKIO_FORWARD, TOKIO_BYTES, nio(LINES, ""), aio(LINES, ""), FLOOR_ECHO];

const IDLERS: &[C] = &[
    TOKIO_LEAN,
    TOKIO_ECHO,
    TOKIO_FORWARD,
    COMPIO_POOLED,
    MONOIO_ECHO,
    C::peer("ringline", RINGLINE, "echo --accumulator=64"),
    nio(LINES, ""),
    aio(LINES, ""),
    FLOOR_ECHO,
];

const SPARSE_ECHOES: &[C] =
    &[TOKIO_ECHO, COMPIO_ECHO, MONOIO_ECHO, RINGLINE_ECHO, NIO_ECHO, AIO_ECHO, FLOOR_ECHO];

const CHATS: &[C] = &[
    C::peer("tokio-batched", TOKIO, "chat --batch=writes"),
    C::peer("tokio-broadcast", TOKIO, "chat --batch=none"),
    C::peer("tokio-chunked", TOKIO, "chat --batch=reads"),
    nio(CHAT, ""),
    aio(CHAT, ""),
    C::floor("floor", FLOOR, "fan-out"),
];

const UDP_ECHOES: &[C] = &[
    C::peer("tokio", UDP_PEER, "tokio"),
    C::peer("quinn-udp", UDP_PEER, "quinn"),
    nio(UDP_ECHO, ""),
    aio(UDP_ECHO, ""),
    C::floor("floor", UDP_PEER, "floor"),
];

macro_rules! timer_servers {
    ($args:literal) => {
        &[
            C::peer("tokio-sleep", TOKIO, concat!("timers ", $args)),
            C::peer("tokio-queue", TOKIO, concat!("timers --queue ", $args)),
            nio(TIMERS, $args),
            aio(TIMERS, $args),
        ]
    };
}

/// The contenders that make `$trips` round trips a line, `$in_flight` at once.
macro_rules! round_trips {
    ($trips:literal, $in_flight:literal) => {
        round_trips!(concat!("--trips=", $trips, " --in-flight=", $in_flight))
    };
    ($args:expr) => {
        &[
            C::peer("tokio-oneshot", TOKIO, concat!("channel --oneshot ", $args)),
            C::peer("tokio-recv-many", TOKIO, concat!("channel ", $args)),
            nio(CHANNELS, $args),
            aio(CHANNELS, $args),
            nio(CHANNELS, concat!("--by=post ", $args)).named("nio-post"),
            aio(CHANNELS, concat!("--by=post ", $args)).named("aio-post"),
            aio(CHANNELS, concat!("--by=task ", $args)).named("aio-task"),
        ]
    };
}

/// As `async_servers`, and tokio also with as few blocking threads as twinloop has on one core.
macro_rules! async_blockers {
    ($args:literal) => {
        &[
            C::peer("tokio", TOKIO_ASYNC, $args),
            C::peer("tokio-4-threads", TOKIO_ASYNC, concat!($args, " --blocking-threads=4")),
            nio(ASYNC, $args),
            aio(ASYNC, $args),
        ]
    };
}

const CACHED_READERS: &[C] = &[
    C::peer("tokio", FILE_PEER, "tokio"),
    C::peer("compio", FILE_PEER, "compio"),
    C::peer("glommio", FILE_PEER, "glommio"),
    nio(DISK, ""),
    aio(DISK, ""),
    C::floor("floor", FILE_PEER, "floor"),
];

const DIRECT_READERS: &[C] = &[
    C::peer("tokio", FILE_PEER, "tokio --direct"),
    C::peer("compio", FILE_PEER, "compio --direct"),
    C::peer("glommio", FILE_PEER, "glommio --direct"),
    nio(DISK, "--direct"),
    aio(DISK, "--direct"),
];

const ASYNC_ECHOES: &[C] = &[
    TOKIO_ECHO,
    nio(ASYNC_ECHO, ""),
    aio(ASYNC_ECHO, ""),
    nio(STREAM, "").named("nio-read-write"),
    aio(STREAM, "").named("aio-read-write"),
    NIO_ECHO.named("nio-callbacks"),
    AIO_ECHO.named("aio-callbacks"),
];

const ASYNC_UDP_ECHOES: &[C] =
    &[C::peer("tokio", UDP_PEER, "tokio"), nio(ASYNC_UDP, ""), aio(ASYNC_UDP, "")];

const WEB_SERVERS: &[C] = &[
    C::peer("tokio", TOKIO, "http"),
    C::peer("tokio-http1", TOKIO, "http1"),
    nio(HYPER, ""),
    aio(HYPER, ""),
];

const HTTP2_SERVERS: &[C] = &[C::peer("tokio", TOKIO, "http"), nio(HYPER, ""), aio(HYPER, "")];

const PAGE_SERVERS: &[C] = &[C::peer("tokio", TOKIO, "page"), nio(PAGE, ""), aio(PAGE, "")];

const FILE_SERVERS: &[C] =
    &[C::installed("nginx", "nginx", Dialect::Nginx), nio(FILE_SERVER, ""), aio(FILE_SERVER, "")];

const FLOODED_ECHOES: &[C] = &[TOKIO_LEAN, NIO_ECHO, AIO_ECHO];

const LONE_BORROWERS: &[C] = &[
    C::peer("deadpool", TOKIO, "pool --askers=1"),
    nio(POOL, "--askers=1"),
    aio(POOL, "--askers=1"),
    nio(POOL, "--askers=1 --try").named("nio-try"),
    aio(POOL, "--askers=1 --try").named("aio-try"),
];

const RIVAL_BORROWERS: &[C] = &[
    C::peer("deadpool", TOKIO, "pool --askers=100"),
    nio(POOL, "--askers=100"),
    aio(POOL, "--askers=100"),
];

const SIMULATORS: &[C] = &[C::peer("turmoil", TURMOIL, ""), nio(SIM, "").named("sim")];

const MYSQL_PROXIES: &[C] =
    &[HAPROXY, nio(MYSQL_PROXY, "--user=sbtest"), aio(MYSQL_PROXY, "--user=sbtest")];

const fn frame_servers(codec: &'static str) -> [C; 3] {
    [C::peer("tokio", TOKIO, "frames"), nio(CODEC, codec), aio(CODEC, codec)]
}

const OFFLOADERS: &[C] = &[
    C::peer("tokio", TOKIO, "offload"),
    C::peer("tokio-4-threads", TOKIO, "offload --blocking-threads=4"),
    nio(HANDOVER, "offload"),
    aio(HANDOVER, "offload"),
];

const fn handover_servers(way: &'static str) -> [C; 3] {
    [C::peer("tokio", TOKIO, way), nio(HANDOVER, way), aio(HANDOVER, way)]
}

const HEADER_PASSERS: &[C] = &[
    HAPROXY,
    nio(TWINLOOP, "proxy --accept-proxy --send-proxy=v1"),
    aio(TWINLOOP, "proxy --accept-proxy --send-proxy=v1"),
];

/// The log has no peer, so ratios are taken against its floor.
const fn log_servers(args: &'static str) -> [C; 3] {
    [C::floor("floor", LOG_FLOOR, args), nio(LOG, args), aio(LOG, args)]
}

const TRIP: &str = "round trip";
/// One client, each of whose lines makes the server do a batch of work by itself.
const BATCHES: Load = load(Echo, 1, 1, 16);
const PACED: Traffic = Paced { bursts_per_second: 10_000 };

pub static WORKLOADS: &[W] = &[
    W::new("ping-pong", TRIP, load(Echo, 256, 1, 64), ECHOES),
    W::new("ping-pong-5k", TRIP, load(Echo, 5_000, 1, 64), CROWDED_ECHOES),
    W::new("echo-64k", TRIP, load(Echo, 16, 1, 64 * KIB), BULK_ECHOES),
    W::new("latency", TRIP, load(Echo, 1, 1, 64), LOW_LATENCY).judged_by(P50),
    W::new("latency-paced", TRIP, load(PACED, 1, 1, 64), LOW_LATENCY).judged_by(P50),
    W::new("lines", "line", load(Echo, 64, 128, 32), LINE_SERVERS),
    W::new("long-line", "line", load(Trickle, 1, 1, 64 * KIB * KIB), LONG_LINE_SERVERS),
    W::new("length-codec", "frame", load(Frames, 64, 128, 32), &frame_servers("--codec=length")),
    W::new("tokio-codec", "frame", load(Frames, 64, 128, 32), &frame_servers("--codec=tokio")),
    W::new("idle", "connection", load(Idle, 10_000, 1, 32), IDLERS).judged_by(Memory),
    W::new("sparse", TRIP, load(Sparse { idle: 10_000 }, 10, 1, 64), SPARSE_ECHOES),
    W::new("flooded", TRIP, load(Flooded { floods: 300 }, 1, 1, 64), FLOODED_ECHOES)
        .judged_by(Time),
    W::new("connect", "connection", load(Connect, 32, 1, 64), ECHOES),
    W::new("fan-out", "delivery", load(FanOut, 1_000, 32, 64), CHATS),
    W::new("relay", "GB", load(RelayBulk, 4, 64, 256 * KIB), RELAYS),
    W::new("relay-small", TRIP, load(RelayEcho, 64, 1, 64), RELAYS),
    W::new("proxy-protocol", "connection", load(Proxied, 1, 1, 64), HEADER_PASSERS),
    W::new("mysql-proxy", "query", load(Mysql, 16, 1, 120), MYSQL_PROXIES),
    W::new("kv-set", "SET", load(RedisSet, 50, 128, 3), STORES),
    W::new("kv-get", "GET", load(RedisGet, 50, 128, 3), STORES),
    W::new("kv-set-p1", "SET", load(RedisSet, 50, 1, 3), STORES),
    W::new("kv-get-p1", "GET", load(RedisGet, 50, 1, 3), STORES),
    W::new("kv-aof", "SET", load(RedisDurableSet, 40, 1, 3), DURABLE_STORES).judged_by(Time),
    W::new("kv-aof-p20", "SET", load(RedisDurableSet, 40, 20, 3), DURABLE_STORES).judged_by(Time),
    W::new("kv-aof-c1", "SET", load(RedisDurableSet, 1, 1, 3), DURABLE_STORES).judged_by(Time),
    W::new("kv-aof-get", "GET", load(GetBesideSyncs, 2, 1, 1), DURABLE_STORES).judged_by(P99),
    W::new("broker", "XADD", load(RedisDurableXadd, 50, 128, 32), BROKERS).judged_by(Time),
    W::new("broker-p16", "XADD", load(RedisDurableXadd, 50, 16, 32), BROKERS).judged_by(Time),
    // More datagrams in flight would overflow the default receive buffer of a server without GRO.
    W::new("udp", "datagram", load(Datagrams, 2, 32, 1_200), UDP_ECHOES),
    W::new("remote-writes", "write", load(Echo, 64, 128, 32), REMOTE_WRITERS),
    W::new("remote-latency", TRIP, load(Echo, 1, 1, 64), REMOTE_WRITERS).judged_by(P50),
    W::new("offload", "line", load(Echo, 64, 16, 32), OFFLOADERS),
    W::new("replies", "line", load(Echo, 64, 16, 32), &handover_servers("replies")),
    W::new("move", "move and round trip", load(Echo, 64, 1, 64), &handover_servers("move")),
    W::new("timers", "million timers", BATCHES, timer_servers!("--count=1000000")),
    W::new("timers-at", "million timers", BATCHES, timer_servers!("--count=1000000 --at")),
    W::new("channel", "100,000 round trips", BATCHES, round_trips!(100000, 1024)),
    W::new("channel-64", "10,000 round trips", BATCHES, round_trips!(10000, 64)),
    W::new("channel-1", "1,000 round trips", BATCHES, round_trips!(1000, 1)),
    W::new("file-cached", "thousand reads", BATCHES, CACHED_READERS),
    W::new("file-direct", "thousand reads", BATCHES, DIRECT_READERS),
    W::new("log-append", "10,000 records", BATCHES, &log_servers("--dir {dir}")),
    W::new("log-replay", "100,000 records", BATCHES, &log_servers("--dir {dir} --replay")),
    W::new("async-echo", TRIP, load(Echo, 256, 1, 64), ASYNC_ECHOES),
    W::new("async-download", "GB", load(Push, 1, 256, 60_000), &async_servers("download")),
    W::new("async-upload", "GB", load(Pull, 1, 256, 60_000), &async_servers("upload")),
    W::new("async-both-ends", "15 MB", BATCHES, &async_servers("both-ends")),
    W::new("async-connect", "100 connections", BATCHES, &async_servers("connect")),
    W::new("async-dial", "100 connections", BATCHES, async_blockers!("dial")),
    W::new("async-timeout", "10,000 timeouts", BATCHES, &async_servers("timeout")),
    W::new("async-spawn", "10,000 tasks", BATCHES, &async_servers("spawn")),
    W::new("async-blocking", "1,000 jobs", BATCHES, async_blockers!("blocking")),
    W::new("async-sleep-drop", "10,000 sleeps", BATCHES, &async_servers("sleep-drop")),
    W::new("async-sleep-fire", "10,000 sleeps", BATCHES, &async_servers("sleep-fire")),
    W::new("async-interval", "10,000 ticks", BATCHES, &async_servers("interval")),
    W::new("async-fs", "1,000 files read", BATCHES, async_blockers!("fs --dir {dir}")),
    W::new("async-fs-large", "8 files read", BATCHES, async_blockers!("fs-large --dir {dir}")),
    W::new("async-unix", "1,000 round trips", BATCHES, &async_servers("unix")),
    W::new("async-udp", "datagram", load(Datagrams, 2, 32, 1_200), ASYNC_UDP_ECHOES),
    W::new("async-udp-query", "100 queries", BATCHES, &async_servers("query")),
    W::new("hyper", "request", load(Http, 256, 1, 35), WEB_SERVERS),
    W::new("hyper-h2", "request", load(Http2, 16, 16, 35), HTTP2_SERVERS),
    W::new("hyper-1m", "request", load(Page, 8, 1, KIB * KIB), PAGE_SERVERS),
    W::new("hyper-client", "1,000 requests", BATCHES, &async_servers("http-client")),
    W::new("static-small", "request", load(Page, 64, 1, 1_000), FILE_SERVERS),
    W::new("static-large", "request", load(Page, 4, 1, 16 * KIB * KIB), FILE_SERVERS),
    W::new("tls-echo", TRIP, load(Tls, 256, 1, 64), TLS_ECHOES),
    W::new("tls-bulk", "64 KiB each way", load(Tls, 4, 8, 64 * KIB), TLS_ECHOES),
    W::new("tls-handshake", "connection", load(Handshakes, 1, 1, 64), TLS_ECHOES),
    W::new("tls-idle", "connection", load(TlsIdle, 1_000, 1, 32), TLS_ECHOES).judged_by(Memory),
    W::new("pool-alone", "10,000 checkouts", BATCHES, LONE_BORROWERS),
    W::new("pool-contended", "10,000 checkouts", BATCHES, RIVAL_BORROWERS),
    W::new("sim", "1,000 round trips", BATCHES, SIMULATORS),
];
