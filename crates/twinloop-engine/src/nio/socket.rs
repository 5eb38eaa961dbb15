use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::mem;

use socket2::SockRef;

use super::source::Source;
use super::{Kind, Nio, SOCKETS_PER_TURN};
use crate::options::BYTES_PER_TURN;
use crate::read_queue::{ReadQueue, is_bulk};
use crate::table::Table;
use crate::{Address, Batch, Close, Event, Interest, Socket, SocketWR, Token, sys};

/// Urgent data cuts a read short, so its arrival has to be known.
#[cfg(target_os = "linux")]
const READ_INTEREST: mio::Interest = mio::Interest::READABLE.add(mio::Interest::PRIORITY);
#[cfg(not(target_os = "linux"))]
const READ_INTEREST: mio::Interest = mio::Interest::READABLE;

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq)]
    struct State: u16 {
        const READING = 1;
        /// Readiness is edge-triggered, so it is remembered until the socket is seen drained.
        const READABLE = 1 << 1;
        /// The socket is in `Sockets::readable`.
        const QUEUED = 1 << 2;
        const INPUT_ENDED = 1 << 3;
        /// A short read does not prove this socket drained. That is so with a FIN, an error or
        /// urgent data pending; and off Linux, where mio promises another event only after
        /// `WouldBlock`.
        const READ_TO_EMPTY = 1 << 4;
        /// Write interest is registered. It is added when a send first blocks.
        const WRITE_INTEREST = 1 << 5;
        const WATCH_READ = 1 << 6;
        const WATCH_WRITE = 1 << 7;
        /// The descriptor is a duplicate of the program's, and must not be changed.
        const WATCHED = 1 << 8;
        /// Its last read was a large one.
        const BULK = 1 << 9;
        /// A read also stops at passed descriptors.
        const UNIX = 1 << 10;
    }
}

struct Slot {
    source: Source,
    state: State,
    /// A batch that waits for room.
    blocked: Option<Box<Batch>>,
}

// A release build's source is a descriptor; a debug build's has checks in it too.
const _: () = assert!(size_of::<Option<Slot>>() - size_of::<Source>() <= 20);

impl Slot {
    /// Puts the socket in line for a read, if it should be and is not.
    fn enqueue(&mut self, id: Token, readable: &mut ReadQueue) {
        let wanted = State::READING | State::READABLE;
        if self.state & (wanted | State::QUEUED | State::INPUT_ENDED) == wanted {
            self.state.insert(State::QUEUED);
            readable.push(id, self.state.contains(State::BULK));
        }
    }

    /// Sends what the kernel takes now, or keeps the batch.
    fn try_send(&mut self, id: Token, batch: Box<Batch>) -> Option<Event> {
        let result = self.source.io(|socket| match batch.contiguous() {
            Some(bytes) => sys::send(socket, bytes),
            None => send_gathered(socket, &batch),
        });
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.blocked = Some(batch);
            return None;
        }
        Some(Event::Sent(id, batch, result))
    }

    /// Registers the socket afresh, which also reports the readiness that it has now.
    fn renew(&mut self, id: Token, registry: &mio::Registry, write: bool) -> io::Result<()> {
        let write = write || self.state.contains(State::WRITE_INTEREST);
        let interest = if write { READ_INTEREST | mio::Interest::WRITABLE } else { READ_INTEREST };
        self.source.renew(registry, Kind::Socket, id, interest)?;
        self.state.set(State::WRITE_INTEREST, write);
        Ok(())
    }
}

#[inline(never)]
fn send_gathered(socket: &socket2::Socket, batch: &Batch) -> io::Result<usize> {
    let mut slices = [IoSlice::new(&[]); Batch::MAX_SLICES];
    let filled = slices.iter_mut().zip(batch.slices()).map(|(to, from)| *to = IoSlice::new(from));
    let count = filled.count();
    socket.send_vectored_with_flags(&slices[..count], sys::SEND_FLAGS)
}

pub(super) struct Sockets {
    table: Table<Slot>,
    /// Sockets with input, each read once a turn.
    readable: ReadQueue,
    reads_left: usize,
    bytes_left: usize,
    /// The one read buffer; empty while it is lent.
    buffer: Vec<u8>,
    read_size: usize,
}

