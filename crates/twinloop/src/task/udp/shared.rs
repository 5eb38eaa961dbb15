//! What a UDP socket's handle shares with its loop, and the loop's side of the socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use slab::Slab;

use crate::task::waiters::Waiters;
use crate::task::{Tasks, lock};
use crate::udp::{Datagram, Transport, Udp};
use crate::{Cx, Error};

/// With this many bytes waiting to be read, further datagrams are dropped, as the kernel does. As
/// many may be on their way from other threads.
pub(super) const MAX_WAITING: usize = 4 << 20;

/// What a datagram counts as beside its bytes, so that empty ones are bounded too.
pub(super) const OVERHEAD: usize = 64;

/// How soon a full send queue is looked at again.
pub(super) const RETRY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Shared {
    /// The datagrams that have arrived: their bytes, and the length and sender of each.
    bytes: Vec<u8>,
    start: usize,
    datagrams: VecDeque<(usize, SocketAddr)>,
    pub peer: Option<SocketAddr>,
    /// A connected peer's refusal, which the next call reports.
    pub error: Option<io::Error>,
    pub loop_has_ended: bool,
    pub readers: Waiters,
    /// The bytes that other threads have posted, and who waits until they are fewer.
    pub posted: usize,
    pub writers: Waiters,
}

impl Shared {
    pub fn next(&self) -> Option<(&[u8], SocketAddr)> {
        self.datagrams.front().map(|(len, from)| (&self.bytes[self.start..][..*len], *from))
    }

    pub fn skip(&mut self) {
        self.start += self.datagrams.pop_front().map_or(0, |(len, _)| len);
        if self.start >= self.bytes.len() - self.start {
            self.bytes.drain(..mem::take(&mut self.start));
        }
    }

    pub fn take_failure(&mut self) -> io::Result<()> {
        let ended = self.loop_has_ended.then(|| Error::Stopped.into());
        self.error.take().or(ended).map_or(Ok(()), Err)
    }

    fn take_in(&mut self, event: io::Result<Datagram<'_>>) {
        let waiting = self.bytes.len() - self.start + self.datagrams.len() * OVERHEAD;
        match event {
            Ok(new) if waiting < MAX_WAITING && self.peer.is_none_or(|peer| peer == new.from) => {
                self.bytes.extend_from_slice(new.bytes);
                self.datagrams.push_back((new.bytes.len(), new.from));
            }
            Err(error) if self.peer.is_some() => self.error = Some(error),
            _ => {}
        }
    }
}

/// The loop's hold on what is shared. Dropping it fails those who wait on other threads.
struct LoopSide(Arc<Mutex<Shared>>);

impl Drop for LoopSide {
    fn drop(&mut self) {
        let mut shared = lock(&self.0);
        shared.loop_has_ended = true;
        let waiters = [mem::take(&mut shared.readers), mem::take(&mut shared.writers)];
        drop(shared);
        waiters.into_iter().for_each(|mut waiters| waiters.wake());
    }
}

#[derive(Default)]
pub(in crate::task) struct UdpSockets(Slab<(Udp, LoopSide)>);

impl UdpSockets {
    pub(super) fn insert(
        &mut self,
        cx: &mut Cx,
        transport: Transport,
        shared: &Arc<Mutex<Shared>>,
    ) -> io::Result<usize> {
        let inbox = shared.clone();
        let take_in = move |tasks: &mut Tasks, cx: &mut Cx, event: io::Result<Datagram<'_>>| {
            let mut inbox = lock(&inbox);
            inbox.take_in(event);
            let readers = mem::take(&mut inbox.readers);
            drop(inbox);
            tasks.wake(cx, readers);
        };
        let take_error = take_in.clone();
        let udp = Udp::start(
            cx,
            transport,
            move |tasks, cx, datagram| take_in(tasks, cx, Ok(datagram)),
            move |tasks, cx, error| take_error(tasks, cx, Err(error)),
        )?;
        Ok(self.0.insert((udp, LoopSide(shared.clone()))))
    }

    pub(super) fn send(
        &self,
        cx: &mut Cx,
        key: usize,
        to: SocketAddr,
        bytes: &[u8],
    ) -> io::Result<()> {
        self.0[key].0.send_to(cx, to, bytes)
    }

    /// Queues what another thread has posted. With the queue full it is lost, as on the way.
    pub(super) fn send_posted(&self, cx: &mut Cx, key: usize, to: SocketAddr, bytes: &[u8]) {
        let (udp, LoopSide(shared)) = &self.0[key];
        if udp.send_to(cx, to, bytes).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            tracing::debug!(%to, "a datagram was not sent: the queue is full");
        }
        let mut shared = lock(shared);
        shared.posted -= bytes.len() + OVERHEAD;
        let mut writers = mem::take(&mut shared.writers);
        drop(shared);
        writers.wake();
    }

    pub(super) fn is_full(&self, key: usize) -> bool {
        self.0[key].0.is_full()
    }

    /// Closes a socket once it has sent what it took.
    pub(super) fn remove(&mut self, cx: &mut Cx, key: usize, has_barrier: bool) {
        let (udp, _) = self.0.remove(key);
        if !has_barrier {
            udp.flush_now(cx);
        }
        close_when_sent(cx, udp);
    }
}

fn close_when_sent(cx: &mut Cx, udp: Udp) {
    if udp.has_queued() {
        let delay = cx.delay_stop();
        let look_again = move |_: &mut Tasks, cx: &mut Cx| {
            close_when_sent(cx, udp);
            drop(delay);
        };
        cx.after(RETRY, look_again).detach();
    }
}
