//! Clients that the loop has accepted and no task has taken yet.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, Waker};

use slab::Slab;

use super::Streams;
use super::entry::Flags;
use crate::{Address, ConnId, Cx, Error};

/// With this many clients in a lobby, the rest stay in the kernel's backlog until half have gone.
const MAX_WAITING: usize = 256;

/// The lobby of the connections that come from no listener of a task's. It is never removed.
pub(super) const INHERITED: usize = 0;

#[derive(Default)]
struct Lobby {
    /// What a task has bound.
    address: Option<Address>,
    /// Each client's stream and address.
    waiting: VecDeque<(usize, Address)>,
    acceptors: Vec<Waker>,
    paused: Vec<Address>,
}

impl Lobby {
    fn turn_away(&mut self, cx: &mut Cx, streams: &mut Streams) {
        self.waiting.drain(..).for_each(|(stream, _)| streams.close(cx, stream));
        self.acceptors.drain(..).for_each(Waker::wake);
    }
}

pub(in crate::task) struct Listeners(Slab<Lobby>);

impl Default for Listeners {
    fn default() -> Self {
        Self(Slab::from_iter([(INHERITED, Lobby::default())]))
    }
}

impl Listeners {
    pub(super) fn insert(&mut self, address: Address) -> usize {
        self.0.insert(Lobby { address: Some(address), ..Lobby::default() })
    }

    pub fn remove(&mut self, cx: &mut Cx, streams: &mut Streams, key: usize) {
        if let Some(address) = &self.0[key].address {
            cx.unlisten(address);
            self.0.remove(key).turn_away(cx, streams);
        }
    }

    pub(super) fn poll_accept(
        &mut self,
        cx: &mut Cx,
        key: usize,
        task: &Context<'_>,
    ) -> Poll<io::Result<(usize, Address)>> {
        let lobby = &mut self.0[key];
        if lobby.waiting.len() <= MAX_WAITING / 2 {
            lobby.paused.drain(..).for_each(|address| cx.set_accepting(&address, true));
        }
        if let Some(client) = lobby.waiting.pop_front() {
            return Poll::Ready(Ok(client));
        }
        if cx.is_stopping() {
            return Poll::Ready(Err(Error::Stopped.into()));
        }
        if !lobby.acceptors.iter().any(|acceptor| acceptor.will_wake(task.waker())) {
            lobby.acceptors.push(task.waker().clone());
        }
        Poll::Pending
    }

    /// Takes in a client of `listener`, or a connection that another handler has transferred.
    pub fn on_client(
        &mut self,
        cx: &mut Cx,
        streams: &mut Streams,
        conn: ConnId,
        listener: Option<&Address>,
    ) {
        let peer = cx.conn(conn).and_then(|conn| conn.peer_addr());
        let Some(peer) = peer.filter(|_| !cx.is_stopping()) else { return cx.close(conn) };
        let own = self.0.iter().find(|(_, lobby)| lobby.address.as_ref() == listener);
        let key = own.map_or(INHERITED, |(key, _)| key);
        let lobby = &mut self.0[key];
        lobby.waiting.push_back((streams.insert(cx, conn, Flags::OPEN | Flags::HEEDS_STOP), peer));
        lobby.acceptors.drain(..).for_each(Waker::wake);
        if let Some(listener) = listener
            && lobby.waiting.len() >= MAX_WAITING
            && !lobby.paused.contains(listener)
        {
            cx.set_accepting(listener, false);
            lobby.paused.push(listener.clone());
        }
    }

    pub fn on_shutdown(&mut self, cx: &mut Cx, streams: &mut Streams) {
        self.0.iter_mut().for_each(|(_, lobby)| lobby.turn_away(cx, streams));
    }
}
