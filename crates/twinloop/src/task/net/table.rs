//! The streams of one loop, between their handles and the loop's callbacks.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use slab::Slab;

use super::buffer::{Buffer, Spares};
use super::entry::{Entry, Flags, describe, duplicate};
use crate::{ConnId, ConnMap, Cx, Ending, Guard, Handler, Input, Key, Limits};

/// With this many bytes waiting for a stream's reader, the connection is paused.
const READ_AHEAD: usize = 64 << 10;

/// Where a read finds its bytes.
pub(super) enum Source {
    /// Here; they are now the reader's.
    Buffer(Buffer),
    /// In the input that is being lent, from this position on.
    Lent(usize),
    End,
}

/// The input that `on_data` is lending.
struct Offer {
    key: usize,
    len: usize,
    taken: usize,
}

#[derive(Default)]
pub(in crate::task) struct Streams {
    entries: Slab<Entry>,
    /// `None` for a connection whose stream has been dropped.
    keys: ConnMap<Option<usize>>,
    pauses: ConnMap<Guard>,
    offer: Option<Offer>,
    pub(super) spares: Spares,
    /// The limits that streams have been given, for others to share.
    limits: Vec<Rc<Limits>>,
}

/// The calls that handles make.
impl Streams {
    pub(super) fn insert(&mut self, cx: &mut Cx, conn: ConnId, mut flags: Flags) -> usize {
        // A connection that is not dialled would stop reading when its own output piles up, which
        // deadlocks a task that writes while another reads. Writers wait instead.
        if flags.contains(Flags::OPEN) && self.set_backpressure(cx, conn, false) {
            flags |= Flags::HAD_BACKPRESSURE;
        }
        flags |= Flags::READER | Flags::WRITER;
        let entry = Entry { conn, flags, unread: None, reader: None, writer: None, failure: None };
        let key = self.entries.insert(entry);
        self.keys.insert(conn, Some(key));
        key
    }

    /// Tells whether that was a change.
    fn set_backpressure(&mut self, cx: &mut Cx, conn: ConnId, on: bool) -> bool {
        let Some(mut view) = cx.conn(conn) else { return false };
        let limits = view.limits().clone().backpressure(on);
        (limits != *view.limits()).then(|| view.set_limits(self.share(limits))).is_some()
    }

    fn share(&mut self, limits: Limits) -> Rc<Limits> {
        if let Some(shared) = self.limits.iter().find(|shared| ***shared == limits) {
            return shared.clone();
        }
        let shared = Rc::new(limits);
        self.limits.retain(|other| Rc::strong_count(other) > 1);
        self.limits.push(shared.clone());
        shared
    }

    #[inline]
    pub(super) fn entry(&mut self, key: usize) -> &mut Entry {
        &mut self.entries[key]
    }

    #[inline]
    pub(super) fn poll_source(
        &mut self,
        cx: &Cx,
        key: usize,
        task: &Context<'_>,
    ) -> Poll<io::Result<Source>> {
        let entry = &mut self.entries[key];
        let offer = self.offer.as_ref().filter(|offer| offer.key == key && offer.taken < offer.len);
        Poll::Ready(if let Some(unread) = entry.unread.take() {
            self.pauses.remove(entry.conn);
            Ok(Source::Buffer(unread))
        } else if let Some(offer) = offer {
            Ok(Source::Lent(offer.taken))
        } else if entry.is(Flags::ENDED) {
            Ok(Source::End)
        } else {
            return entry.wait_to_read(cx, task);
        })
    }

    /// Notes that a reader has used `len` more of the lent bytes.
    #[inline]
    pub(super) fn take_lent(&mut self, len: usize) {
        if let Some(offer) = &mut self.offer {
            offer.taken += len.min(offer.len - offer.taken);
        }
    }

    pub fn drop_reader(&mut self, cx: &mut Cx, key: usize) {
        self.entries[key].flags.remove(Flags::READER);
        if !self.entries[key].is(Flags::WRITER) {
            self.close(cx, key);
        }
    }

    pub fn drop_writer(&mut self, cx: &mut Cx, key: usize, panicking: bool) {
        let entry = &mut self.entries[key];
        entry.flags.remove(Flags::WRITER);
        if panicking && !entry.is(Flags::TRANSFERRED) {
            // A clean end would pass half a reply off as the whole.
            cx.abort(entry.conn);
        }
        if entry.is(Flags::READER) { cx.shutdown_write(entry.conn) } else { self.close(cx, key) }
    }

