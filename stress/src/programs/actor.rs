//! The handler that plays a host's sides. Each host has two, to transfer connections between.

use std::time::Duration;
use std::{io, mem, panic};

use twinloop::{Address, ConnId, Cx, Ending, Error, Handler, Input};

use super::program::{Cue, SideId};
use super::side::{Fate, Life};
use super::stage::{Shared, Stage};

pub struct Actor {
    pub stage: Shared,
    pub host: usize,
    pub index: usize,
}

impl Actor {
    /// Checks that the callback is due to this actor, runs `check`, and lets the scripts go on.
    #[track_caller]
    fn callback(
        &self,
        cx: &mut Cx,
        conn: ConnId,
        lives: &[Life],
        check: impl FnOnce(&mut Stage, &mut Cx, SideId),
    ) {
        let stage = &mut *self.stage.borrow_mut();
        let id = stage.by_conn[&conn];
        let side = &stage.sides[id];
        side.require(lives.contains(&side.life), "callbacks come between the open and the close");
        side.require(side.owner == self.index, "callbacks go to the connection's handler");
        check(stage, cx, id);
        stage.give_cue_to_all(cx, self.host, Cue::AnyCallback);
    }
}

impl Stage {
    pub fn dial(&mut self, cx: &mut Cx, id: SideId) {
        let conn = cx.dial(self.entrance(id / 2));
        self.begin(cx, id, conn, Life::Dialling);
    }

    fn begin(&mut self, cx: &mut Cx, id: SideId, conn: ConnId, life: Life) {
        let side = &mut self.sides[id];
        side.require(self.by_conn.insert(conn, id).is_none(), "an id never names two connections");
        side.require(side.life == Life::Unborn, "a dial makes one connection");
        (side.conn, side.life) = (Some(conn), life);
        self.play(cx, id);
    }

    /// Whether something that this side feeds is above the high watermark.
    fn is_jammed(&self, cx: &mut Cx, id: SideId) -> bool {
        let side = &self.sides[id];
        let own = (id % 2 == 1 && !side.was_linked).then_some(&id);
        side.links.iter().chain(own).map(|fed| &self.sides[*fed]).any(|fed| {
            let queued = fed.conn.and_then(|conn| cx.conn(conn)).map_or(0, |conn| conn.queued());
            // A connection that has failed keeps its count, but stops nobody.
            self.program.is_gentle(fed.id) && queued > self.program.high_watermark
        })
    }

    fn read(&mut self, cx: &mut Cx, id: SideId, input: &mut Input) {
        let (jammed, peer_vouched) = (self.is_jammed(cx, id), self.sides[id ^ 1].vouched);
        let (side, frame) = (&mut self.sides[id], self.program.sides[id].frame);
        side.require(!jammed, "feeders stop above the high watermark");
        side.require(input.len() >= side.need.max(1), "a handler gets what it said it needs");
        side.take_offer(input, peer_vouched);
        side.need = 0;
        if mem::take(&mut side.sabotaged) {
            panic::resume_unwind(Box::new("sabotage"));
        }
        // Half first, so that a step in between meets a handler with input left.
        let half = input.len() / frame / 2 * frame;
        side.input.check(input.consume(half));
        self.give_cue(cx, id, Cue::AnyCallback);
        let side = &mut self.sides[id];
        if side.conn.is_some_and(|conn| cx.ready(conn)) {
            side.input.check(input.consume(input.len() / frame * frame));
            if !input.is_empty() && frame > 100 {
                side.need = frame;
                input.need(frame);
            }
        }
        self.check_caught_up(cx, id);
    }
}

impl Handler for Actor {
    fn on_accept(&mut self, cx: &mut Cx, conn: ConnId, listener: &Address) {
        let stage = &mut *self.stage.borrow_mut();
        let (session, _) = stage.servers.iter().find(|(_, own)| *own == listener).unwrap();
        stage.begin(cx, 2 * session + 1, conn, Life::Open);
    }

    fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
        self.callback(cx, conn, &[Life::Dialling, Life::Moving], |stage, cx, id| {
            let side = &mut stage.sides[id];
            (side.life, side.need, side.end_told) = (Life::Open, 0, false);
            // A new handler has to look at the queue itself.
            stage.check_queue(cx, id);
        });
    }

    fn on_dial_failed(&mut self, cx: &mut Cx, conn: ConnId, error: Error) {
        self.callback(cx, conn, &[Life::Dialling], |stage, cx, id| {
            let how = format!("dial: {}", error.kind());
            stage.sides[id].end(Fate { how, opened: false, clean: false, sent: 0 });
            stage.stop_waiting(cx, id);
        });
    }

    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        self.callback(cx, conn, &[Life::Open], |stage, cx, id| stage.read(cx, id, input));
    }

    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, rest: &[u8]) {
        self.callback(cx, conn, &[Life::Open], |stage, cx, id| {
            let peer_vouched = stage.sides[id ^ 1].vouched;
            let side = &mut stage.sides[id];
            side.take_offer(rest, peer_vouched);
            side.take_end(stage.program.sides[id].frame);
            if side.follows {
                stage.close(cx, id);
            }
            stage.give_cue(cx, id, Cue::CaughtUp);
        });
        // The rest is offered again only if the connection was transferred just now.
        let stage = &mut *self.stage.borrow_mut();
        let side = &mut stage.sides[stage.by_conn[&conn]];
        if side.life != Life::Moving {
            side.input.check(rest);
        }
    }

    fn on_hangup(&mut self, cx: &mut Cx, conn: ConnId) {
        self.callback(cx, conn, &[Life::Open], |stage, _, id| {
            (stage.sides[id].held_for_hangup, stage.sides[id].hung_up) = (None, true);
        });
    }

    fn on_writable(&mut self, cx: &mut Cx, conn: ConnId) {
        self.callback(cx, conn, &[Life::Open], |stage, cx, id| {
            stage.sides[id].require(cx.writable(conn), "on_writable finds it writable");
            stage.give_cue(cx, id, Cue::Writable);
        });
    }

    fn on_flushed(&mut self, cx: &mut Cx, conn: ConnId) {
        self.callback(cx, conn, &[Life::Open], |stage, cx, id| {
            let (side, sent) = (&stage.sides[id], cx.conn(conn).unwrap().info().bytes_written);
            side.require(sent == side.written(), "on_flushed finds everything sent");
            stage.give_cue(cx, id, Cue::Flushed);
        });
    }

    fn on_write_failed(&mut self, cx: &mut Cx, conn: ConnId, _: &io::Error) {
        self.callback(cx, conn, &[Life::Open], |stage, cx, id| {
            let side = &mut stage.sides[id];
            side.require(!side.write_failed, "writing fails once");
            (side.write_failed, side.output_ended) = (true, true);
            stage.stop_waiting(cx, id);
        });
    }

    fn on_close(&mut self, cx: &mut Cx, conn: ConnId, ending: &Ending) {
        self.callback(cx, conn, &[Life::Open], |stage, cx, id| {
            stage.sides[id].take_ending(ending, cx.conn(conn).unwrap().info().bytes_written);
            stage.stop_waiting(cx, id);
        });
    }

    fn before_sleep(&mut self, cx: &mut Cx) -> io::Result<()> {
        let stage = &mut *self.stage.borrow_mut();
        if self.index > 0 {
            stage.give_cue_to_all(cx, self.host, Cue::BeforeSleep);
            return Ok(());
        }
        let fails = stage.hook_fails && self.host == 0;
        for id in stage.sides_on(self.host) {
            let side = &mut stage.sides[id];
            let conn = side.conn.and_then(|conn| cx.conn(conn));
            let sent = conn.map_or(0, |mut conn| conn.info().bytes_written);
            side.require(sent <= side.vouched, "no byte leaves before its hook");
            if !fails {
                side.vouched = side.written();
            }
        }
        if fails { Err(io::Error::other("the hook fails on purpose")) } else { Ok(()) }
    }
}

/// Runs `run` after `delay`, and checks that the timer is not early.
pub fn later(cx: &mut Cx, delay: Duration, run: impl FnOnce(&mut Stage, &mut Cx) + 'static) {
    let due = cx.now() + delay;
    let timer = cx.after(delay, move |actor: &mut Actor, cx| {
        assert!(cx.now() >= due, "broken promise: a timer is never early");
        run(&mut actor.stage.borrow_mut(), cx);
    });
    timer.detach();
}
