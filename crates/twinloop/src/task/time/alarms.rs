//! The loop's side of each sleep that is waiting: one of its timers, and the task to wake.
//!
//! Most timeouts are cancelled, and the task then sets another that ends later. So a cancelled alarm
//! keeps its timer for the next, and a timer is moved only to an earlier time. One that fires too
//! early is set again.

use std::task::{Context, Poll, Waker};
use std::time::Instant;

use slab::Slab;

use crate::task::Tasks;
use crate::{Cx, Timer};

/// The most cancelled alarms that are kept.
const MAX_SPARES: usize = 256;

struct Alarm {
    /// `None` once it has rung or been cancelled.
    deadline: Option<Instant>,
    sleeper: Option<Waker>,
    /// The timer, and when it fires unless it is suspended.
    timer: Option<(Timer, Option<Instant>)>,
}

#[derive(Default)]
pub(in crate::task) struct Alarms {
    alarms: Slab<Alarm>,
    spares: Vec<usize>,
    /// How many of the first spares are suspended.
    suspended: usize,
}

impl Alarms {
    #[inline]
    pub(super) fn insert(&mut self, cx: &mut Cx, at: Instant, task: &Context<'_>) -> usize {
        let fresh = || self.alarms.insert(Alarm { deadline: None, sleeper: None, timer: None });
        let key = self.spares.pop().unwrap_or_else(fresh);
        self.suspended = self.suspended.min(self.spares.len());
        self.set(cx, key, at);
        let _pending = self.poll(key, task);
        key
    }

    /// Moves an alarm, whether or not it has rung.
    #[inline]
    pub(super) fn set(&mut self, cx: &mut Cx, key: usize, at: Instant) {
        let alarm = &mut self.alarms[key];
        alarm.deadline = Some(at);
        match &mut alarm.timer {
            Some((_, Some(fires))) if *fires <= at => {}
            Some((timer, fires)) => {
                timer.reset_at(cx, at);
                *fires = Some(at);
            }
            None => {
                let ring = move |tasks: &mut Tasks, cx: &mut Cx| {
                    tasks.update_in_batch(cx, |state, cx| state.alarms.ring(cx, key));
                };
                alarm.timer = Some((cx.at(at, ring), Some(at)));
            }
        }
    }

    #[inline]
    pub(super) fn has_rung(&self, key: usize) -> bool {
        self.alarms[key].deadline.is_none()
    }

    #[inline]
    pub(super) fn poll(&mut self, key: usize, task: &Context<'_>) -> Poll<()> {
        match &mut self.alarms[key] {
            Alarm { deadline: None, .. } => return Poll::Ready(()),
            Alarm { sleeper: Some(sleeper), .. } => sleeper.clone_from(task.waker()),
            Alarm { sleeper, .. } => *sleeper = Some(task.waker().clone()),
        }
        Poll::Pending
    }

    pub(super) fn wake(&mut self, key: usize) {
        if let Some(sleeper) = self.alarms[key].sleeper.take() {
            sleeper.wake();
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, key: usize) {
        if self.spares.len() < MAX_SPARES {
            self.alarms[key].deadline = None;
            self.spares.push(key);
        } else {
            self.alarms.remove(key);
        }
    }

    /// Sees to it that no spare wakes the loop, or keeps it running once it has no task.
    #[inline]
    pub fn before_sleep(&mut self, cx: &mut Cx, has_tasks: bool) {
        if !has_tasks {
            for key in self.spares.drain(..) {
                self.alarms.remove(key);
            }
        }
        for key in self.spares.iter().skip(self.suspended) {
            let alarm = &mut self.alarms[*key];
            alarm.sleeper = None;
            if let Some((timer, fires)) = &mut alarm.timer {
                timer.suspend(cx);
                *fires = None;
            }
        }
        self.suspended = self.spares.len();
    }

    fn ring(&mut self, cx: &mut Cx, key: usize) {
        let alarm = &mut self.alarms[key];
        let fired = alarm.timer.take().and_then(|(_, fires)| fires);
        match alarm.deadline.take() {
            Some(later) if Some(later) > fired => self.set(cx, key, later),
            Some(_) => self.wake(key),
            None => {}
        }
    }
}
