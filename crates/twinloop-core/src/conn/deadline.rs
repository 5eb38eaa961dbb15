//! A connection's clocks. It has at most one entry in the timer queue, and a message never touches
//! it: when the entry falls due, or a clock starts or stops, everything is looked at afresh.
//!
//! No clock blames the peer for time that the loop lost. Each first asks the kernel what the peer
//! has done meanwhile, and those that need the loop's help are [`Allowance`]s.

use std::time::Duration;

use twinloop_engine::{Close, Token};

use super::state::{Acks, Inflow, Intent, Life, Outflow, Sender, Told};
use super::{CloseReason, Conn, Conns, Results, Role};
use crate::env::Env;
use crate::id::Slot;
use crate::timer::{Alarm, Allowance, Time, TimerKey};

/// No event tells of acknowledgements, so they are polled, and never more often than this.
const SHORTEST_POLL: Duration = Duration::from_millis(10);

/// How soon a connection that seems to have stalled is looked at again.
const SECOND_LOOK: Duration = Duration::from_millis(1);

/// How long a segment may keep something scarce while the peer acknowledges nothing.
const SCARCE_PATIENCE: Duration = Duration::from_secs(1);

/// The most unconfirmed sends that one turn looks at.
const CONFIRMATIONS_PER_TURN: usize = 1024;

/// The clocks that a connection's state calls for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Clocks {
    stall: Option<Waiting>,
    soft_limit: bool,
    handshake: bool,
    silence: Option<Silence>,
}

/// What waits for the peer's acknowledgements.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Waiting {
    /// Only bytes that the kernel has taken.
    Kernel,
    Send,
    Close(Close),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Silence {
    Idle,
    HalfClosedRelay,
    /// That of the second writer, for which a finish waits.
    Writer,
}

#[derive(Default)]
pub(super) struct Deadlines {
    /// `None` after a change of limits.
    running: Option<Clocks>,
    timer: Option<TimerKey>,
    progress: Option<Progress>,
    linger: Option<Allowance>,
    soft_limit: Option<Allowance>,
    handshake: Option<Allowance>,
    sent_by_writer: u64,
}

impl Deadlines {
    pub fn invalidate(&mut self) {
        self.running = None;
    }
}

/// Progress means bytes acknowledged: the kernel takes megabytes at once, so a slow reader can go
/// for minutes without a send completing.
struct Progress {
    /// The connection's last activity before the clock started.
    started: Time,
    /// The count of acknowledged bytes, and when it was first seen at that value.
    acknowledged: u64,
    at: Time,
    /// Whether the peer had acknowledged everything at the last look.
    was_level: bool,
    /// Whether the last look found that the peer does not answer at all.
    unanswered: bool,
    /// The turn in which a look first found the time up.
    overdue_in: Option<u64>,
}

/// When to look again, or why the connection is over.
type Verdict = Result<Time, CloseReason>;

impl Conn {
    #[inline]
    fn due_clocks(&self) -> Clocks {
        let Life::Open(intent) = self.life else { return Clocks::default() };
        let stall = match (self.outflow, self.sender) {
            (Outflow::Failed, _) => None,
            (Outflow::Ended(end), _) if self.is_lingering() => Some(Waiting::Close(end)),
            (_, Sender::Blocked | Sender::AwaitingRoom) => Some(Waiting::Send),
            _ => (self.acks == Acks::Outstanding).then_some(Waiting::Kernel),
        };
        let limits = &self.limits;
        let half_closed = self.inflow == Inflow::Ended(Told::End) && self.partner().is_some();
        let silence = match limits.idle_timeout {
            _ if intent == Intent::Finish && self.awaits_writer() => Some(Silence::Writer),
            _ if intent != Intent::Serve => None,
            Some(idle) if !half_closed || idle <= limits.half_closed_timeout => Some(Silence::Idle),
            _ => half_closed.then_some(Silence::HalfClosedRelay),
        };
        Clocks {
            stall,
            // Output that waits for the loop, and not for the peer, is not held against it.
            soft_limit: self.released > limits.soft_output
                && self.backlog_in_memory() > limits.soft_output,
            handshake: self.is_handshaking()
                && !self.holds_back_handshake()
                && !matches!(self.outflow, Outflow::Ended(_)),
            silence,
        }
    }

