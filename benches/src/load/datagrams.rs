//! UDP echo. A burst leaves in one call (GSO) and may come back in one (GRO), whoever serves it.

use std::io::{ErrorKind, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};

use super::meter::Meter;
use super::pattern::Pattern;
use super::{Driver, Load, Loopback};

/// What one segmented send can carry, less room for headers.
const MAX_BURST_BYTES: u64 = 65_000;

struct Lane {
    socket: UdpSocket,
    state: UdpSocketState,
    origin: u64,
    sent: u64,
    received: u64,
    burst_start: Instant,
}

pub struct Datagrams {
    load: Load,
    server: SocketAddr,
    lanes: Vec<Lane>,
    pattern: Pattern,
    buffer: Vec<u8>,
}

impl Datagrams {
    pub fn open(load: Load, server: Loopback) -> Result<Self> {
        let fits = load.burst_bytes() <= MAX_BURST_BYTES;
        ensure!(fits, "a burst of datagrams holds at most {MAX_BURST_BYTES} bytes");
        let (server, pattern) = (server.addr(), Pattern::new(load.size));
        let open = |stream| {
            let socket = UdpSocket::bind((server.ip(), 0))?;
            socket.connect(server)?;
            let (state, origin) = (UdpSocketState::new((&socket).into())?, pattern.origin(stream));
            Ok(Lane { socket, state, origin, sent: 0, received: 0, burst_start: Instant::now() })
        };
        let lanes = (0..load.connections).map(open).collect::<Result<_>>()?;
        Ok(Self { load, server, lanes, pattern, buffer: vec![0; 64 * 1024] })
    }

    fn send(&mut self, index: usize) -> Result<()> {
        let lane = &mut self.lanes[index];
        let burst = Transmit {
            destination: self.server,
            ecn: None,
            contents: self.pattern.chunk(lane.origin + lane.sent, self.load.burst_bytes()),
            segment_size: Some(self.load.size),
            src_ip: None,
        };
        lane.burst_start = Instant::now();
        lane.sent += self.load.burst_bytes();
        lane.state.try_send((&lane.socket).into(), &burst).context("cannot send datagrams")
    }

    /// Reads once and checks it. Returns whether that completed the lane's burst.
    fn receive(&mut self, index: usize) -> Result<bool> {
        let lane = &mut self.lanes[index];
        let mut meta = [RecvMeta::default()];
        let buffers = &mut [IoSliceMut::new(&mut self.buffer)];
        match lane.state.recv((&lane.socket).into(), buffers, &mut meta) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            result => result.context("cannot receive datagrams")?,
        };
        let [RecvMeta { len, stride, .. }] = meta;
        ensure!(stride == self.load.size, "a datagram of {stride} bytes came back");
        ensure!(lane.received + len as u64 <= lane.sent, "too many datagrams came back");
        self.pattern.check(lane.origin, lane.received, &self.buffer[..len])?;
        lane.received += len as u64;
        Ok(lane.received == lane.sent)
    }
}

impl Driver for Datagrams {
    fn drive(&mut self, meter: &mut Meter) -> Result<()> {
        let mut busy = self.lanes.len();
        (0..busy).try_for_each(|index| self.send(index))?;
        while busy > 0 {
            meter.time_left().context("the server stalled, or datagrams were lost")?;
            for index in 0..self.lanes.len() {
                if !self.receive(index)? {
                    continue;
                }
                if meter.lap(self.lanes[index].burst_start, self.load.depth)? {
                    self.send(index)?;
                } else {
                    busy -= 1;
                }
            }
        }
        Ok(())
    }
}
