//! The load generator: one thread that checks every byte and stops by itself.

mod connect;
mod datagrams;
mod endpoint;
mod exchange;
mod fan_out;
mod flooded;
mod h2load;
mod handshake;
mod http;
mod idle;
mod meter;
mod one_way;
mod paced;
mod pattern;
mod proxied;
mod redis;
mod slow_syncs;
mod stream;
pub mod sysbench;
mod target;
#[cfg(test)]
mod tests;
mod tls;
mod wire;

use anyhow::Result;

use crate::database;
use crate::probe::Probe;
pub use http::write_page;
use meter::Meter;
pub use meter::{Tally, Timing};
pub use target::{Loopback, Target, Upstream};
pub use tls::TlsClient;
use wire::Wire;

/// The shape of the traffic.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Traffic {
    /// Each connection sends a burst, waits for it to come back, and sends the next.
    Echo,
    /// As `Echo`, with a length at the start of each message.
    Frames,
    /// As `Echo`, under TLS.
    Tls,
    /// As `Idle`, under TLS.
    TlsIdle,
    /// One connection at a time makes a full TLS handshake, echoes a message and closes.
    Handshakes,
    /// As `Echo`, beside connections that each keep 256 KiB under way.
    Flooded { floods: usize },
    /// As `Echo`, written in pieces of 4 KiB.
    Trickle,
    /// As `Echo`, beside connections that stay silent.
    Sparse { idle: usize },
    /// Bursts leave on a fixed schedule, answered or not.
    Paced { bursts_per_second: u32 },
    /// Each connection echoes one burst and then stays silent.
    Idle,
    /// Each connection echoes one burst, closes and is replaced.
    Connect,
    /// One more connection sends bursts, which all the others receive.
    FanOut,
    /// Bursts go to the server on one connection, and it answers each with its last byte.
    Push,
    /// The server is given one message, and then sends a burst of it for each byte.
    Pull,
    /// Bursts go one way through a proxy, and end at the generator.
    RelayBulk,
    /// Bursts go through a proxy to the generator, and back again.
    RelayEcho,
    /// One connection at a time sends a PROXY header and a message through a proxy, and closes.
    Proxied,
    /// As `Echo`, with a UDP datagram for each message.
    Datagrams,
    /// One HTTP request at a time on each connection. Size and depth are not used.
    Http,
    /// As `Http`, for a file of the given size. The server is told its folder.
    Page,
    /// HTTP/2 requests from `h2load`. The depth is the number of streams on a connection.
    Http2,
    /// `redis-benchmark`'s SET test. The size is that of the value.
    RedisSet,
    /// Its GET test.
    RedisGet,
    /// Its SET test, in shorter runs, for a server that syncs before it replies.
    RedisDurableSet,
    /// Its XADDs of one field, to a few streams, for such a server.
    RedisDurableXadd,
    /// GETs of a settled key on a fixed schedule, while another client writes and the disk is busy.
    GetBesideSyncs,
    /// `sysbench`'s point selects, through a proxy to MariaDB. Size and depth are not used.
    Mysql,
}

impl Traffic {
    /// Whether the server is a proxy, with the generator as its upstream.
    pub fn is_relayed(self) -> bool {
        matches!(self, Self::RelayBulk | Self::RelayEcho | Self::Proxied)
    }

    /// Whether the server needs a certificate.
    pub fn is_tls(self) -> bool {
        matches!(self, Self::Tls | Self::TlsIdle | Self::Handshakes)
    }

    /// Silent connections that are opened as well.
    pub fn idle_connections(self) -> usize {
        if let Self::Sparse { idle } = self { idle } else { 0 }
    }

    /// Whether the other programs that it needs are installed.
    pub fn is_available(self) -> bool {
        match self {
            Self::RedisSet | Self::RedisGet | Self::RedisDurableSet | Self::RedisDurableXadd => {
                which::which(redis::PROGRAM).is_ok()
            }
            Self::Http2 => which::which(h2load::PROGRAM).is_ok(),
            Self::Mysql => [sysbench::PROGRAM, database::SERVER, database::INSTALLER]
                .iter()
                .all(|program| which::which(program).is_ok()),
            _ => true,
        }
    }
}