impl Sockets {
    pub fn new(read_size: usize) -> Self {
        let (table, readable, buffer) = Default::default();
        Self { table, readable, reads_left: 0, bytes_left: 0, buffer, read_size }
    }

    pub fn has_readable(&self) -> bool {
        !self.readable.is_empty()
    }

    /// Renews the budgets, and tells whether some sockets with input must wait for a later turn.
    pub fn begin_turn(&mut self) -> bool {
        let spent = self.bytes_left == 0 && self.has_readable();
        self.reads_left = self.readable.len().min(SOCKETS_PER_TURN);
        self.bytes_left = BYTES_PER_TURN;
        self.readable.begin_turn();
        spent || self.readable.len() > SOCKETS_PER_TURN
    }

    pub fn on_ready(&mut self, id: Token, ready: &mio::event::Event, events: &mut VecDeque<Event>) {
        let Some(slot) = self.table.get_mut(id) else { return };
        let unusual = ready.is_read_closed() || ready.is_error() || ready.is_priority();
        if unusual {
            slot.state.insert(State::READ_TO_EMPTY);
        }
        if unusual || ready.is_readable() {
            slot.state.insert(State::READABLE);
            slot.enqueue(id, &mut self.readable);
            if slot.state.contains(State::WATCH_READ) {
                slot.state.remove(State::WATCH_READ);
                events.push_back(Event::Ready(id, Interest::Read));
            }
        }
        if ready.is_writable() || ready.is_write_closed() || ready.is_error() {
            if let Some(batch) = slot.blocked.take() {
                events.extend(slot.try_send(id, batch));
            }
            if slot.state.contains(State::WATCH_WRITE) {
                slot.state.remove(State::WATCH_WRITE);
                events.push_back(Event::Ready(id, Interest::Write));
            }
        }
    }

    pub fn read_next(&mut self) -> Option<Event> {
        while self.reads_left > 0 && self.bytes_left > 0 {
            self.reads_left -= 1;
            let id = self.readable.pop()?;
            // The token may have been closed, or even reused, since it was queued.
            let Some(slot) = self.table.get_mut(id) else { continue };
            let due = slot.state.contains(State::QUEUED | State::READING);
            slot.state.remove(State::QUEUED);
            if !due {
                continue;
            }
            if self.buffer.capacity() == 0 {
                self.buffer.reserve_exact(self.read_size);
            }
            let is_unix = slot.state.contains(State::UNIX);
            match slot.source.io(|socket| sys::receive(socket, &mut self.buffer, is_unix)) {
                Ok((len @ 1.., took_all)) => {
                    if took_all && !slot.state.contains(State::READ_TO_EMPTY) {
                        slot.state.remove(State::READABLE);
                    }
                    slot.state.set(State::BULK, is_bulk(len, self.read_size));
                    slot.enqueue(id, &mut self.readable);
                    self.bytes_left = self.bytes_left.saturating_sub(len);
                    return Some(Event::Data(id, mem::take(&mut self.buffer)));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    slot.state.remove(State::READABLE);
                }
                // A read that meets the urgent mark with a signal pending.
                Err(error) if error.kind() == ErrorKind::Interrupted => {
                    slot.enqueue(id, &mut self.readable);
                }
                end => {
                    slot.state.insert(State::INPUT_ENDED);
                    return Some(Event::InputEnded(id, end.map(drop)));
                }
            }
        }
        None
    }
}

impl SocketWR for Nio {
    fn adopt(&mut self, id: Token, socket: Socket, peer: &Address) -> io::Result<()> {
        let place = self.sockets.table.vacancy(id)?;
        let (socket, registry) = (socket.into_os()?, self.poll.registry());
        let source = Source::register(socket, registry, Kind::Socket, id, READ_INTEREST)?;
        let mut state = State::empty();
        state.set(State::READ_TO_EMPTY, !cfg!(target_os = "linux"));
        state.set(State::UNIX, peer.as_tcp().is_none());
        *place = Some(Slot { source, state, blocked: None });
        Ok(())
    }

