use std::any::Any;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use socket2::SockRef;

use super::Network;
use super::engine::Sim;
use super::stream::{End, EndId};
use super::tasks::Task;
use crate::{Address, Batch, Close, Event, Interest, Socket, SocketOptions, SocketWR, Token};

/// The most bytes of one read.
const READ_SIZE: usize = 64 << 10;

/// What a [`Socket::Virtual`] holds.
struct Loose {
    network: Network,
    end: Option<EndId>,
}

impl Drop for Loose {
    fn drop(&mut self) {
        if let Some(end) = self.end {
            self.network.world().close(end, Close::Graceful);
        }
    }
}

/// Resets a socket that no engine holds. One of another kind of engine is only dropped.
pub(crate) fn reset(mut socket: Box<dyn Any + Send>) {
    if let Some(Loose { network, end }) = socket.downcast_mut()
        && let Some(end) = end.take()
    {
        network.world().close(end, Close::Reset);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Off,
    On,
    /// Off, with a read still under way.
    Stopping,
    Ended,
}

pub(super) struct Slot {
    end: EndId,
    reading: Reading,
    batch: Option<Box<Batch>>,
    watched: Vec<Interest>,
    closing: Option<Close>,
}

impl Sim {
    pub(super) fn wrap(&self, end: EndId) -> Socket {
        Socket::Virtual(Box::new(Loose { network: self.network.clone(), end: Some(end) }))
    }

    /// The slot of a socket that still takes requests.
    fn open(&mut self, id: Token) -> Option<&mut Slot> {
        self.sockets.get_mut(id).filter(|slot| slot.closing.is_none())
    }

    fn end_of(&self, id: Token) -> io::Result<EndId> {
        let slot = self.sockets.get(id).filter(|slot| slot.closing.is_none());
        Ok(slot.ok_or(io::ErrorKind::NotConnected)?.end)
    }

    fn with_end<T>(&self, id: Token, call: impl FnOnce(&mut End) -> T) -> io::Result<T> {
        let end = self.end_of(id)?;
        Ok(call(self.network.world().ends.get_mut(&end).ok_or(io::ErrorKind::NotConnected)?))
    }

    fn has_unreported_input(&self, id: Token) -> bool {
        let is_input = |event: &Event| matches!(event, Event::Data(of, _) | Event::InputEnded(of, _) if *of == id);
        self.events.iter().any(is_input)
    }

    pub(super) fn try_send(&mut self, id: Token) {
        if let Some(slot) = self.sockets.get_mut(id)
            && let Some(batch) = slot.batch.take()
        {
            match self.network.world().send(slot.end, &batch) {
                Some(result) => self.events.push_back(Event::Sent(id, batch, result)),
                None => slot.batch = Some(batch),
            }
        }
    }

    /// Does what the socket is ready for. A send that goes first may take a reset's error, and
    /// leave a plain end for the read.
    pub(super) fn serve(&mut self, id: Token) {
        if self.open(id).is_none() {
            return self.finish_close(id);
        }
        if self.races() {
            self.try_send(id);
            if !self.events.is_empty() {
                self.later.insert(Task::Socket(id));
                return;
            }
        }
        self.try_read(id);
        self.try_send(id);
        let ready = self.with_end(id, |end| (end.is_readable(), end.is_writable()));
        if let (Ok((readable, writable)), Some(slot)) = (ready, self.sockets.get_mut(id)) {
            let is_ready = |interest: &mut _| match interest {
                Interest::Read => readable,
                Interest::Write => writable,
            };
            let due = slot.watched.extract_if(.., is_ready);
            self.events.extend(due.map(|interest| Event::Ready(id, interest)));
        }
    }

    fn try_read(&mut self, id: Token) {
        let under_way = |slot: &&mut Slot| matches!(slot.reading, Reading::On | Reading::Stopping);
        let Some(slot) = self.sockets.get_mut(id).filter(under_way) else { return };
        match self.network.world().read(slot.end, &mut self.spare_buffer, READ_SIZE) {
            None => {}
            Some(Ok(1..)) => {
                self.events.push_back(Event::Data(id, mem::take(&mut self.spare_buffer)));
                self.later.insert(Task::Socket(id));
            }
            Some(end) => {
                slot.reading = Reading::Ended;
                self.events.push_back(Event::InputEnded(id, end.map(drop)));
            }
        }
        if slot.reading == Reading::Stopping {
            slot.reading = Reading::Off;
            self.events.push_back(Event::ReadStopped(id));
        }
    }

    fn finish_close(&mut self, id: Token) {
        let Some(Slot { end, batch, closing, .. }) = self.sockets.remove(id) else { return };
        self.network.world().close(end, closing.unwrap_or(Close::Graceful));
        self.events.extend(batch.map(|batch| Event::Sent(id, batch, Ok(0))));
        self.events.push_back(Event::Closed(id));
    }
}

impl SocketWR for Sim {
    fn adopt(&mut self, id: Token, socket: Socket, _: &Address) -> io::Result<()> {
        let place = self.sockets.vacancy(id)?;
        let foreign = || io::Error::other("a simulated host can use only its own sockets");
        let Socket::Virtual(socket) = socket else { return Err(foreign()) };
        if let Some(udp) = socket.downcast_ref() {
            self.watched_udp.insert(id, *udp);
            return Ok(());
        }
        let mut loose = socket.downcast::<Loose>().map_err(|_| foreign())?;
        let end = loose.end.filter(|_| Arc::ptr_eq(&loose.network.0, &self.network.0));
        let end = end.ok_or_else(foreign)?;
        match self.network.world().ends.get_mut(&end) {
            Some(end) if end.host == self.id.host => end.owner = Some((self.id, Task::Socket(id))),
            _ => return Err(foreign()),
        }
        loose.end = None;
        let (reading, watched) = (Reading::Off, Vec::new());
        *place = Some(Slot { end, reading, batch: None, watched, closing: None });
        Ok(())
    }

    fn set_reading(&mut self, id: Token, on: bool) {
        let one_more = self.races();
        let Some(slot) = self.open(id) else { return };
        match (slot.reading, on) {
            (Reading::Off | Reading::Stopping, true) => slot.reading = Reading::On,
            (Reading::On, false) if one_more => slot.reading = Reading::Stopping,
            (Reading::On, false) => {
                slot.reading = Reading::Off;
                return self.events.push_back(Event::ReadStopped(id));
            }
            _ => return,
        }
        self.later.insert(Task::Socket(id));
    }

    fn recycle(&mut self, buffer: Vec<u8>) {
        self.spare_buffer = buffer;
    }

    fn send(&mut self, id: Token, batch: Box<Batch>) {
        let Some(slot) = self.open(id).filter(|slot| slot.batch.is_none()) else {
            return self.events.push_back(Event::refused(id, batch));
        };
        slot.batch = Some(batch);
        if self.races() { self.unsubmitted.push(id) } else { self.try_send(id) }
    }

    fn recall(&mut self, id: Token) -> Option<Box<Batch>> {
        let under_way = self.unsubmitted.contains(&id);
        self.open(id)?.batch.take_if(|_| !under_way)
    }

    fn watch(&mut self, id: Token, interest: Interest) {
        if let Some(udp) = self.watched_udp.get(&id) {
            self.watch_udp(id, *udp, interest);
        } else if let Some(slot) = self.open(id).filter(|slot| !slot.watched.contains(&interest)) {
            slot.watched.push(interest);
            self.later.insert(Task::Socket(id));
        }
    }

    fn close(&mut self, id: Token, how: Close) {
        if self.watched_udp.remove(&id).is_some() {
            return self.events.push_back(Event::Closed(id));
        }
        let Some(slot) = self.open(id) else { return };
        slot.closing = Some(how);
        if self.races() { self.later.insert(Task::Socket(id)) } else { self.finish_close(id) }
    }

    fn prepare_detach(&mut self, id: Token) -> io::Result<bool> {
        let slot = self.open(id).ok_or(io::ErrorKind::NotConnected)?;
        let is_quiet =
            matches!(slot.reading, Reading::Off | Reading::Ended) && slot.batch.is_none();
        Ok(is_quiet && !self.has_unreported_input(id))
    }

    fn detach(&mut self, id: Token) -> Option<Socket> {
        self.prepare_detach(id).ok().filter(|ready| *ready)?;
        let end = self.sockets.remove(id)?.end;
        self.network.world().ends.entry(end).and_modify(|end| end.owner = None);
        self.events.push_back(Event::Closed(id));
        Some(self.wrap(end))
    }

    fn os_socket(&self, _: Token) -> Option<SockRef<'_>> {
        None
    }

    fn shutdown_write(&mut self, id: Token) -> io::Result<()> {
        self.network.world().shutdown(self.end_of(id)?)
    }

    fn unacknowledged(&self, id: Token) -> io::Result<usize> {
        self.with_end(id, |end| if end.broken { 0 } else { end.unacknowledged })
    }

    fn has_input(&self, id: Token) -> bool {
        let goes_on = self.sockets.get(id).is_some_and(|slot| slot.reading != Reading::Ended);
        self.with_end(id, |end| goes_on && end.is_readable())
            .is_ok_and(|readable| readable || self.has_unreported_input(id))
    }

    fn unanswered_for(&self, id: Token) -> Option<Duration> {
        self.network.world().unanswered_for(self.end_of(id).ok()?)
    }

    fn local_addr(&self, id: Token) -> io::Result<Address> {
        self.with_end(id, |end| end.local.clone())
    }

    fn configure(&mut self, id: Token, options: &SocketOptions) -> io::Result<()> {
        self.later.insert(Task::Socket(id));
        self.with_end(id, |end| end.configure(options))
    }
}
