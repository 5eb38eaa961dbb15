use std::io;
use std::os::fd::AsRawFd;

use io_uring::{opcode, types};
use socket2::SockAddr;

use super::Aio;
use super::ring::{Completion, Op};
use crate::{Address, Connector, Event, Socket, SocketOptions, Token, sys};

pub(super) struct Attempt {
    socket: socket2::Socket,
    /// Boxed, so that it stays where it is when the table grows.
    target: Box<SockAddr>,
}

impl Connector for Aio {
    fn connect(
        &mut self,
        id: Token,
        address: &Address,
        source: Option<&Address>,
        options: &SocketOptions,
    ) -> io::Result<()> {
        let place = self.attempts.vacancy(id)?;
        let socket = sys::client_socket(address, source, options)?;
        let target = Box::new(address.to_os()?);
        if target.is_unix() {
            // A Unix connect ends at once, or meets a full backlog, which no poll can wait for.
            socket.connect(&target)?;
            self.events.push_back(Event::Connected(id, Ok(Socket::Os(socket))));
            return Ok(());
        }
        let Attempt { socket, target } = place.insert(Attempt { socket, target });
        let fd = types::Fd(socket.as_raw_fd());
        let entry = opcode::Connect::new(fd, target.as_ptr().cast(), target.len()).build();
        // SAFETY: the socket and the address stay in `attempts` until `on_connect`.
        unsafe { self.ring.start(Op::Connect, id, entry) };
        Ok(())
    }

    fn cancel_connect(&mut self, id: Token) {
        if self.attempts.get(id).is_some() {
            self.ring.cancel(Op::Connect, id);
        }
    }
}

impl Aio {
    pub(super) fn on_connect(&mut self, done: Completion) -> Option<Event> {
        let attempt = self.attempts.remove(done.id)?;
        Some(Event::Connected(done.id, done.outcome().map(|_| Socket::Os(attempt.socket))))
    }
}
