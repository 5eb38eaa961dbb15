use std::io;

use super::{Kind, Nio, with_source};
use crate::table::Table;
use crate::{Address, Connector, Event, Socket, SocketOptions, Token, sys};

impl Connector for Nio {
    fn connect(
        &mut self,
        id: Token,
        address: &Address,
        source: Option<&Address>,
        options: &SocketOptions,
    ) -> io::Result<()> {
        let place = self.attempts.vacancy(id)?;
        let socket = sys::client_socket(address, source, options)?;
        match socket.connect(&address.to_os()?) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let (registry, token) = (self.poll.registry(), Kind::Attempt.token(id));
        with_source(&socket, |source| registry.register(source, token, mio::Interest::WRITABLE))?;
        *place = Some(socket);
        Ok(())
    }

    fn cancel_connect(&mut self, id: Token) {
        if self.attempts.remove(id).is_some() {
            let cancelled = io::Error::from_raw_os_error(libc::ECANCELED);
            self.events.push_back(Event::Connected(id, Err(cancelled)));
        }
    }
}

/// The attempt's outcome, unless the readiness was spurious.
pub(super) fn on_ready(
    attempts: &mut Table<socket2::Socket>,
    registry: &mio::Registry,
    id: Token,
) -> Option<Event> {
    let socket = attempts.get(id)?;
    let outcome = match socket.take_error() {
        Ok(Some(error)) | Err(error) => Err(error),
        Ok(None) => match socket.peer_addr() {
            // Not yet, or reset since `take_error`; in both cases another event follows.
            Err(error) if error.kind() == io::ErrorKind::NotConnected => return None,
            _ => with_source(socket, |source| registry.deregister(source)),
        },
    };
    let socket = attempts.remove(id)?;
    Some(Event::Connected(id, outcome.map(|()| Socket::Os(socket))))
}
