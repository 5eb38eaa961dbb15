use std::io;

use super::engine::Sim;
use super::tasks::Task;
use crate::{Address, Close, Connector, Event, SocketOptions, Token};

impl Connector for Sim {
    fn connect(
        &mut self,
        id: Token,
        address: &Address,
        source: Option<&Address>,
        options: &SocketOptions,
    ) -> io::Result<()> {
        let place = self.attempts.vacancy(id)?;
        let mut world = self.network.world();
        let end = *place.insert(world.connect(self.id.host, address, source, options)?);
        world.ends.entry(end).and_modify(|end| end.owner = Some((self.id, Task::Connect(id))));
        Ok(())
    }

    fn cancel_connect(&mut self, id: Token) {
        let too_late = self.races();
        let mut world = self.network.world();
        let Some(&end) = self.attempts.get(id) else { return };
        match world.ends.get_mut(&end) {
            Some(end) if too_late && end.peer.is_some() => end.connected = true,
            _ => world.close(end, Close::Reset),
        }
        self.later.insert(Task::Connect(id));
    }
}

impl Sim {
    /// Reports the attempt's outcome, if it has one yet.
    pub(super) fn finish_connect(&mut self, id: Token) {
        let Some(&end) = self.attempts.get(id) else { return };
        let mut world = self.network.world();
        let outcome = match world.ends.get_mut(&end).filter(|end| !end.orphaned) {
            None => Err(libc::ECANCELED),
            Some(state) if state.connected || state.has_unread_bytes() => {
                state.owner = None;
                Ok(self.wrap(end))
            }
            Some(state) => {
                let Some(error) = state.error else { return };
                world.close(end, Close::Reset);
                Err(error)
            }
        };
        self.attempts.remove(id);
        self.events.push_back(Event::Connected(id, outcome.map_err(io::Error::from_raw_os_error)));
    }
}
