//! What a timer runs: a closure and its handler's key, in one box.

use std::any::Any;
use std::mem;

use crate::{Cx, Handler, Key, Loop};

/// The box of a cancelled task, for the next one of the same type.
pub(crate) type Husk = Box<dyn Any>;

pub(crate) trait Task {
    /// A periodic task comes back, with its period in nanoseconds.
    fn run(self: Box<Self>, lp: &mut Loop) -> Option<(Box<dyn Task>, u64)>;

    /// Drops the task, unless it owns nothing, so that nobody can tell if it stays.
    fn cancel(self: Box<Self>) -> Option<Husk> {
        None
    }
}

struct Once<F>(F);

impl<F: FnOnce(&mut Loop) + 'static> Task for Once<F> {
    fn run(self: Box<Self>, lp: &mut Loop) -> Option<(Box<dyn Task>, u64)> {
        self.0(lp);
        None
    }

    fn cancel(self: Box<Self>) -> Option<Husk> {
        (!mem::needs_drop::<F>()).then_some(self)
    }
}

struct Every<F>(F, u64);

impl<F: FnMut(&mut Loop) + 'static> Task for Every<F> {
    fn run(mut self: Box<Self>, lp: &mut Loop) -> Option<(Box<dyn Task>, u64)> {
        self.0(lp);
        let period = self.1;
        Some((self, period))
    }
}

#[inline]
pub(super) fn once<H: Handler>(
    key: Key<H>,
    run: impl FnOnce(&mut H, &mut Cx) + 'static,
    husk: Option<Husk>,
) -> Box<dyn Task> {
    refill(husk, Once(move |lp: &mut Loop| lp.with(key, run)))
}

#[inline]
fn refill<T: 'static>(husk: Option<Husk>, value: T) -> Box<T> {
    let Some(Ok(mut place)) = husk.map(Husk::downcast) else { return Box::new(value) };
    *place = value;
    place
}

pub(super) fn every<H: Handler>(
    key: Key<H>,
    period: u64,
    mut run: impl FnMut(&mut H, &mut Cx) + 'static,
) -> Box<dyn Task> {
    Box::new(Every(move |lp: &mut Loop| lp.with(key, &mut run), period))
}
