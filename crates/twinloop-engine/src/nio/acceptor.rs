use std::io;

use super::{Kind, Nio, with_source};
use crate::{Acceptor, Address, OsListener, Token};

impl Acceptor for Nio {
    fn listen_on(&mut self, id: Token, listener: OsListener) -> io::Result<Address> {
        let (registry, token) = (self.poll.registry(), Kind::Listener.token(id));
        self.listeners.insert(id, listener, |socket| {
            with_source(socket, |source| registry.register(source, token, mio::Interest::READABLE))
        })
    }

    fn set_accepting(&mut self, id: Token, on: bool) {
        self.listeners.set_accepting(id, on);
    }

    fn unbind(&mut self, id: Token) {
        if let Some(listener) = self.listeners.remove(id) {
            // Closing is not enough when another process shares the socket.
            let _ =
                with_source(listener.socket(), |source| self.poll.registry().deregister(source));
        }
    }
}