/// Traffic and its dimensions.
#[derive(Clone, Copy, Debug, serde::Deserialize, serde::Serialize)]
pub struct Load {
    pub traffic: Traffic,
    pub connections: usize,
    /// Bytes in a message. Every message is a line, and this counts its newline.
    pub size: usize,
    /// Messages in a burst.
    pub depth: usize,
}

/// Sends one shape of traffic over connections that it keeps.
trait Driver {
    /// Sends at least one burst, and more until the meter ends. Starts and ends with nothing in
    /// flight, so that the server's work matches the count exactly.
    fn drive(&mut self, meter: &mut Meter) -> Result<()>;

    fn warm_up(&mut self, meter: &mut Meter) -> Result<()> {
        self.drive(meter)
    }
}

/// A load with its connections open, to be run any number of times.
pub struct Generator(Box<dyn Driver>);

impl Generator {
    /// Warms up, then measures. `probe` is told when the measured window opens and closes.
    pub fn run(&mut self, timing: Timing, probe: &mut dyn Probe) -> Result<Tally> {
        self.0.warm_up(&mut Meter::start(timing.warm_up, timing.patience))?;
        probe.open()?;
        let mut meter = Meter::start(timing.window, timing.patience);
        self.0.drive(&mut meter)?;
        let tally = meter.finish();
        probe.close()?;
        Ok(tally)
    }
}

impl Load {
    /// Opens the connections.
    pub fn open(self, target: Target) -> Result<Generator> {
        let server = target.server;
        let wire = |target| Wire::new(&self, target);
        Ok(Generator(match self.traffic {
            Traffic::Echo
            | Traffic::Tls
            | Traffic::Frames
            | Traffic::Trickle
            | Traffic::Sparse { .. }
            | Traffic::RelayBulk
            | Traffic::RelayEcho => Box::new(exchange::Exchange::open(self, wire(target)?)?),
            Traffic::Paced { bursts_per_second } => {
                Box::new(paced::Paced::open(self, bursts_per_second, wire(target)?)?)
            }
            Traffic::Proxied => Box::new(proxied::Proxied::new(&self, target)?),
            Traffic::Handshakes => Box::new(handshake::Handshakes::new(&self, target)?),
            Traffic::Flooded { floods } => Box::new(flooded::Flooded::open(self, floods, target)?),
            Traffic::Http2 => Box::new(h2load::H2load { load: self, server }),
            Traffic::Mysql => Box::new(sysbench::Sysbench { load: self, server }),
            Traffic::Idle | Traffic::TlsIdle => Box::new(idle::Idle::open(&self, wire(target)?)?),
            Traffic::Connect => Box::new(connect::Connect::new(&self, wire(target)?)),
            Traffic::FanOut => Box::new(fan_out::FanOut::open(self, wire(target)?)?),
            Traffic::Push | Traffic::Pull => Box::new(one_way::OneWay::open(self, server)?),
            Traffic::Datagrams => Box::new(datagrams::Datagrams::open(self, server)?),
            Traffic::Http | Traffic::Page => Box::new(http::Http::open(&self, server)?),
            Traffic::RedisSet
            | Traffic::RedisGet
            | Traffic::RedisDurableSet
            | Traffic::RedisDurableXadd => Box::new(redis::Redis::open(self, server)?),
            Traffic::GetBesideSyncs => Box::new(slow_syncs::SlowSyncs::open(server)?),
        }))
    }

    /// The operations in so many messages: gigabytes for bulk traffic, else one each.
    pub fn ops(&self, messages: u64) -> f64 {
        match self.traffic {
            Traffic::RelayBulk | Traffic::Push | Traffic::Pull => {
                messages as f64 * self.size as f64 / 1e9
            }
            _ => messages as f64,
        }
    }

    fn burst_bytes(&self) -> u64 {
        self.size as u64 * self.depth as u64
    }
}
