//! The reactor: mio says which sockets are ready, and the engine makes the system calls.

mod acceptor;
mod connector;
mod socket;
mod source;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use self::source::Source;
#[cfg(target_os = "linux")]
use crate::far_timer::FarTimer;
use crate::file::{FileThreads, Files};
use crate::listeners::Listeners;
use crate::table::Table;
use crate::{Engine, EngineOptions, Event, Token};

/// The most sockets that one turn hears of, and the most that it reads.
const SOCKETS_PER_TURN: usize = 64;

/// What a mio token names, in its two low bits.
#[derive(Clone, Copy)]
enum Kind {
    Socket,
    Listener,
    Attempt,
    Waker,
}

impl Kind {
    fn token(self, id: Token) -> mio::Token {
        mio::Token((id.0 as usize) << 2 | self as usize)
    }

    fn of(token: mio::Token) -> (Self, Token) {
        let kind = [Self::Socket, Self::Listener, Self::Attempt, Self::Waker][token.0 & 3];
        (kind, Token((token.0 >> 2) as u32))
    }
}

pub(crate) struct Nio {
    poll: mio::Poll,
    readiness: mio::Events,
    waker: Waker,
    #[cfg(target_os = "linux")]
    far_timer: FarTimer,
    listeners: Listeners<Source>,
    attempts: Table<Source>,
    sockets: socket::Sockets,
    files: FileThreads,
    /// Results that are known already. They go out before any new read.
    events: VecDeque<Event>,
    skipped_poll: bool,
    /// Whether the last poll may have left ready sockets unreported.
    poll_was_full: bool,
}

impl Nio {
    pub fn new(options: &EngineOptions) -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let waker = mio::Waker::new(poll.registry(), Kind::Waker.token(Token(0)))?;
        let waker = Waker::from(Arc::new(PollWaker(waker)));
        Ok(Self {
            #[cfg(target_os = "linux")]
            far_timer: polled_far_timer(poll.registry())?,
            poll,
            readiness: mio::Events::with_capacity(SOCKETS_PER_TURN),
            files: FileThreads::new(waker.clone()),
            waker,
            listeners: Listeners::new(),
            attempts: Table::default(),
            sockets: socket::Sockets::new(options.usable_read_size()),
            events: VecDeque::new(),
            skipped_poll: false,
            poll_was_full: false,
        })
    }

    fn begin_turn(&mut self) {
        let reads_wait = self.sockets.begin_turn();
        self.listeners.begin_turn(reads_wait || self.poll_was_full);
    }

    fn poll(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        let timeout = self.far_timer.take_over(timeout)?;
        match self.poll.poll(&mut self.readiness, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        self.poll_was_full = self.readiness.iter().count() == SOCKETS_PER_TURN;
        for ready in &self.readiness {
            match Kind::of(ready.token()) {
                (Kind::Socket, id) => self.sockets.on_ready(id, ready, &mut self.events),
                (Kind::Listener, id) => self.listeners.set_ready(id),
                (Kind::Attempt, id) => {
                    let (attempts, registry) = (&mut self.attempts, self.poll.registry());
                    self.events.extend(connector::on_ready(attempts, registry, id, ready));
                }
                (Kind::Waker, _) => {}
            }
        }
        Ok(())
    }
}

/// It ends a wait as a wake-up does.
#[cfg(target_os = "linux")]
fn polled_far_timer(registry: &mio::Registry) -> io::Result<FarTimer> {
    use std::os::fd::{AsFd, AsRawFd};

    let (timer, token) = (FarTimer::new()?, Kind::Waker.token(Token(1)));
    let raw = timer.as_fd().as_raw_fd();
    registry.register(&mut mio::unix::SourceFd(&raw), token, mio::Interest::READABLE)?;
    Ok(timer)
}

impl Engine for Nio {
    fn name(&self) -> &'static str {
        "nio"
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.submit();
        let has_results = !self.events.is_empty() || self.files.has_finished();
        let busy = self.listeners.has_clients() || has_results || self.sockets.has_readable();
        // Handing back this turn's sends needs no system call. Skipping at most every other poll
        // keeps a busy sender from hiding its neighbours.
        self.skipped_poll = has_results && !self.skipped_poll;
        if !self.skipped_poll {
            self.poll(if busy { Some(Duration::ZERO) } else { timeout })?;
        }
        self.begin_turn();
        Ok(())
    }

    fn skip_wait(&mut self) -> io::Result<()> {
        self.submit();
        self.skipped_poll = true;
        self.begin_turn();
        Ok(())
    }

    fn next_event(&mut self) -> Option<Event> {
        let known = self.events.pop_front();
        known.or_else(|| self.listeners.next_event()).or_else(|| self.sockets.read_next())
    }

    fn submit(&mut self) {
        self.files.submit();
    }

    fn files(&mut self) -> Option<&mut dyn Files> {
        Some(&mut self.files)
    }

    fn waker(&self) -> Waker {
        self.waker.clone()
    }
}

struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Err(error) = self.0.wake() {
            tracing::error!(%error, "cannot wake the loop");
        }
    }
}