    pub(super) fn close(&mut self, cx: &mut Cx, key: usize) {
        let entry = self.entries.remove(key);
        if !entry.is(Flags::TRANSFERRED) {
            cx.close(entry.conn);
            self.pauses.remove(entry.conn);
            self.keys.get_mut(entry.conn).map(Option::take);
        }
        if let Some(offer) = self.offer.as_mut().filter(|offer| offer.key == key) {
            offer.taken = offer.len;
        }
        entry.unread.into_iter().for_each(|unread| self.spares.give(unread));
    }

    /// Gives the connection to another handler, with the limits that it came with.
    pub(super) fn transfer<H: Handler>(
        &mut self,
        cx: &mut Cx,
        key: usize,
        to: Key<H>,
    ) -> io::Result<ConnId> {
        let entry = &mut self.entries[key];
        let conn = entry.conn;
        if !cx.transfer(conn, to) {
            return Err(entry.error());
        }
        entry.flags.insert(Flags::TRANSFERRED);
        if entry.is(Flags::HAD_BACKPRESSURE) {
            self.set_backpressure(cx, conn, true);
        }
        self.keys.remove(conn);
        Ok(conn)
    }
}

/// The loop's callbacks.
impl Streams {
    #[inline]
    fn key_of(&self, conn: ConnId) -> Option<usize> {
        *self.keys.get(conn)?
    }

    #[inline]
    fn entry_of(&mut self, conn: ConnId) -> Option<&mut Entry> {
        self.key_of(conn).map(|key| &mut self.entries[key])
    }

    /// Makes `len` lent bytes readable, and returns who is waiting for them.
    #[inline]
    pub fn begin_offer(&mut self, conn: ConnId, len: usize) -> Option<Waker> {
        let key = self.key_of(conn)?;
        self.offer = Some(Offer { key, len, taken: 0 });
        self.entries[key].reader.take()
    }

    /// Keeps what the reader has left, up to the read-ahead. The rest stays with the loop, paused.
    #[inline]
    pub fn end_offer(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        let Some(Offer { key, taken, .. }) = self.offer.take() else { return };
        input.consume(taken);
        if !input.is_empty() {
            let unread = self.entries[key].unread.get_or_insert_with(|| self.spares.take());
            let room = READ_AHEAD.saturating_sub(unread.bytes().len());
            unread.append(input.consume(room.min(input.len())));
            if unread.bytes().len() >= READ_AHEAD {
                self.pauses.insert(conn, cx.pause(conn));
            }
        }
    }

    #[inline]
    pub fn take_writer(&mut self, conn: ConnId) -> Option<Waker> {
        self.entry_of(conn)?.writer.take()
    }

    /// Tells whether the connection is, or was, a stream's.
    pub fn on_open(&mut self, conn: ConnId) -> bool {
        if let Some(entry) = self.entry_of(conn) {
            entry.flags.insert(Flags::OPEN);
            entry.wake_both();
        }
        self.keys.contains(conn)
    }

    pub fn on_secured(&mut self, conn: ConnId) {
        if let Some(entry) = self.entry_of(conn) {
            entry.flags.remove(Flags::HANDSHAKING);
            entry.wake_both();
        }
    }

    pub fn on_write_failed(&mut self, cx: &mut Cx, conn: ConnId, error: &io::Error) {
        if let Some(entry) = self.entry_of(conn) {
            entry.flags.set(Flags::LOST, cx.conn(conn).is_some_and(|conn| conn.queued() > 0));
            entry.failure = Some(duplicate(error));
            entry.wake_both();
        }
    }

    pub fn on_end(&mut self, conn: ConnId, rest: &[u8]) {
        let Some(entry) = self.entry_of(conn) else { return };
        if !rest.is_empty() {
            entry.unread.get_or_insert_default().append(rest);
        }
        entry.flags.insert(Flags::ENDED);
        entry.reader.take().into_iter().for_each(Waker::wake);
    }

    pub fn on_dial_failed(&mut self, conn: ConnId, error: io::Error) {
        self.end(conn, true, || error);
    }

    pub fn on_close(&mut self, conn: ConnId, ending: &Ending) {
        self.end(conn, ending.unsent > 0, || describe(&ending.reason));
    }

    fn end(&mut self, conn: ConnId, lost: bool, why: impl FnOnce() -> io::Error) {
        if let Some(entry) = self.entry_of(conn) {
            entry.flags.insert(Flags::CLOSED);
            entry.flags.set(Flags::LOST, lost);
            entry.failure = Some(why());
            entry.wake_both();
        }
        self.keys.remove(conn);
        self.pauses.remove(conn);
    }

    pub fn wake_readers(&mut self) {
        self.entries.iter_mut().filter_map(|(_, entry)| entry.reader.take()).for_each(Waker::wake);
    }
}
