use std::io;

use super::engine::Sim;
use super::tasks::Task;
use crate::{Acceptor, Address, BindOptions, Event, OsListener, Token};

impl Acceptor for Sim {
    fn bind(&mut self, id: Token, address: &Address, options: &BindOptions) -> io::Result<Address> {
        self.network.world().bind(self.id, id, address, options)
    }

    fn listen_on(&mut self, _: Token, _: OsListener) -> io::Result<Address> {
        let why = "a simulated host cannot use a real listener: listen on an address instead";
        Err(io::Error::new(io::ErrorKind::Unsupported, why))
    }

    fn set_accepting(&mut self, id: Token, on: bool) {
        if let Some(port) = self.network.world().port(self.id, id) {
            port.accepting = on;
            self.later.insert(Task::Accept(id));
        }
    }

    fn unbind(&mut self, id: Token) {
        self.network.world().unbind(|engine, other| (engine, other) == (self.id, id));
    }
}

impl Sim {
    /// Takes one client from the backlog.
    pub(super) fn accept(&mut self, id: Token) {
        let mut world = self.network.world();
        let fails = world.chance(|faults| faults.accept_errors);
        let Some(port) = world.port(self.id, id).filter(|port| port.accepting) else { return };
        if fails {
            port.accepting = false;
            let error = io::Error::from_raw_os_error(libc::EMFILE);
            self.events.push_back(Event::AcceptFailed(id, error));
        } else if let Some(end) = port.backlog.pop_front() {
            if !port.backlog.is_empty() {
                self.later.insert(Task::Accept(id));
            }
            let peer = world.ends[&end].remote.clone();
            self.events.push_back(Event::Accepted(id, self.wrap(end), peer));
        }
    }
}
