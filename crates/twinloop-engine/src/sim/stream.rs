//! A connection as TCP carries it, with the endings that Linux gives it.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::IpAddr;
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::tasks::Task;
use super::world::{Action, World};
use super::{EngineId, HostId};
use crate::{Address, Batch, Close, SocketOptions};

/// The most pieces that one send is split into.
const MAX_PIECES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EndId(u64);

enum Segment {
    Data(Bytes),
    Fin,
    Reset,
}

/// One end of a connection.
pub(super) struct End {
    pub host: HostId,
    /// This host's address and the peer's.
    pub route: (IpAddr, IpAddr),
    pub local: Address,
    pub remote: Address,
    pub peer: Option<EndId>,
    /// The engine that holds it, and what that is told when something changes.
    pub owner: Option<(EngineId, Task)>,
    /// Its descriptor is closed, and it lives on only to deliver.
    pub orphaned: bool,
    pub connected: bool,
    /// It was refused or reset, or it timed out.
    pub broken: bool,
    /// Why it broke. The first read or send to meet this takes it.
    pub error: Option<i32>,
    pub unacknowledged: usize,
    send_buffer: usize,
    recv_buffer: usize,
    pub keepalive: Option<Duration>,
    /// When the peer could last be reached, if it cannot be now.
    pub heard: Duration,
    /// Segments on their way, each with its earliest arrival.
    outbox: VecDeque<(Duration, Segment)>,
    delivery_scheduled: bool,
    pub probing: bool,
    inbox: VecDeque<u8>,
    fin_sent: bool,
    fin_received: bool,
}

impl End {
    pub fn configure(&mut self, options: &SocketOptions) {
        self.send_buffer = options.send_buffer.unwrap_or(self.send_buffer).max(1);
        self.recv_buffer = options.recv_buffer.unwrap_or(self.recv_buffer).max(1);
        self.keepalive = options.keepalive;
    }

    pub fn has_unread_bytes(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub fn is_readable(&self) -> bool {
        self.has_unread_bytes() || self.fin_received || self.broken
    }

    pub fn is_writable(&self) -> bool {
        self.unacknowledged < self.send_buffer || self.fin_sent || self.broken
    }

    fn window(&self) -> usize {
        self.recv_buffer.saturating_sub(self.inbox.len())
    }
}

impl World {
    pub fn add_end(
        &mut self,
        host: HostId,
        route: (IpAddr, IpAddr),
        (local, remote): (Address, Address),
        options: &SocketOptions,
    ) -> EndId {
        let (least, most) = self.faults.window.clone().into_inner();
        let mut end = End {
            host,
            route,
            local,
            remote,
            peer: None,
            owner: None,
            orphaned: false,
            connected: false,
            broken: false,
            error: None,
            unacknowledged: 0,
            send_buffer: self.rng.usize(least..=most.max(least)),
            recv_buffer: self.rng.usize(least..=most.max(least)),
            keepalive: None,
            heard: self.now,
            outbox: VecDeque::new(),
            delivery_scheduled: false,
            probing: false,
            inbox: VecDeque::new(),
            fin_sent: false,
            fin_received: false,
        };
        end.configure(options);
        let id = EndId(self.serial());
        self.ends.insert(id, end);
        id
    }

    /// Tells the end's engine to look at it, or lets an orphan go that has nothing left to send.
    pub fn touch(&mut self, id: EndId) {
        match self.ends.get(&id) {
            Some(end) if end.orphaned && end.outbox.is_empty() => _ = self.ends.remove(&id),
            Some(&End { owner: Some((engine, task)), .. }) => self.notify(engine, task),
            _ => {}
        }
    }

    /// Takes some of the batch, or returns `None` for want of room.
    pub fn send(&mut self, id: EndId, batch: &Batch) -> Option<io::Result<usize>> {
        let end = self.ends.get_mut(&id).filter(|end| end.is_writable())?;
        if end.broken || end.fin_sent {
            let error = end.error.take().unwrap_or(libc::EPIPE);
            return Some(Err(io::Error::from_raw_os_error(error)));
        }
        let offered: usize = batch.slices().map(<[u8]>::len).sum();
        let mut len = offered.min(end.send_buffer - end.unacknowledged);
        if len > 1 && self.chance(|faults| faults.short_writes) {
            len = self.some_of(len - 1);
        }
        let mut bytes = Vec::with_capacity(len);
        for slice in batch.slices() {
            bytes.extend_from_slice(&slice[..slice.len().min(len - bytes.len())]);
        }
        let mut bytes = Bytes::from(bytes);
        for piece in 1..=MAX_PIECES {
            let split = piece < MAX_PIECES && self.chance(|faults| faults.splits);
            match bytes.len() {
                0 => break,
                rest => {
                    let len = if split { self.some_of(rest) } else { rest };
                    self.post(id, Segment::Data(bytes.split_to(len)));
                }
            }
        }
        self.tempt_fate(id);
        Some(Ok(len))
    }

    /// Draws the faults that a send can bring on.
    fn tempt_fate(&mut self, id: EndId) {
        let End { peer, route, .. } = self.ends[&id];
        if self.chance(|faults| faults.resets) {
            [Some(id), peer]
                .into_iter()
                .flatten()
                .for_each(|end| self.transmit(Action::Reset(end)));
        }
        if self.chance(|faults| faults.partitions) {
            let until = self.after(Duration::ZERO..=self.faults.longest_partition);
            self.cut(route.0, route.1, until);
        }
    }

