//! Finding out whether one receive may serve many reads.
//!
//! That needs the byte budget of Linux 6.17, without which a flood takes every buffer. Some kernels
//! that have it lose an end of input that arrives together with data. No flag tells of either, so
//! the engine tries it.

use std::io;
use std::net::Shutdown;
use std::time::Duration;

use socket2::{Domain, Type};

use super::Aio;
use super::socket::State;
use crate::{Address, Close, Engine, Event, Socket, SocketWR, Token, sys};

const TRIAL: Token = Token(0);

impl Aio {
    /// Leaves multishot receives on only if they work. The engine must have no socket yet.
    pub(super) fn try_multishot(&mut self) -> io::Result<()> {
        let Ok((ours, peer)) = socket2::Socket::pair(Domain::UNIX, Type::STREAM, None) else {
            return Ok(());
        };
        sys::prepare_for_adoption(&ours)?;
        self.adopt(TRIAL, Socket::Os(ours), &Address::Unix("".into()))?;
        self.receives.multishot = true;
        self.sockets.get_mut(TRIAL).into_iter().for_each(|slot| slot.state = State::HAS_READ);
        self.set_reading(TRIAL, true);
        self.wait(Some(Duration::ZERO))?;
        sys::send(&peer, b"?")?;
        peer.shutdown(Shutdown::Write)?;
        self.wait(Some(Duration::ZERO))?;

        // A cancellation is not submitted by now, so only the kernel's own report can pass.
        let mut ended = false;
        self.drain(|event| ended |= matches!(event, Event::InputEnded(_, Ok(()))));
        self.receives.multishot = ended;
        self.close(TRIAL, Close::Graceful);
        while self.sockets.get(TRIAL).is_some() {
            self.wait(None)?;
            self.drain(|_| {});
        }
        self.drain(|_| {});
        Ok(())
    }

    fn drain(&mut self, mut see: impl FnMut(&Event)) {
        while let Some(event) = self.next_event() {
            see(&event);
            if let Event::Data(_, buffer) = event {
                self.recycle(buffer);
            }
        }
    }
}
