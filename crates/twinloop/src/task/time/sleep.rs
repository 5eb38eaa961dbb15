use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::{after, now};
use crate::task::executor::in_task;
use crate::task::remote::RemoteQueue;
use crate::task::scheduler::spend_budget;
use crate::task::tokio_context::{Tokio, TokioContext};

/// Completes once `duration` has passed, counted from this call.
#[inline]
pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(after(duration))
}

/// Completes at `deadline`, and never before.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline, alarm: Alarm::Unset, may_be_due: false }
}

/// The future of [`sleep`] and [`sleep_until`]. It uses the loop of whichever task polls it, and a
/// timer on the background thread if it is polled outside a task.
#[must_use = "futures do nothing unless awaited"]
pub struct Sleep {
    deadline: Instant,
    alarm: Alarm,
    /// A reset since the last poll has set an alarm for a time that may have passed already.
    may_be_due: bool,
}

/// What will wake the task.
enum Alarm {
    Unset,
    Loop(Arc<RemoteQueue>, usize),
    Background(Box<(Pin<Box<tokio::time::Sleep>>, TokioContext)>),
}

impl Sleep {
    /// When it completes.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether the deadline has passed.
    pub fn is_elapsed(&self) -> bool {
        self.deadline <= now()
    }

    /// Sets a new deadline, even after the old one has passed. A task that was waiting goes on
    /// waiting, for the new one.
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        let is_earlier = deadline < mem::replace(&mut self.deadline, deadline);
        match &mut self.alarm {
            Alarm::Unset => {}
            Alarm::Background(timer) => {
                timer.0.as_mut().reset(deadline.into());
                self.may_be_due = true;
            }
            Alarm::Loop(queue, key) => {
                let set = queue.with(|state, cx| {
                    // One that is only put off goes on waiting, so its next poll needs no clock.
                    self.may_be_due |= is_earlier || state.alarms.has_rung(*key);
                    state.alarms.set(cx, *key, deadline);
                });
                if set.is_none() {
                    // The task that waits is woken, and sets a new alarm.
                    let key = *key;
                    queue.post_update(move |state, _| state.alarms.wake(key));
                    self.cancel();
                }
            }
        }
    }

    /// Polls without spending the task's budget. With `surely_later`, a first poll does not read the
    /// clock.
    #[inline]
    pub(super) fn poll_alarm(&mut self, task: &mut Context<'_>, surely_later: bool) -> Poll<()> {
        if mem::take(&mut self.may_be_due) && self.is_elapsed() {
            self.cancel();
            return Poll::Ready(());
        }
        match &mut self.alarm {
            Alarm::Unset => {}
            Alarm::Background(timer) => return timer.0.as_mut().poll(task),
            Alarm::Loop(queue, key) => match queue.with(|state, _| state.alarms.poll(*key, task)) {
                Some(polled) => return polled,
                None => self.cancel(),
            },
        }
        if !surely_later && self.is_elapsed() {
            return Poll::Ready(());
        }
        let set = in_task(|executor, state, cx| {
            let key = state.alarms.insert(cx, self.deadline, task);
            Alarm::Loop(executor.queue.clone(), key)
        });
        match set {
            Some(alarm) => self.alarm = alarm,
            None => return self.poll_in_background(task),
        }
        Poll::Pending
    }

    #[cold]
    fn poll_in_background(&mut self, task: &mut Context<'_>) -> Poll<()> {
        let tokio = TokioContext::new(Tokio::Background).expect("cannot start a timer thread");
        let entered = tokio.enter();
        let mut timer = Box::pin(tokio::time::sleep_until(self.deadline.into()));
        let polled = timer.as_mut().poll(task);
        drop(entered);
        self.alarm = Alarm::Background(Box::new((timer, tokio)));
        polled
    }

    #[inline]
    fn cancel(&mut self) {
        if let Alarm::Loop(queue, key) = mem::replace(&mut self.alarm, Alarm::Unset) {
            queue.update(move |state, _| state.alarms.remove(key));
        }
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        ready!(self.get_mut().poll_alarm(task, false));
        spend_budget(task)
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}
