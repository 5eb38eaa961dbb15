//! Operating a running group.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::{Cx, Message, Shared};
use crate::conn::{ConnInfo, Role};
use crate::error::Result;
use crate::id::ConnId;
use crate::stats::Stats;
use crate::thread::{Call, lock};

/// A handle to a group of loops, or to a single loop, that any thread can use to stop them, list or
/// close their connections, and read their counters. It does not keep the loops running.
#[derive(Clone)]
pub struct Control(Arc<Shared>);

impl Control {
    pub(crate) fn new(group: Arc<Shared>) -> Self {
        Self(group)
    }

    /// Closes the listeners, calls each handler's [`on_shutdown`](crate::Handler::on_shutdown), and
    /// lets connections finish for up to the [drain time](crate::Builder::drain_timeout).
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Stops with no drain: connections are reset.
    pub fn stop_now(&self) {
        self.0.broadcast(|| Message::StopNow);
    }

    /// Changes the [connection limit](crate::Builder::max_connections). Lowering it closes nothing.
    pub fn set_max_connections(&self, limit: usize) {
        self.0.ports.set_max_connections(limit);
    }

    /// How many loops the group has.
    pub fn loops(&self) -> usize {
        self.0.len()
    }

    /// The counters of each running loop, in the loops' order.
    pub fn stats(&self) -> Call<Vec<Stats>> {
        self.gather(|cx| cx.stats(), |each| each)
    }

    /// Every connection of every loop.
    pub fn connections(&self) -> Call<Vec<ConnInfo>> {
        let list = |cx: &mut Cx| -> Vec<ConnInfo> {
            let ids = cx.conns.select(|conn| conn.role() != Role::Refused);
            ids.into_iter().filter_map(|id| Some(cx.conn(id)?.info())).collect()
        };
        self.gather(list, |each| each.into_iter().flatten().collect())
    }

    /// [Closes](Cx::close) a connection of any loop, and tells whether it was there.
    pub fn close(&self, conn: ConnId) -> Call<bool> {
        self.end(conn, Cx::close)
    }

    /// [Aborts](Cx::abort) a connection of any loop, and tells whether it was there.
    pub fn abort(&self, conn: ConnId) -> Call<bool> {
        self.end(conn, Cx::abort)
    }

    fn end(&self, conn: ConnId, end: fn(&mut Cx, ConnId)) -> Call<bool> {
        let end = move |cx: &mut Cx| {
            let known =
                cx.conns.get(conn).is_some_and(|it| it.role() != Role::Refused && !it.has_ended());
            if known {
                end(cx, conn);
            }
            known
        };
        self.gather(end, |each| each.contains(&true))
    }

    /// Asks every loop, and combines the answers of those that have not ended.
    fn gather<A: Send + 'static, T: Send + 'static>(
        &self,
        ask: impl FnOnce(&mut Cx) -> A + Clone + Send + 'static,
        combine: fn(Vec<A>) -> T,
    ) -> Call<T> {
        let (sender, call) = Call::pending();
        let answers = (0..self.0.len()).map(|_| None).collect();
        let tally = Arc::new(Mutex::new(Tally { answers, combine, sender: Some(sender) }));
        self.0.run_on_each(move |cx| {
            let answer = ask(cx);
            lock(&tally).answers[cx.loop_index()] = Some(answer);
        });
        call.answered_by(self.0.own_thread())
    }
}

/// Sends the combined answer when the last loop lets go of it.
struct Tally<A, T> {
    answers: Vec<Option<A>>,
    combine: fn(Vec<A>) -> T,
    sender: Option<oneshot::Sender<Result<T>>>,
}

impl<A, T> Drop for Tally<A, T> {
    fn drop(&mut self) {
        let answers: Vec<A> = self.answers.drain(..).flatten().collect();
        if let Some(sender) = self.sender.take().filter(|_| !answers.is_empty()) {
            let _ = sender.send(Ok((self.combine)(answers)));
        }
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").field("loops", &self.loops()).finish_non_exhaustive()
    }
}
