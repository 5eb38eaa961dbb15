//! What other threads send the loop.

use super::Loop;
use crate::cx::{Cx, Message, Topic};
use crate::error::Result;
use crate::jobs::{Finished, Outcome};
use crate::watchdog::Doing;

/// The most messages that one turn runs.
const MESSAGES_PER_TURN: usize = 1024;

/// The most dealt clients that one turn takes from each listener. A client causes several events
/// before it closes, and a turn handles only so many.
const DEALT_CLIENTS_PER_TURN: usize = 4;

impl Loop {
    pub(super) fn run_messages(&mut self) -> Result<()> {
        if self.cx.inbox.mailbox.has_messages() {
            self.note_work();
            let mut batch = std::mem::take(&mut self.messages);
            self.cx.inbox.mailbox.receive(MESSAGES_PER_TURN, &mut batch);
            for message in batch.drain(..) {
                self.cx.watchdog.note(Doing::Message);
                self.on_message(message);
                self.check_failure()?;
            }
            self.cx.watchdog.note(Doing::OwnWork);
            self.messages = batch;
        }
        Ok(())
    }

    #[inline]
    fn on_message(&mut self, message: Message) {
        match message {
            Message::Run(run) => run(&mut self.handlers, &mut self.cx),
            Message::Woken(notifier) => self.on_woken(notifier.take()),
            Message::Forget(index) => drop(self.cx.inbox.callbacks.remove(index)),
            Message::JobDone(index, outcome) => self.on_job_done(index, outcome),
            Message::Replies(batch) => {
                self.cx.replies.receive(&mut self.cx.env, &mut self.cx.conns, batch)
            }
            Message::Turn => {}
            Message::CloseListeners => self.close_listeners(),
            Message::Stop => self.begin_drain(),
            Message::StopNow => self.cut_drain(),
        }
    }

    fn on_woken(&mut self, topic: Topic) {
        let Cx { env, conns, dials, inbox, .. } = &mut self.cx;
        match topic {
            Topic::Clients => self.admit_dealt_clients(DEALT_CLIENTS_PER_TURN),
            Topic::Lookup(id) if conns.find(id).is_some() => dials.advance(env, conns, id.slot),
            Topic::RemoteWriter(id) if conns.find(id).is_some_and(|conn| !conn.has_failed()) => {
                conns.on_writer_asked(env, id.slot);
            }
            Topic::Callback(index) => {
                let callback = inbox.callbacks[index].clone();
                callback.borrow_mut()(&mut self.handlers, &mut self.cx, ());
            }
            // What it was woken for may have come after this turn's hooks.
            Topic::Nothing => self.skips_sleep = true,
            Topic::Lookup(_) | Topic::RemoteWriter(_) => {}
        }
    }

    fn on_job_done(&mut self, index: usize, outcome: Outcome) {
        let (cx, handlers) = (&mut self.cx, &mut self.handlers);
        let slot = match cx.jobs.on_done(&mut cx.env, index, outcome) {
            Finished::Alone(done, outcome) => return done(handlers, cx, outcome),
            Finished::Of(slot) => slot,
            Finished::Unwanted => return,
        };
        while !cx.conns[slot].has_ended()
            && let Some((done, outcome)) = cx.jobs.next_result(&mut cx.env, slot)
        {
            match outcome {
                Err(panic) => cx.conns.contain_panic(&mut cx.env, slot, *panic),
                result => handlers.contain(cx, slot, |handlers, cx| done(handlers, cx, result)),
            }
        }
        cx.jobs.count_due(&mut cx.env, &mut cx.conns, slot);
    }
}
