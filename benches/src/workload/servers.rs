//! Where the servers are, and the contenders that several workloads share.

use crate::contender::Contender as C;
use crate::launch::Dialect;

pub const TWINLOOP: &str = "release/twinloop";
pub const ASYNC: &str = "release/async-server";
pub const ASYNC_UDP: &str = "release/async-udp-server";
pub const BROKER: &str = "release/broker";
pub const CODEC: &str = "release/codec-server";
pub const CHANNELS: &str = "release/channel-server";
pub const DISK: &str = "release/disk-server";
pub const HANDOVER: &str = "release/handover-server";
pub const KV: &str = "release/kv";
pub const LOG: &str = "release/log-server";
pub const MYSQL_PROXY: &str = "release/mysql-proxy";
pub const PAGE: &str = "release/page-server";
pub const POOL: &str = "release/pool-server";
pub const SIM: &str = "release/sim-server";
pub const REMOTE: &str = "release/remote-server";
pub const STREAM: &str = "release/stream-server";
pub const TIMERS: &str = "release/timer-server";
pub const ASYNC_ECHO: &str = "release/examples/async_echo";
pub const CHAT: &str = "release/examples/chat";
pub const FILE_SERVER: &str = "release/examples/file_server";
pub const HYPER: &str = "release/examples/hyper_hello";
pub const LINES: &str = "release/examples/lines";
pub const TLS_ECHO: &str = "release/examples/tls_echo";
pub const UDP_ECHO: &str = "release/examples/udp_echo";

pub const COMPIO: &str = "peers/release/compio-peer";
pub const FILE_PEER: &str = "peers/release/file-peer";
pub const FLOOR: &str = "peers/release/floor";
pub const GLOMMIO: &str = "peers/release/glommio-peer";
pub const LOG_FLOOR: &str = "peers/release/log-floor";
pub const MONOIO: &str = "peers/release/monoio-peer";
pub const RINGLINE: &str = "peers/release/ringline-peer";
pub const TOKIO: &str = "peers/release/tokio-peer";
pub const TOKIO_ASYNC: &str = "peers/release/tokio-async-peer";
pub const TURMOIL: &str = "peers/release/turmoil-peer";
pub const UDP_PEER: &str = "peers/release/udp-peer";

pub const fn nio(program: &'static str, args: &'static str) -> C {
    C::ours("nio", program, args)
}

pub const fn aio(program: &'static str, args: &'static str) -> C {
    C::ours("aio", program, args)
}

/// The same async code on tokio and on each engine.
pub const fn async_servers(service: &'static str) -> [C; 3] {
    [C::peer("tokio", TOKIO_ASYNC, service), nio(ASYNC, service), aio(ASYNC, service)]
}

pub const NIO_ECHO: C = nio(TWINLOOP, "echo");
pub const AIO_ECHO: C = aio(TWINLOOP, "echo");
pub const TOKIO_ECHO: C = C::peer("tokio", TOKIO, "echo");
pub const TOKIO_LEAN: C = C::peer("tokio-lean", TOKIO, "echo-lean");
pub const TOKIO_FORWARD: C = C::peer("tokio-forward", TOKIO, "lines-forward");
pub const TOKIO_BYTES: C = C::peer("tokio-bytes", TOKIO, "lines-bytes");
pub const COMPIO_ECHO: C = C::peer("compio", COMPIO, "echo");
pub const COMPIO_POOLED: C = C::peer("compio-pooled", COMPIO, "echo-pooled");
pub const MONOIO_ECHO: C = C::peer("monoio", MONOIO, "echo");
pub const RINGLINE_ECHO: C = C::peer("ringline", RINGLINE, "echo");
pub const FLOOR_ECHO: C = C::floor("floor", FLOOR, "echo");
pub const HAPROXY: C = C::installed("haproxy", "haproxy", Dialect::Haproxy { splice: false });

pub const ECHOES: &[C] = &[
    TOKIO_ECHO,
    TOKIO_LEAN,
    COMPIO_ECHO,
    COMPIO_POOLED,
    MONOIO_ECHO,
    RINGLINE_ECHO,
    C::peer("ringline-direct", RINGLINE, "echo-direct"),
    NIO_ECHO,
    AIO_ECHO,
    FLOOR_ECHO,
];

pub const LOW_LATENCY: &[C] = &[
    TOKIO_ECHO,
    COMPIO_ECHO,
    MONOIO_ECHO,
    RINGLINE_ECHO,
    C::peer("glommio-spin", GLOMMIO, "echo --spin=200"),
    NIO_ECHO,
    AIO_ECHO,
    nio(TWINLOOP, "echo --busy-poll=200").named("nio-busy"),
    aio(TWINLOOP, "echo --busy-poll=200").named("aio-busy"),
    FLOOR_ECHO,
    C::floor("floor-spin", FLOOR, "echo --spin"),
];

pub const RELAYS: &[C] = &[
    C::peer("tokio", TOKIO, "relay"),
    HAPROXY,
    C::installed("haproxy-splice", "haproxy", Dialect::Haproxy { splice: true }),
    nio(TWINLOOP, "proxy"),
    aio(TWINLOOP, "proxy"),
    C::floor("floor-splice", FLOOR, "relay --splice"),
    C::floor("floor-copy", FLOOR, "relay"),
];

pub const STORES: &[C] = &[
    C::installed("valkey", "valkey-server", Dialect::Redis),
    C::installed("redis", "redis-server", Dialect::Redis),
    nio(KV, ""),
    aio(KV, ""),
];

/// `kv` never compacts its log, so the peers are spared that too.
pub const SYNC_ALWAYS: &str =
    "--appendonly yes --appendfsync always --auto-aof-rewrite-percentage 0";

pub const DURABLE_STORES: &[C] = &[
    C::installed("valkey", "valkey-server", Dialect::Redis).with_args(SYNC_ALWAYS),
    C::installed("redis", "redis-server", Dialect::Redis).with_args(SYNC_ALWAYS),
    nio(KV, "--aof {dir}/kv.aof"),
    aio(KV, "--aof {dir}/kv.aof"),
];

pub const BROKERS: &[C] = &[
    C::installed("valkey", "valkey-server", Dialect::Redis).with_args(SYNC_ALWAYS),
    C::installed("redis", "redis-server", Dialect::Redis).with_args(SYNC_ALWAYS),
    nio(BROKER, "--dir {dir}/broker"),
    aio(BROKER, "--dir {dir}/broker"),
];

pub const REMOTE_WRITERS: &[C] = &[
    C::peer("tokio", TOKIO, "remote"),
    nio(REMOTE, "").named("nio-queued"),
    aio(REMOTE, "").named("aio-queued"),
    nio(REMOTE, "--direct").named("nio-direct"),
    aio(REMOTE, "--direct").named("aio-direct"),
];

pub const TLS_ECHOES: &[C] =
    &[C::peer("tokio", TOKIO, "tls"), nio(TLS_ECHO, ""), aio(TLS_ECHO, "")];
