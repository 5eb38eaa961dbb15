//! Bytes on their way from other threads to one connection, and who may use its socket.
//!
//! A thread sends directly only when nothing is ahead of it. It raises `writing`, sends outside the
//! lock, lowers the flag, and in that same step looks at what has queued up behind it. The loop
//! sends only while the flag is down, and keeps threads off the socket with `loop_ahead`.

use std::sync::PoisonError;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use super::sync::{Arc, Condvar, Mutex};
use super::{Collect, Piece, lock};

/// Why a [`RemoteWriter`](crate::RemoteWriter) did not take a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The connection is above its high watermark, or the loop is behind with all its writers.
    /// Nothing was written; try again later.
    #[error("the connection's output queue is full")]
    Full,
    /// The connection takes no more writes.
    #[error("the connection is closed")]
    Closed,
    /// [`write_blocking`](crate::RemoteWriter::write_blocking) would have blocked the loop's own
    /// thread, which is the one that makes room. Nothing was written.
    #[error("a loop cannot wait for room that only it can make: use `write`, or `Cx::write`")]
    Deadlock,
}

/// A non-blocking socket.
pub(crate) trait Sink {
    fn send(&self, bytes: &[u8]) -> io::Result<usize>;
}

/// How a write is to be made.
#[derive(Clone, Copy)]
pub(crate) struct How {
    pub direct: bool,
    pub block: bool,
    /// The loop and the turn whose hook the bytes wait for.
    pub gate: Option<(u32, u64)>,
}

/// What a write has added.
#[derive(Default)]
pub(crate) struct Added {
    /// By how much the memory that waits for the loop has grown.
    pub memory: usize,
    pub is_new_gate: bool,
}

/// Gates are numbered across outboxes, as a connection's earlier one may still have a gate closed.
static NEXT_GATE: AtomicU32 = AtomicU32::new(0);

/// A hold on the output, from bytes that another loop has written until that loop's hook.
struct Gate {
    turn: (u32, u64),
    number: u32,
    /// Whether the connection has placed the hold.
    is_placed: bool,
    /// Whether the hook succeeded, once that is known.
    opens: Option<bool>,
}

struct State<S> {
    queued: Vec<u8>,
    /// How much of its capacity writers have been told to count, since the loop last collected.
    counted: usize,
    gates: Vec<Gate>,
    /// What a direct send left over. It goes before anything else.
    remainder: Vec<u8>,
    /// A writer holds a clone only while it sends, so the descriptor is open for just that long.
    socket: Option<Arc<S>>,
    writing: bool,
    loop_ahead: bool,
    /// The loop wanted the socket while `writing` was up.
    loop_waits: bool,
    /// The loop has been asked to collect, and has not yet.
    asked: bool,
    congested: bool,
    high_watermark: usize,
    blocked_writers: usize,
    closed: bool,
    abandoned: bool,
    error: Option<io::Error>,
    sent_directly: u64,
}

pub(crate) struct Outbox<S> {
    state: Mutex<State<S>>,
    room: Condvar,
}

impl<S: Sink> Outbox<S> {
    pub fn new() -> Self {
        let state = State {
            queued: Vec::new(),
            counted: 0,
            gates: Vec::new(),
            remainder: Vec::new(),
            socket: None,
            writing: false,
            loop_ahead: false,
            loop_waits: false,
            asked: false,
            congested: false,
            high_watermark: 0,
            blocked_writers: 0,
            closed: false,
            abandoned: false,
            error: None,
            sent_directly: 0,
        };
        Self { state: Mutex::new(state), room: Condvar::new() }
    }

    /// Takes `bytes` whole or not at all, and calls `ask` if the loop has to act.
    #[inline]
    pub fn write(
        &self,
        bytes: &[u8],
        How { direct, block, gate }: How,
        ask: impl FnOnce(),
    ) -> Result<Added, WriteError> {
        let mut state = lock(&self.state);
        while !state.closed && (state.congested || state.queued.len() > state.high_watermark) {
            if !block {
                return Err(WriteError::Full);
            }
            state.blocked_writers += 1;
            state = self.room.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.blocked_writers -= 1;
        }
        if state.closed {
            return Err(WriteError::Closed);
        }
        let result;
        let first = !(state.writing || state.loop_ahead || state.has_bytes());
        match state.socket.as_ref().filter(|_| direct && first).cloned() {
            Some(socket) => {
                state.writing = true;
                drop(state);
                let sent = socket.send(bytes);
                drop(socket);
                state = lock(&self.state);
                result = state.after_direct_send(bytes, sent).map(|()| Added::default());
            }
            None => {
                state.queued.extend_from_slice(bytes);
                let capacity =
                    if bytes.is_empty() { state.counted } else { state.queued.capacity() };
                let memory = capacity - mem::replace(&mut state.counted, capacity);
                result = Ok(Added {
                    memory,
                    is_new_gate: gate.is_some_and(|turn| state.close_gate(turn)),
                });
            }
        }
        let needs_loop = state.has_bytes() || state.error.is_some() || state.loop_waits;
        if needs_loop && !mem::replace(&mut state.asked, true) {
            drop(state);
            ask();
        }
        result
    }