    #[inline]
    pub(super) fn has_right_clocks(&self) -> bool {
        let running = self.deadlines.as_ref().map_or(Some(Clocks::default()), |it| it.running);
        running == Some(self.due_clocks())
    }

    /// The loop's last reading of the time is stale after a slow callback, which would count
    /// against a peer whose silence is being timed.
    #[inline]
    pub(super) fn note_activity(&mut self, env: &mut Env) {
        self.active = if self.deadlines.is_some() { env.tick() } else { env.now() };
    }
}

impl Conns {
    /// Acts on any deadline that has passed, and sets the time of the next look.
    pub fn review(&mut self, env: &mut Env, slot: Slot) {
        let conn = &mut self.table[slot];
        let (clocks, mut deadlines) =
            (conn.due_clocks(), conn.deadlines.take().unwrap_or_default());
        deadlines.running = Some(clocks);
        let verdict = match clocks == Clocks::default() {
            true => Ok(Time::NEVER),
            false => self.judge(env, slot, clocks, &mut deadlines),
        };
        let next = *verdict.as_ref().unwrap_or(&Time::NEVER);
        env.alarms.set(&mut deadlines.timer, next, Alarm::Conn(slot));
        let conn = &mut self.table[slot];
        if verdict.is_err() {
            deadlines.invalidate();
        }
        conn.deadlines = (clocks != Clocks::default()).then_some(deadlines);
        match verdict {
            Ok(_) => self.settle(env, slot),
            Err(CloseReason::Closed) => self.close(env, slot),
            // An idle peer has lost nothing, unless it was in mid-message or a relay spoke for it.
            Err(CloseReason::IdleTimeout) if conn.kept_len() == 0 && conn.partner().is_none() => {
                self.close_because(env, slot, CloseReason::IdleTimeout);
            }
            Err(reason @ (CloseReason::IdleTimeout | CloseReason::HalfClosedTimeout)) => {
                self.cut(env, slot, reason);
            }
            Err(reason) => self.end(env, slot, reason),
        }
        self.keep_to_budget(env);
    }

    fn judge(
        &mut self,
        env: &mut Env,
        slot: Slot,
        clocks: Clocks,
        deadlines: &mut Deadlines,
    ) -> Verdict {
        let conn = &mut self.table[slot];
        // The peer's FIN ends most closes at once, so the kernel is not asked about one straight away.
        // That puts its timeouts off by a moment, and is only done if they are far longer.
        let only_closes =
            Clocks { stall: Some(Waiting::Close(Close::Graceful)), ..Clocks::default() };
        if clocks == only_closes && deadlines.timer.is_none() && !self.stopping {
            let patience = conn.limits.linger.min(conn.limits.stall_time(false));
            if patience >= 100 * SHORTEST_POLL {
                return Ok(env.now() + SHORTEST_POLL);
            }
        }
        env.tick();
        let stall = judge_stall(env, slot, conn, clocks, deadlines)?;

        let allow = |runs: bool, allowance: &mut Option<Allowance>, length, needs_input: bool| {
            if !runs {
                *allowance = None;
                return Some(Time::NEVER);
            }
            let answer_waits = || needs_input && env.engine.has_input(slot);
            Allowance::keep_running(allowance, &env.clock, length).check(&env.clock, answer_waits)
        };
        let limits = &conn.limits;
        let soft =
            allow(clocks.soft_limit, &mut deadlines.soft_limit, limits.soft_output_time, false);
        let handshake =
            allow(clocks.handshake, &mut deadlines.handshake, limits.handshake_timeout, true);
        let next = stall.min(soft.ok_or(CloseReason::OutputLimit)?);
        let next = next.min(handshake.ok_or(CloseReason::HandshakeTimeout)?);
        match clocks.silence {
            Some(silence) => Ok(next.min(self.judge_silence(env, slot, silence, deadlines)?)),
            None => Ok(next),
        }
    }

