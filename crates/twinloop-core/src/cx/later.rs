//! `Cx`: later calls for a layer that keeps its own state and needs no handler.

use super::{Cx, Job};
use crate::notice::Notice;

impl Cx {
    /// Like [`defer`](Self::defer), with no handler: calls `run` at the start of the next turn.
    pub fn soon(&mut self, run: impl FnOnce(&mut Cx) + 'static) {
        let job = self.job(run);
        self.defer_job(job);
    }

    /// Calls `run` once the loop is stopping, after the handlers'
    /// [`on_shutdown`](crate::Handler::on_shutdown). The drain waits for the work that it starts.
    /// Until then it does not keep the loop running, and a loop that ends in another way drops it.
    pub fn at_stop(&mut self, run: impl FnOnce(&mut Cx) + 'static) {
        let job = self.job(run);
        match self.is_stopping() {
            true => self.defer_job(job),
            false => self.at_stop.push(job),
        }
    }

    pub(crate) fn defer_jobs_for_stop(&mut self) {
        for job in std::mem::take(&mut self.at_stop) {
            self.defer_job(job);
        }
    }

    /// The job runs with the handler that is current now.
    fn job(&self, run: impl FnOnce(&mut Cx) + 'static) -> Job {
        let current = self.registry.current;
        Job::new(move |handlers, cx| {
            handlers.enter(cx, current);
            run(cx);
        })
    }

    #[inline]
    pub(super) fn defer_job(&mut self, job: Job) {
        self.deferred.push_back(job);
        self.env.notices.push(Notice::Deferred);
    }
}