    fn adopt_watched(&mut self, id: Token, socket: Socket) -> io::Result<()> {
        let place = self.sockets.table.vacancy(id)?;
        let mut source = Source::new(socket.into_os()?);
        let mut state = State::WATCHED;
        state.set(State::READ_TO_EMPTY, !cfg!(target_os = "linux"));
        match source.add(self.poll.registry(), Kind::Socket, id, READ_INTEREST) {
            // Renewing it fails too, which `watch` reports as readiness.
            Err(error) if sys::is_unpollable(&error) => state.insert(State::READ_TO_EMPTY),
            result => result?,
        }
        *place = Some(Slot { source, state, blocked: None });
        Ok(())
    }

    fn set_reading(&mut self, id: Token, on: bool) {
        let Some(slot) = self.sockets.table.get_mut(id) else { return };
        if slot.state.contains(State::READING) == on || slot.state.contains(State::INPUT_ENDED) {
            return;
        }
        slot.state.set(State::READING, on);
        if on {
            slot.enqueue(id, &mut self.sockets.readable);
        } else {
            self.events.push_back(Event::ReadStopped(id));
        }
    }

    fn recycle(&mut self, buffer: Vec<u8>) {
        if buffer.capacity() == self.sockets.read_size {
            self.sockets.buffer = buffer;
        }
    }

    fn send(&mut self, id: Token, batch: Box<Batch>) {
        let Some(slot) = self.sockets.table.get_mut(id).filter(|slot| slot.blocked.is_none())
        else {
            return self.events.push_back(Event::refused(id, batch));
        };
        if let Some(sent) = slot.try_send(id, batch) {
            self.events.push_back(sent);
        } else if !slot.state.contains(State::WRITE_INTEREST)
            && let Err(error) = slot.renew(id, self.poll.registry(), true)
        {
            self.events.extend(slot.blocked.take().map(|batch| Event::Sent(id, batch, Err(error))));
        }
    }

    fn recall(&mut self, id: Token) -> Option<Box<Batch>> {
        self.sockets.table.get_mut(id)?.blocked.take()
    }

    fn watch(&mut self, id: Token, interest: Interest) {
        let Some(slot) = self.sockets.table.get_mut(id) else { return };
        let write = interest == Interest::Write;
        match slot.renew(id, self.poll.registry(), write) {
            Ok(()) => slot.state.insert(if write { State::WATCH_WRITE } else { State::WATCH_READ }),
            Err(_) => self.events.push_back(Event::Ready(id, interest)),
        }
    }

    fn watch_drained(&mut self, id: Token) {
        match self.sockets.table.get_mut(id) {
            Some(slot) if !slot.state.intersects(State::READ_TO_EMPTY | State::UNIX) => {
                slot.state.insert(State::WATCH_READ);
            }
            _ => self.watch(id, Interest::Read),
        }
    }

    fn close(&mut self, id: Token, how: Close) {
        let Some(slot) = self.sockets.table.remove(id) else { return };
        let socket = slot.source.deregister(self.poll.registry());
        if !slot.state.contains(State::WATCHED) {
            sys::prepare_close(&socket, how);
        }
        self.events.extend(slot.blocked.map(|batch| Event::Sent(id, batch, Ok(0))));
        self.events.push_back(Event::Closed(id));
    }

    fn prepare_detach(&mut self, id: Token) -> io::Result<bool> {
        let slot = self.sockets.table.get(id).ok_or(ErrorKind::NotConnected)?;
        let reads = slot.state & (State::READING | State::INPUT_ENDED) == State::READING;
        Ok(!reads && slot.blocked.is_none())
    }

    fn detach(&mut self, id: Token) -> Option<Socket> {
        self.prepare_detach(id).ok().filter(|ready| *ready)?;
        let slot = self.sockets.table.remove(id)?;
        self.events.push_back(Event::Closed(id));
        Some(Socket::Os(slot.source.deregister(self.poll.registry())))
    }

    fn os_socket(&self, id: Token) -> Option<SockRef<'_>> {
        self.sockets.table.get(id).map(|slot| slot.source.socket())
    }

    fn has_input(&self, id: Token) -> bool {
        self.sockets.table.get(id).is_some_and(|slot| {
            !slot.state.contains(State::INPUT_ENDED) && sys::has_input(&slot.source.socket())
        })
    }
}
