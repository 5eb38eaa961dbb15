//! What a seed asks for. It is the same on every engine.

use std::time::Duration;

use fastrand::Rng;
use twinloop::{Builder, Limits, OnPanic, SocketOptions};

pub const HOSTS: usize = 3;

/// A connection's end: twice its session's index, plus one for the end that accepts.
pub type SideId = usize;

#[derive(Clone, Debug)]
pub struct Program {
    pub seed: u64,
    /// Whether the network loses connections and the limits are tight.
    pub hostile: bool,
    pub high_watermark: usize,
    pub limits: Limits,
    /// With one, a blocked connection is looked at again and again.
    pub has_idle_timeout: bool,
    pub stall_timeout: Duration,
    pub max_buffered: usize,
    pub socket: SocketOptions,
    pub sides: Vec<Role>,
    /// For each session, the relay that it goes through, if any.
    pub relays: Vec<Option<Relay>>,
    pub mishap: Option<Mishap>,
}

#[derive(Clone, Copy, Debug)]
pub struct Relay {
    pub host: usize,
    /// How long the proxy lets input gather first.
    pub delay: Option<Duration>,
}

/// What befalls the first host of a hostile program, and when.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Crash(Duration),
    Stop(Duration),
    HookFails(Duration),
}

#[derive(Clone, Debug)]
pub struct Role {
    pub host: usize,
    /// Input is consumed in frames of this size.
    pub frame: usize,
    pub steps: Vec<(Cue, Op)>,
}

/// When a step is taken, once the one before it has been.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cue {
    Now,
    After(Duration),
    Deferred,
    /// In whichever connection's callback comes next on the host.
    AnyCallback,
    BeforeSleep,
    Writable,
    Flushed,
    /// When all that the peer has written so far has come.
    CaughtUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Write(usize, Style),
    Flush,
    Pause(Duration),
    Hold(Duration),
    Link(SideId, Duration),
    Transfer,
    Job,
    CancelledTimer,
    /// The next `on_data` panics.
    Sabotage,
    Abort,
    Close,
    ShutdownWrite,
    /// Close once the peer has finished.
    Follow,
    /// The same, but held until the hang-up, as a blocked request is.
    FollowHeld,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Copied,
    Owned,
    Shared,
    Encoded,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Up to 20 ms, so that a program is quick on a real clock too.
fn moment(rng: &mut Rng) -> Duration {
    let most = pick(rng, &[30, 1_000, 20_000]);
    Duration::from_micros(rng.u64(..most))
}

