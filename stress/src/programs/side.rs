//! The model of one end of a connection, and what each of its callbacks must be like.

use twinloop::{ConnId, Ending, Guard};
use twinloop_testkit::Pattern;

use super::program::{Cue, SideId};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Life {
    #[default]
    Unborn,
    Dialling,
    Open,
    /// It was transferred, and its new handler has not had `on_open`.
    Moving,
    Over,
}

/// How a connection or a dial ended.
#[derive(Debug)]
pub struct Fate {
    pub how: String,
    pub opened: bool,
    pub clean: bool,
    /// Bytes handed to the kernel.
    pub sent: u64,
}

#[derive(Debug)]
pub struct Side {
    pub id: SideId,
    pub conn: Option<ConnId>,
    pub life: Life,
    pub fate: Option<Fate>,
    /// Which of the host's two actors has it.
    pub owner: usize,

    pub next_step: usize,
    /// What the next step waits for, and for `CaughtUp`, how many bytes that means.
    pub cue: Option<(Cue, u64)>,
    pub follows: bool,
    pub sabotaged: bool,

    /// Its position counts the bytes that writes accepted.
    pub output: Pattern,
    /// Bytes of writes that were refused.
    pub refused: u64,
    /// Bytes that a before-sleep hook or a flush has let go.
    pub vouched: u64,
    pub output_ended: bool,
    pub write_failed: bool,

    /// Its position counts the bytes consumed.
    pub input: Pattern,
    pub offered: u64,
    pub need: usize,
    /// Whether it discards input, because it has closed or aborted.
    pub closing: bool,
    pub end_told: bool,
    pub hung_up: bool,
    pub saw_end: bool,

    pub pauses: u32,
    pub holds: u32,
    pub links: Vec<SideId>,
    /// Whether it has ever had a link, which replaces its self-feed.
    pub was_linked: bool,
    pub held_for_hangup: Option<Guard>,
    pub jobs_started: u32,
    pub jobs_done: u32,
}

impl Side {
    pub fn new(id: SideId) -> Self {
        Self {
            id,
            conn: None,
            life: Life::Unborn,
            fate: None,
            owner: 0,
            next_step: 0,
            cue: None,
            follows: false,
            sabotaged: false,
            output: Pattern::new(id as u64),
            refused: 0,
            vouched: 0,
            output_ended: false,
            write_failed: false,
            input: Pattern::new(id as u64 ^ 1),
            offered: 0,
            need: 0,
            closing: false,
            end_told: false,
            hung_up: false,
            saw_end: false,
            pauses: 0,
            holds: 0,
            links: Vec::new(),
            was_linked: false,
            held_for_hangup: None,
            jobs_started: 0,
            jobs_done: 0,
        }
    }

    pub fn written(&self) -> u64 {
        self.output.position()
    }

    #[track_caller]
    pub fn require(&self, holds: bool, promise: &str) {
        assert!(holds, "broken promise: {promise}\n{self:?}");
    }

    /// Checks input that is offered, in `on_data` or `on_end`.
    pub fn take_offer(&mut self, bytes: &[u8], peer_vouched: u64) {
        self.require(!self.closing, "no input is offered after a close");
        self.require(self.pauses + self.holds == 0, "no input is offered under a guard");
        let reach = self.input.position() + bytes.len() as u64;
        self.require(reach >= self.offered, "unconsumed input is kept");
        self.require(reach <= peer_vouched, "no byte leaves before its hook");
        self.require(!self.saw_end || reach == self.offered, "no bytes come after the end");
        self.input.clone().check(bytes);
        self.offered = reach;
    }

    pub fn take_end(&mut self, frame: usize) {
        self.require(!self.end_told, "the end of input comes once");
        self.require(!self.write_failed, "the end of input never follows an error");
        let rest = self.offered - self.input.position();
        self.require(rest < frame as u64, "whole messages are offered before the end");
        (self.end_told, self.saw_end) = (true, true);
    }

    pub fn take_ending(&mut self, ending: &Ending, sent: u64) {
        let (clean, counted) = (ending.reason.is_clean(), sent + ending.unsent as u64);
        // The write that breaks the memory budget is refused after it has been counted.
        let plausible = self.written()..=self.written() + self.refused;
        self.require(plausible.contains(&counted), "each byte is sent or reported unsent");
        self.require(sent <= self.vouched, "no byte leaves before its hook");
        self.require(!clean || sent == self.written(), "a clean ending has sent everything");
        let reason = format!("{:?}", ending.reason);
        let how = reason.split('(').next().unwrap_or_default().into();
        self.end(Fate { how, opened: true, clean, sent });
    }

    pub fn end(&mut self, fate: Fate) {
        (self.life, self.fate, self.output_ended) = (Life::Over, Some(fate), true);
    }
}
