use std::io::{self, ErrorKind};

use super::source::Source;
use super::{Kind, Nio};
use crate::sys::{self, Started};
use crate::table::Table;
use crate::{Address, Connector, Event, Socket, SocketOptions, Token};

impl Connector for Nio {
    fn connect(
        &mut self,
        id: Token,
        address: &Address,
        source: Option<&Address>,
        options: &SocketOptions,
    ) -> io::Result<()> {
        let place = self.attempts.vacancy(id)?;
        match sys::start_connect(address, source, options)? {
            Started::Connected(socket) => {
                self.events.push_back(Event::Connected(id, Ok(Socket::Os(socket))));
            }
            Started::InProgress(socket) => {
                let (registry, writable) = (self.poll.registry(), mio::Interest::WRITABLE);
                *place = Some(Source::register(socket, registry, Kind::Attempt, id, writable)?);
            }
        }
        Ok(())
    }

    fn cancel_connect(&mut self, id: Token) {
        if let Some(source) = self.attempts.remove(id) {
            let socket = source.deregister(self.poll.registry());
            self.events.push_back(sys::abandon_connect(id, socket));
        }
    }
}

/// The attempt's outcome, unless the readiness was spurious.
pub(super) fn on_ready(
    attempts: &mut Table<Source>,
    registry: &mio::Registry,
    id: Token,
    ready: &mio::event::Event,
) -> Option<Event> {
    let source = attempts.get(id)?;
    // epoll reports a socket as writable, and nothing else, only once it has connected.
    let has_failed = ready.is_error() || ready.is_write_closed();
    let has_connected = cfg!(target_os = "linux") && ready.is_writable() && !has_failed;
    let outcome = if has_connected { Ok(()) } else { source.io(sys::connect_outcome) };
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        return None;
    }
    let socket = attempts.remove(id)?.deregister(registry);
    Some(Event::Connected(id, outcome.map(|()| Socket::Os(socket))))
}
