//! Taking a side's steps, each on its cue.

use std::time::Duration;

use twinloop::{ConnId, Cx, Guard};

use super::actor::{Actor, later};
use super::program::{Cue, Op, SideId, Style};
use super::side::{Life, Side};
use super::stage::Stage;

/// How long a step waits for a callback that need not come.
const CALLBACK_WAIT: Duration = Duration::from_millis(30);

impl Stage {
    /// Takes steps until one has to wait.
    pub fn play(&mut self, cx: &mut Cx, id: SideId) {
        while let Some(&(cue, _)) = self.program.sides[id].steps.get(self.sides[id].next_step) {
            self.sides[id].cue = Some((cue, self.sides[id ^ 1].written()));
            let step = self.sides[id].next_step;
            let give = move |stage: &mut Stage, cx: &mut Cx| {
                if stage.sides[id].next_step == step {
                    stage.give_cue(cx, id, cue);
                }
            };
            match cue {
                _ if self.is_met(cx, id) => {
                    self.step(cx, id);
                    continue;
                }
                Cue::After(delay) => later(cx, delay, give),
                Cue::AnyCallback | Cue::BeforeSleep => later(cx, CALLBACK_WAIT, give),
                Cue::Deferred => cx.defer(cx.key(), move |actor: &mut Actor, cx| {
                    give(&mut actor.stage.borrow_mut(), cx);
                }),
                // These have no timer to fall back on: if the callback is lost, the run hangs.
                Cue::Now | Cue::Writable | Cue::Flushed | Cue::CaughtUp => {}
            }
            return;
        }
    }

    /// Whether the state that the side waits for is there already, or can never be.
    fn is_met(&self, cx: &mut Cx, id: SideId) -> bool {
        let side = &self.sides[id];
        let (Some((cue, target)), Some(conn)) = (side.cue, side.conn) else { return false };
        let frame = self.program.sides[id].frame as u64;
        let deaf = side.life == Life::Over || side.write_failed || side.closing || side.saw_end;
        match cue {
            Cue::Now => true,
            Cue::Writable => side.output_ended || cx.writable(conn),
            Cue::Flushed => side.output_ended || cx.conn(conn).is_none_or(|c| c.queued() == 0),
            Cue::CaughtUp => deaf || side.input.position() + frame > target,
            _ => false,
        }
    }

    pub fn give_cue(&mut self, cx: &mut Cx, id: SideId, cue: Cue) {
        if self.sides[id].cue.is_some_and(|(awaited, _)| awaited == cue) {
            self.step(cx, id);
            self.play(cx, id);
        }
    }

    pub fn give_cue_to_all(&mut self, cx: &mut Cx, host: usize, cue: Cue) {
        self.sides_on(host).into_iter().for_each(|id| self.give_cue(cx, id, cue));
    }

    fn give_if_met(&mut self, cx: &mut Cx, id: SideId, cues: &[Cue]) {
        if let Some((cue, _)) = self.sides[id].cue.filter(|(cue, _)| cues.contains(cue))
            && self.is_met(cx, id)
        {
            self.give_cue(cx, id, cue);
        }
    }

    pub fn check_caught_up(&mut self, cx: &mut Cx, id: SideId) {
        self.give_if_met(cx, id, &[Cue::CaughtUp]);
    }

    pub fn check_queue(&mut self, cx: &mut Cx, id: SideId) {
        self.give_if_met(cx, id, &[Cue::Writable, Cue::Flushed]);
    }

    /// Goes on with the script of a connection that will have no more news.
    pub fn stop_waiting(&mut self, cx: &mut Cx, id: SideId) {
        self.give_if_met(cx, id, &[Cue::Writable, Cue::Flushed, Cue::CaughtUp]);
    }