    pub fn end_gate(&self, turn: (u32, u64), opens: bool) {
        if let Some(gate) = lock(&self.state).gates.iter_mut().find(|gate| gate.turn == turn) {
            gate.opens = Some(opens);
        }
    }

    pub fn has_gates(&self) -> bool {
        lock(&self.state).gates.iter().any(|gate| gate.is_placed)
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }

    pub fn sent_directly(&self) -> u64 {
        lock(&self.state).sent_directly
    }

    /// Allows direct sends on the socket that `open` gives, unless there is one already.
    pub fn allow_direct(&self, loop_ahead: bool, open: impl FnOnce() -> Option<S>) {
        let mut state = lock(&self.state);
        if state.socket.is_none() && !state.closed {
            state.socket = open().map(Arc::new);
            state.loop_ahead = loop_ahead;
        }
    }

    pub fn forbid_direct(&self) {
        lock(&self.state).socket = None;
    }

    pub fn set_pressure(&self, congested: bool, high_watermark: usize) {
        let mut state = lock(&self.state);
        (state.congested, state.high_watermark) = (congested, high_watermark);
        self.wake_writers(&state);
    }

    /// Gives `take` the queued bytes, behind any new holds. Returns the memory that they were counted for, and the
    /// error of a direct send, if there was one.
    pub fn collect(
        &self,
        why: Collect,
        mut take: impl FnMut(Piece<'_>),
    ) -> (usize, Option<io::Error>) {
        let mut state = lock(&self.state);
        state.asked &= why != Collect::Asked;
        state.loop_ahead |= why == Collect::BeforeWrite || !state.queued.is_empty();
        if matches!(why, Collect::Last | Collect::Abandon) {
            (state.closed, state.socket) = (true, None);
        }
        if why == Collect::Abandon {
            state.abandoned = true;
            let remainder = mem::take(&mut state.remainder);
            state.queued.extend(remainder);
        }
        for gate in state.gates.iter_mut().filter(|gate| gate.opens != Some(true)) {
            if !mem::replace(&mut gate.is_placed, true) {
                take(Piece::Hold(gate.number));
            }
        }
        take(Piece::Bytes(&mut state.queued));
        // Only here is the connection in a state to be ended, or to be sent what was held.
        for gate in state.gates.extract_if(.., |gate| gate.opens.is_some() && why == Collect::Asked)
        {
            take(if gate.opens == Some(true) { Piece::Lift(gate.number) } else { Piece::Failed });
        }
        self.wake_writers(&state);
        (mem::take(&mut state.counted), state.error.take_if(|_| why == Collect::Asked))
    }

    /// Takes the socket for the loop, with the bytes that must go first. If a thread is sending,
    /// the answer is `None`, and that thread will ask the loop to come back.
    pub fn claim(&self) -> Option<Vec<u8>> {
        let mut state = lock(&self.state);
        state.loop_waits = state.writing;
        state.loop_ahead |= !state.remainder.is_empty();
        (!state.writing).then(|| mem::take(&mut state.remainder))
    }

    /// The loop has sent all that it had.
    pub fn release(&self) {
        lock(&self.state).loop_ahead = false;
    }

    fn wake_writers(&self, state: &State<S>) {
        if state.blocked_writers > 0 {
            self.room.notify_all();
        }
    }
}

impl<S> State<S> {
    /// Tells whether that turn had no gate yet.
    fn close_gate(&mut self, turn: (u32, u64)) -> bool {
        let is_new = self.gates.iter().all(|gate| gate.turn != turn);
        if is_new {
            let number = NEXT_GATE.fetch_add(1, Relaxed) | 1 << 31;
            self.gates.push(Gate { turn, number, is_placed: false, opens: None });
        }
        is_new
    }

    fn has_bytes(&self) -> bool {
        !self.queued.is_empty() || !self.remainder.is_empty()
    }

    fn after_direct_send(
        &mut self,
        bytes: &[u8],
        sent: io::Result<usize>,
    ) -> Result<(), WriteError> {
        self.writing = false;
        let sent = match sent {
            Ok(sent) => sent,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            Err(error) => {
                (self.closed, self.error) = (true, Some(error));
                return Err(WriteError::Closed);
            }
        };
        self.sent_directly += sent as u64;
        if sent < bytes.len() && self.abandoned {
            return Err(WriteError::Closed);
        }
        self.remainder.extend_from_slice(&bytes[sent..]);
        Ok(())
    }
}
