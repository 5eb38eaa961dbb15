use std::io::{self, ErrorKind};

use super::source::Source;
use super::{Kind, Nio};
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
            Err(error) if !is_in_progress(&error) => return Err(error),
            _ => {}
        }
        let (registry, writable) = (self.poll.registry(), mio::Interest::WRITABLE);
        *place = Some(Source::register(socket, registry, Kind::Attempt, id, writable)?);
        Ok(())
    }

    fn cancel_connect(&mut self, id: Token) {
        if self.attempts.remove(id).is_some() {
            self.events.push_back(Event::Connected(id, Err(ErrorKind::Interrupted.into())));
        }
    }
}

fn is_in_progress(error: &io::Error) -> bool {
    #[cfg(unix)]
    return error.raw_os_error() == Some(libc::EINPROGRESS);
    #[cfg(windows)]
    return error.kind() == ErrorKind::WouldBlock;
}

/// The attempt's outcome, unless the readiness was spurious.
pub(super) fn on_ready(
    attempts: &mut Table<Source>,
    registry: &mio::Registry,
    id: Token,
) -> Option<Event> {
    let outcome = attempts.get(id)?.io(|socket| match socket.take_error()? {
        Some(error) => Err(error),
        None => match socket.peer_addr() {
            // Not yet, or reset since `take_error`; in both cases another event follows.
            Err(error) if error.kind() == ErrorKind::NotConnected => {
                Err(ErrorKind::WouldBlock.into())
            }
            _ => Ok(()),
        },
    });
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        return None;
    }
    let socket = attempts.remove(id)?.deregister(registry);
    Some(Event::Connected(id, outcome.map(|()| Socket::Os(socket))))
}