    fn judge_silence(
        &mut self,
        env: &Env,
        slot: Slot,
        silence: Silence,
        deadlines: &mut Deadlines,
    ) -> Verdict {
        let (now, conn) = (env.now(), &self.table[slot]);
        let (timeout, reason) = match (silence, conn.limits.idle_timeout) {
            (Silence::Idle, Some(timeout)) => (timeout, CloseReason::IdleTimeout),
            (Silence::Writer, _) => (conn.limits.linger, CloseReason::Closed),
            _ => (conn.limits.half_closed_timeout, CloseReason::HalfClosedTimeout),
        };
        if conn.active + timeout > now {
            return Ok(conn.active + timeout);
        }
        let waits_for_us = conn.has_output_ahead()
            || conn.wants_flush()
            || (conn.is_serving() && !conn.is_ready())
            || conn.results != Results::None;
        let partner = conn.partner().filter(|partner| self.find(*partner).is_some());
        let has_input = |slot| !self.table[slot].input_has_ended() && env.engine.has_input(slot);
        let sent_by_writer = conn.sent_by_writer();
        let has_spoken = std::mem::replace(&mut deadlines.sent_by_writer, sent_by_writer)
            != sent_by_writer
            || (conn.is_serving() && has_input(slot))
            || partner.is_some_and(|partner| has_input(partner.slot));
        let conn = &mut self.table[slot];
        if !waits_for_us && !has_spoken {
            // Bytes in the kernel's queue are not silence. The stall clock judges those.
            if !env.engine.unacknowledged(slot).is_ok_and(|bytes| bytes > 0) {
                return Err(reason);
            }
            conn.acks = Acks::Outstanding;
        }
        Ok(now + timeout.max(SHORTEST_POLL))
    }
}

fn judge_stall(
    env: &mut Env,
    slot: Slot,
    conn: &mut Conn,
    clocks: Clocks,
    deadlines: &mut Deadlines,
) -> Verdict {
    let Some(waiting) = clocks.stall else {
        deadlines.progress = None;
        return Ok(Time::NEVER);
    };
    let (now, unacknowledged) = (env.now(), env.engine.unacknowledged(slot).ok());
    let handed_over = conn.totals().1 + conn.layer().map_or(0, |it| it.wire_written);
    let acknowledged = handed_over.wrapping_sub(unacknowledged.unwrap_or(0) as u64);
    let fresh = Progress {
        started: conn.active,
        acknowledged,
        at: now,
        was_level: false,
        unanswered: false,
        overdue_in: None,
    };
    let progress = deadlines.progress.get_or_insert(fresh);
    if progress.acknowledged != acknowledged {
        (progress.acknowledged, progress.at, conn.active) = (acknowledged, now, now);
    }
    // While the peer has taken everything, it is the loop that is late.
    if std::mem::replace(&mut progress.was_level, unacknowledged == Some(0)) || progress.was_level {
        progress.at = now;
    }
    match (waiting, unacknowledged) {
        (Waiting::Kernel, None | Some(0)) => {
            conn.acks = Acks::Confirmed;
            return Ok(Time::NEVER);
        }
        (Waiting::Close(Close::Reset), None | Some(0)) => return Err(CloseReason::Aborted),
        (Waiting::Close(Close::Graceful), None | Some(0)) => {
            let linger =
                Allowance::keep_running(&mut deadlines.linger, &env.clock, conn.limits.linger);
            // With both sides finished, only a stop was waiting for the acknowledgements.
            let ends_now = conn.input_has_ended().then_some(now + SHORTEST_POLL);
            let until =
                ends_now.or_else(|| linger.check(&env.clock, || env.engine.has_input(slot)));
            return until.ok_or(CloseReason::LingerTimeout);
        }
        _ => {}
    }

    // A peer that answers may pause, if that holds up nothing of the loop's.
    let limit = conn.limits.stall_time(false);
    let patient = conn.role == Role::Dialled || conn.partner().is_some();
    let mut until = match (waiting, clocks.silence) {
        (Waiting::Kernel, None) => Time::NEVER,
        _ => progress.at + conn.limits.stall_time(patient && unacknowledged.is_some()),
    };
    let unanswered = env.engine.unanswered_for(slot);
    // One lost packet can look like a long silence, so it takes two looks.
    if let Some(time) = unanswered.filter(|_| progress.unanswered) {
        until = until.min(progress.started.max(now.back(time)) + limit);
    }
    progress.unanswered = unanswered.is_some();
    if until <= now {
        // A send that the engine has yet to report refills the kernel's queue, and so hides as many
        // acknowledged bytes. A whole turn later it has been counted.
        let first = *progress.overdue_in.get_or_insert(env.stats.turns);
        let is_sure = env.stats.turns > first + 1;
        return if is_sure { Err(CloseReason::Stalled) } else { Ok(now + SECOND_LOOK) };
    }
    progress.overdue_in = None;

    let mut interval = limit / 4;
    if let Waiting::Close(_) = waiting {
        // The close should go on promptly, so begin with short looks and back off.
        interval = interval.min(now - progress.at);
    }
    if conn.peek(|extra| extra.segments.has_scarce()) {
        interval = interval.min(SCARCE_PATIENCE);
        if now - progress.at >= SCARCE_PATIENCE {
            conn.extra().segments.spill(&mut env.buffers).map_err(CloseReason::Error)?;
        }
    }
    Ok(until.min(now + interval.max(SHORTEST_POLL)))
}