    fn step(&mut self, cx: &mut Cx, id: SideId) {
        let (side, role) = (&mut self.sides[id], &self.program.sides[id]);
        let (conn, (_, op)) = (side.conn.unwrap(), role.steps[side.next_step]);
        (side.next_step, side.cue) = (side.next_step + 1, None);
        tracing::trace!(side = id, %conn, ?op, "step");
        match op {
            Op::Write(len, style) => side.write(cx, conn, len, style),
            Op::Flush => {
                side.vouched = side.written();
                cx.flush(conn);
            }
            Op::Pause(time) => {
                side.pauses += 1;
                keep(cx.pause(conn), cx, time, id, |side| side.pauses -= 1);
            }
            Op::Hold(time) => {
                side.holds += 1;
                keep(cx.hold(conn), cx, time, id, |side| side.holds -= 1);
            }
            Op::Link(to, time) => self.link(cx, id, to, time),
            Op::Transfer => {
                let moved = cx.transfer(conn, self.actors[role.host][side.owner ^ 1]);
                side.require(!moved || side.life != Life::Over, "a stale id is harmless");
                side.owner ^= usize::from(moved);
                if moved && side.life == Life::Open {
                    side.life = Life::Moving;
                }
            }
            Op::Job => side.offload(cx, conn),
            Op::CancelledTimer => drop(cx.after(Duration::ZERO, |_: &mut Actor, _| {
                panic!("broken promise: a cancelled timer does not run");
            })),
            Op::Sabotage => side.sabotaged = true,
            Op::Abort => {
                (side.closing, side.output_ended) = (true, true);
                cx.abort(conn);
            }
            Op::ShutdownWrite => {
                side.output_ended = true;
                cx.shutdown_write(conn);
            }
            Op::Close => self.close(cx, id),
            Op::Follow | Op::FollowHeld if side.saw_end => self.close(cx, id),
            Op::Follow | Op::FollowHeld => {
                side.follows = true;
                // An earlier hold that runs into this one may have had the report.
                let blocks = op == Op::FollowHeld && !side.hung_up;
                side.held_for_hangup = blocks.then(|| cx.hold(conn));
            }
        }
    }

    pub fn close(&mut self, cx: &mut Cx, id: SideId) {
        let side = &mut self.sides[id];
        (side.closing, side.output_ended) = (true, true);
        cx.close(side.conn.unwrap());
    }

    fn link(&mut self, cx: &mut Cx, id: SideId, to: SideId, time: Duration) {
        let (Some(target), side) = (self.sides[to].conn, &mut self.sides[id]) else { return };
        side.links.push(to);
        side.was_linked = true;
        keep(cx.link(side.conn.unwrap(), target), cx, time, id, move |side| {
            side.links.remove(side.links.iter().position(|other| *other == to).unwrap());
        });
    }
}

/// Drops a guard after `time`, and tells the model.
fn keep(guard: Guard, cx: &mut Cx, time: Duration, id: SideId, undo: impl Fn(&mut Side) + 'static) {
    later(cx, time, move |stage, _| {
        undo(&mut stage.sides[id]);
        drop(guard);
    });
}

impl Side {
    fn write(&mut self, cx: &mut Cx, conn: ConnId, len: usize, style: Style) {
        let mut output = self.output.clone();
        let bytes = output.next_bytes(len);
        let accepted = match style {
            Style::Copied => cx.write(conn, bytes),
            Style::Owned => cx.write_owned(conn, bytes),
            Style::Shared => cx.write_shared(conn, &bytes.into()),
            Style::Encoded => cx.write_with(conn, |out| {
                bytes.chunks(1000).for_each(|chunk| _ = out.put(chunk));
            }),
        };
        self.require(!(accepted && self.output_ended), "a write after the end is refused");
        if accepted {
            self.output = output;
        } else {
            self.refused += len as u64;
        }
    }

    fn offload(&mut self, cx: &mut Cx, conn: ConnId) {
        let (id, number) = (self.id, self.jobs_started);
        self.jobs_started += 1;
        let done = move |actor: &mut Actor, _: &mut Cx, number| {
            let side = &mut actor.stage.borrow_mut().sides[id];
            side.require(side.life != Life::Over, "nothing comes after the close");
            side.require(side.jobs_done == number, "results come in the order asked for");
            side.jobs_done += 1;
        };
        cx.offload(conn, move || number, done).unwrap();
    }
}