    fn post(&mut self, id: EndId, segment: Segment) {
        let at = self.arrival();
        let Some(end) = self.ends.get_mut(&id) else { return };
        end.unacknowledged += if let Segment::Data(bytes) = &segment { bytes.len() } else { 1 };
        end.outbox.push_back((at, segment));
        self.schedule_delivery(id);
    }

    pub fn schedule_delivery(&mut self, id: EndId) {
        if let Some(end) = self.ends.get_mut(&id).filter(|end| !end.delivery_scheduled)
            && let Some(&(at, _)) = end.outbox.front()
        {
            end.delivery_scheduled = true;
            let at = if at > self.now { at } else { self.arrival() };
            self.schedule(at, Action::Deliver(id));
        }
    }

    /// Moves the segments that are due to the peer, as far as the link and its window allow.
    pub fn deliver(&mut self, id: EndId) {
        let Some(mut end) = self.ends.remove(&id) else { return };
        end.delivery_scheduled = false;
        let waits = !end.is_writable() || end.orphaned;
        let mut held_up = !self.is_passable(end.route);
        let now = self.now;
        while !held_up && let Some((at, segment)) = end.outbox.front_mut() {
            if *at > now {
                break;
            }
            let (peer_id, mut done) = (end.peer, true);
            match (segment, peer_id.and_then(|peer| self.ends.get_mut(&peer))) {
                (Segment::Data(bytes), Some(peer)) if !peer.orphaned && !peer.broken => {
                    let len = bytes.len().min(peer.window());
                    peer.inbox.extend(&bytes[..len]);
                    bytes.advance(len);
                    end.unacknowledged -= len;
                    done = bytes.is_empty();
                }
                (Segment::Data(_), _) => {
                    peer_id.into_iter().for_each(|peer| self.break_off(peer, libc::ECONNRESET));
                    self.transmit(Action::Reset(id));
                }
                (Segment::Fin, peer) => {
                    peer.into_iter().for_each(|peer| peer.fin_received |= !peer.broken);
                    end.unacknowledged -= 1;
                }
                (Segment::Reset, _) => {
                    peer_id.into_iter().for_each(|peer| self.break_off(peer, libc::ECONNRESET));
                }
            }
            match (done, end.broken) {
                (true, _) => _ = end.outbox.pop_front(),
                // A reset needs no window, and overtakes what does not fit.
                (false, true) => end.outbox.retain(|(_, next)| matches!(next, Segment::Reset)),
                (false, false) => held_up = true,
            }
            peer_id.into_iter().for_each(|peer| self.touch(peer));
        }
        self.ends.insert(id, end);
        if !held_up {
            self.schedule_delivery(id);
        }
        if waits {
            self.touch(id);
        }
    }

    /// Fills `buffer` with up to `most` bytes and returns how many, or `None` if there is nothing.
    pub fn read(
        &mut self,
        id: EndId,
        buffer: &mut Vec<u8>,
        most: usize,
    ) -> Option<io::Result<usize>> {
        let mut len = self.ends.get(&id).filter(|end| end.is_readable())?.inbox.len().min(most);
        if len > 1 && self.chance(|faults| faults.splits) {
            len = self.some_of(len);
        }
        let end = self.ends.get_mut(&id)?;
        if len == 0 {
            let error = end.error.take_if(|_| !end.fin_received);
            return Some(error.map_or(Ok(0), |error| Err(io::Error::from_raw_os_error(error))));
        }
        buffer.resize(len, 0);
        let read = end.inbox.read_exact(buffer).map(|()| len);
        end.peer.into_iter().for_each(|peer| self.schedule_delivery(peer));
        Some(read)
    }

    pub fn shutdown(&mut self, id: EndId) -> io::Result<()> {
        let end = self.ends.get_mut(&id).filter(|end| !end.broken);
        if !std::mem::replace(&mut end.ok_or(io::ErrorKind::NotConnected)?.fin_sent, true) {
            self.post(id, Segment::Fin);
        }
        Ok(())
    }

    pub fn close(&mut self, id: EndId, how: Close) {
        let Some(end) = self.ends.get_mut(&id).filter(|end| !end.orphaned) else { return };
        (end.orphaned, end.owner) = (true, None);
        let finished = end.fin_sent && end.fin_received && end.outbox.is_empty();
        if end.peer.is_some() && !end.broken && !finished {
            // Closing with input unread is a reset too.
            if how == Close::Reset || !end.inbox.is_empty() {
                end.broken = true;
                // What had left the host still arrives.
                end.outbox.truncate(self.rng.usize(..=end.outbox.len()));
                end.outbox.retain(|(_, segment)| matches!(segment, Segment::Data(_)));
                self.post(id, Segment::Reset);
            } else {
                let _ = self.shutdown(id);
            }
        }
        self.ends[&id].peer.into_iter().for_each(|peer| self.schedule_delivery(peer));
        self.touch(id);
    }

    /// Ends a connection with an error. Input that has arrived can still be read.
    pub fn break_off(&mut self, id: EndId, error: i32) {
        let Some(end) = self.ends.get_mut(&id).filter(|end| !end.broken) else { return };
        (end.broken, end.error) = (true, Some(error));
        end.outbox.clear();
        end.peer.into_iter().for_each(|peer| self.schedule_delivery(peer));
        self.touch(id);
    }
}