impl Program {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (hostile, sessions) = (rng.u8(..3) == 0, rng.usize(1..=5));
        let high_watermark = pick(rng, &[64, 2 << 10, 256 << 10]);
        let limits = Limits::new().watermarks(rng.usize(..=high_watermark), high_watermark);
        let hosts = Vec::from_iter((0..2 * sessions).map(|_| rng.usize(..HOSTS)));
        let mut program = Self {
            seed,
            hostile,
            high_watermark,
            // A slow simulated link must not end a connection that is doing well.
            limits: limits.linger(Duration::from_secs(1000)),
            has_idle_timeout: false,
            stall_timeout: Duration::from_secs(60),
            max_buffered: usize::MAX,
            socket: SocketOptions::new(),
            sides: Vec::new(),
            relays: Vec::new(),
            mishap: None,
        };
        if rng.u8(..4) == 0 {
            program.socket = program.socket.send_buffer(4096);
        }
        if hostile {
            program.tighten(rng);
        }
        for session in 0..sessions {
            let relay = Relay { host: rng.usize(..HOSTS), delay: rng.bool().then(|| moment(rng)) };
            program.relays.push((rng.u8(..4) == 0).then_some(relay));
            // If both ends waited for the other, neither would finish.
            let leader = rng.usize(..2);
            for end in 0..2 {
                let role = program.role(rng, 2 * session + end, &hosts, end != leader);
                program.sides.push(role);
            }
        }
        program
    }

    fn tighten(&mut self, rng: &mut Rng) {
        let limits = self.limits.clone().linger(moment(rng) * 10);
        self.limits = match rng.u8(..8) {
            0 => limits.max_output(10_000),
            1 => limits.soft_output(1000, moment(rng)),
            2 => limits.max_input(1000),
            3 => {
                self.has_idle_timeout = true;
                limits.idle_timeout(moment(rng))
            }
            4 => {
                self.stall_timeout = moment(rng);
                limits
            }
            _ => limits,
        };
        self.max_buffered = pick(rng, &[50_000, usize::MAX, usize::MAX, usize::MAX]);
        let mishaps = [Mishap::Crash, Mishap::Stop, Mishap::HookFails];
        self.mishap = rng.bool().then(|| pick(rng, &mishaps)(moment(rng) * 3));
    }

    fn role(&self, rng: &mut Rng, id: SideId, hosts: &[usize], may_follow: bool) -> Role {
        let neighbours = Vec::from_iter((0..hosts.len()).filter(|side| hosts[*side] == hosts[id]));
        let mut ops = Vec::new();
        for _ in 0..rng.usize(..12) {
            ops.push(match rng.u8(..100) {
                0..50 => write(rng),
                50..55 => Op::Flush,
                55..65 => Op::Pause(moment(rng)),
                65..75 => Op::Hold(moment(rng)),
                75..84 => Op::Link(pick(rng, &neighbours), moment(rng)),
                84..92 => Op::Transfer,
                92..97 => Op::Job,
                97..99 => Op::CancelledTimer,
                _ => Op::Sabotage,
            });
        }
        let last = match rng.u8(..12) {
            0 => Op::Abort,
            1..5 if may_follow => Op::Follow,
            // A held connection stops reading at a tight input limit, and would hear no hang-up.
            5..7 if may_follow && !self.hostile => Op::FollowHeld,
            7..9 => Op::Close,
            _ => Op::ShutdownWrite,
        };
        if matches!(last, Op::Follow | Op::FollowHeld) {
            ops.push(last);
        } else {
            // What comes after the ending meets a closing connection, or a stale id.
            ops.insert(ops.len() - rng.usize(..=ops.len().min(2)), last);
        }
        let steps = ops.into_iter().map(|op| (cue(rng), op)).collect();
        Role { host: hosts[id], frame: pick(rng, &[1, 1, 7, 300, 5000]), steps }
    }

    pub fn settings(&self, builder: Builder) -> Builder {
        let builder = builder
            .limits(self.limits.clone().stall_timeout(self.stall_timeout))
            .socket_options(self.socket.clone());
        let builder = builder.drain_timeout(Duration::from_millis(500));
        builder.max_buffered(self.max_buffered).on_panic(OnPanic::AbortConnection)
    }

    /// Whether the promises fix the outcome of this side's session, whatever the timing.
    pub fn is_gentle(&self, side: SideId) -> bool {
        let (dialler, acceptor) = (&self.sides[side & !1], &self.sides[side | 1]);
        let is_rough = |role: &Role| role.does(Op::Abort) || role.does(Op::Sabotage);
        let may_cancel_dial = dialler.does(Op::Close) && dialler.output() == 0;
        !(self.hostile || may_cancel_dial || is_rough(dialler) || is_rough(acceptor))
    }
}

impl Role {
    pub fn does(&self, op: Op) -> bool {
        self.steps.iter().any(|step| step.1 == op)
    }

    /// How many bytes it writes before it ends its output.
    pub fn output(&self) -> usize {
        let ops = self.steps.iter().map(|(_, op)| *op);
        let open = ops.take_while(|op| !matches!(op, Op::Abort | Op::Close | Op::ShutdownWrite));
        open.map(|op| if let Op::Write(len, _) = op { len } else { 0 }).sum()
    }
}

fn write(rng: &mut Rng) -> Op {
    let most = match rng.u8(..100) {
        0..50 => 16,
        50..90 => 3_000,
        90..99 => 20_000,
        _ => 400_000,
    };
    let style = pick(rng, &[Style::Copied, Style::Owned, Style::Shared, Style::Encoded]);
    Op::Write(rng.usize(..=most), style)
}

fn cue(rng: &mut Rng) -> Cue {
    match rng.u8(..13) {
        0..3 => Cue::Now,
        3..6 => Cue::After(moment(rng)),
        6..8 => Cue::AnyCallback,
        _ => pick(
            rng,
            &[Cue::Deferred, Cue::BeforeSleep, Cue::Writable, Cue::Flushed, Cue::CaughtUp],
        ),
    }
}
