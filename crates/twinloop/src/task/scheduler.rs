//! Which task runs next.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::task::Waker;

use async_task::{Runnable, ScheduleInfo};
use slab::Slab;

use super::runtime::{Home, Letter, Runtime};

#[derive(Default)]
pub(super) struct Scheduler {
    ready: RefCell<VecDeque<Runnable>>,
    /// Tasks that woke themselves. They run once a turn, so that a spinning one starves nothing.
    yielded: RefCell<VecDeque<Runnable>>,
    /// Every task that has not ended.
    pub live: RefCell<Slab<Waker>>,
    /// While set, a task that is polled ends as cancelled.
    pub cancelling: Cell<bool>,
}

impl Scheduler {
    #[inline]
    pub fn push(&self, task: Runnable) {
        self.ready.borrow_mut().push_back(task);
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.ready.borrow().is_empty() || !self.yielded.borrow().is_empty()
    }

    #[inline]
    pub fn has_tasks(&self) -> bool {
        !self.live.borrow().is_empty()
    }

    pub fn readmit_yielded(&self) {
        self.ready.borrow_mut().append(&mut self.yielded.borrow_mut());
    }

    /// Polls ready tasks, at most `budget` times.
    #[inline]
    pub fn run(&self, budget: usize) {
        for task in std::iter::from_fn(|| self.ready.borrow_mut().pop_front()).take(budget) {
            task.run();
        }
    }
}

impl Home {
    /// Queues a task that was woken, on whichever thread.
    #[inline]
    pub fn schedule(&self, task: Runnable, info: ScheduleInfo) {
        let mut task = Some(task);
        self.visit(|Runtime { scheduler, .. }| {
            let queue =
                if info.woken_while_running { &scheduler.yielded } else { &scheduler.ready };
            queue.borrow_mut().extend(task.take());
        });
        if let Some(task) = task {
            self.post(Letter::Run(task));
        }
    }
}

impl Runtime {
    /// Drops every task's future, here on its own thread. This must be the current runtime.
    pub fn cancel_all(&self) {
        let scheduler = &self.scheduler;
        scheduler.cancelling.set(true);
        scheduler.live.borrow().iter().for_each(|(_, task)| task.wake_by_ref());
        while scheduler.has_tasks() {
            self.open_letters();
            if !scheduler.has_work() {
                // Another thread has woken a task and is about to post it.
                std::thread::yield_now();
            }
            scheduler.readmit_yielded();
            scheduler.run(usize::MAX);
        }
        scheduler.cancelling.set(false);
    }
}