/// The connections that have sent since their acknowledgements were last looked at. They share one
/// timer, as nearly all will be found in order, and an idle connection should hold no entry.
#[derive(Default)]
pub(super) struct Unconfirmed {
    /// A bit for each slot.
    slots: Vec<u64>,
    next_look: Option<Time>,
    /// Those whose look is due, which may take several turns.
    due: Vec<Slot>,
    timer: Option<TimerKey>,
}

impl Unconfirmed {
    #[inline]
    pub fn add(&mut self, env: &Env, slot: Slot, conn: &mut Conn) {
        if conn.acks == Acks::Confirmed {
            conn.acks = Acks::Unconfirmed;
            let word = slot.0 as usize / 64;
            self.slots.resize(self.slots.len().max(word + 1), 0);
            self.slots[word] |= 1 << (slot.0 % 64);
            self.look_by(env, env.now() + (conn.limits.stall_time(false) / 4).max(SHORTEST_POLL));
        }
    }

    pub fn contains(&self, slot: Slot) -> bool {
        let word = self.slots.get(slot.0 as usize / 64);
        word.is_some_and(|word| word & 1 << (slot.0 % 64) != 0) || self.due.contains(&slot)
    }

    fn look_by(&mut self, env: &Env, time: Time) {
        if self.next_look.is_none_or(|next| time < next) {
            self.next_look = Some(time);
            env.alarms.set(&mut self.timer, time, Alarm::UnconfirmedSends);
        }
    }
}

impl Conns {
    /// Called when the shared timer goes off.
    pub fn begin_confirming(&mut self) {
        let list = &mut self.unconfirmed;
        list.next_look = None;
        for (word, first) in list.slots.iter_mut().zip((0..).step_by(64)) {
            while *word != 0 {
                list.due.push(Token(first + word.trailing_zeros()));
                *word &= *word - 1;
            }
        }
    }

    pub fn is_confirming(&self) -> bool {
        !self.unconfirmed.due.is_empty()
    }

    /// Starts the stall clock of some more connections whose last bytes have not been acknowledged.
    pub fn confirm_sends(&mut self, env: &mut Env) {
        for _ in 0..CONFIRMATIONS_PER_TURN {
            let Some(slot) = self.unconfirmed.due.pop() else { break };
            if self.table.at(slot).is_some_and(|conn| conn.acks == Acks::Unconfirmed) {
                let missing = env.engine.unacknowledged(slot).is_ok_and(|bytes| bytes > 0);
                let acks = if missing { Acks::Outstanding } else { Acks::Confirmed };
                self.update(env, slot, |conn| conn.acks = acks);
            }
        }
    }
}
