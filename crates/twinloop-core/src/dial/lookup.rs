//! Look-ups of names. Dials that wait for the same one share it, across a group's loops.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use twinloop_engine::Engine;

use super::Resolver;
use crate::error::{Error, duplicate};
use crate::thread::{Cores, Pool, lock};

/// The most look-ups that run at once, and that wait.
const THREADS: usize = 8;
const QUEUE: usize = 1 << 16;

type Answer = io::Result<Vec<SocketAddr>>;
type Name = (String, u16);

/// One dial's wait for a name. Dropping it cancels that.
pub(super) struct Lookup {
    answer: Mutex<Option<Answer>>,
    waker: Waker,
}

impl Lookup {
    pub fn take_answer(&self) -> Option<Answer> {
        lock(&self.answer).take()
    }
}

/// Look-ups have a pool of their own, so that neither they nor jobs can starve the other.
#[derive(Clone)]
pub(crate) struct Lookups {
    pool: Arc<Pool>,
    shared: Arc<Shared>,
}

struct Shared {
    resolver: Arc<dyn Resolver>,
    /// A name is here from when its look-up is queued until that has ended.
    waiting: Mutex<BTreeMap<Name, Vec<Weak<Lookup>>>>,
}

impl Lookups {
    pub fn new(resolver: Arc<dyn Resolver>, cores: Option<Cores>) -> Self {
        let shared = Arc::new(Shared { resolver, waiting: Mutex::default() });
        Self { pool: Pool::new("resolver pool", THREADS, QUEUE, cores), shared }
    }

    pub fn resolver(&self) -> &Arc<dyn Resolver> {
        &self.shared.resolver
    }

    pub(super) fn start(
        &self,
        engine: &mut dyn Engine,
        host: &str,
        port: u16,
        waker: Waker,
    ) -> Arc<Lookup> {
        let (name, lookup) =
            ((host.to_owned(), port), Arc::new(Lookup { answer: Mutex::new(None), waker }));
        match lock(&self.shared.waiting).entry(name.clone()) {
            Entry::Vacant(vacant) => _ = vacant.insert(vec![Arc::downgrade(&lookup)]),
            Entry::Occupied(others) => {
                let others = others.into_mut();
                if others.len() == others.capacity() {
                    others.retain(|other| other.strong_count() > 0);
                    others.reserve(others.len());
                }
                others.push(Arc::downgrade(&lookup));
                return lookup;
            }
        }
        let (shared, queued) = (self.shared.clone(), name.clone());
        if let Err(error) =
            self.pool.submit(engine, Box::new(move || shared.resolve(&queued)), None)
        {
            self.shared.answer(&name, &Err(error.into()));
        }
        self.pool.wake();
        lookup
    }
}

impl Shared {
    fn resolve(&self, name: &Name) {
        let mut waiting = lock(&self.waiting);
        if waiting[name].iter().all(|lookup| lookup.strong_count() == 0) {
            waiting.remove(name);
            return;
        }
        drop(waiting);
        let answer = catch_unwind(AssertUnwindSafe(|| self.resolver.resolve(&name.0, name.1)));
        let panicked = |payload: Box<dyn std::any::Any + Send>| {
            Err(io::Error::other(Error::panicked(&*payload)))
        };
        self.answer(name, &answer.unwrap_or_else(panicked));
    }

    fn answer(&self, name: &Name, answer: &Answer) {
        let waiting = lock(&self.waiting).remove(name).unwrap_or_default();
        for lookup in waiting.iter().filter_map(Weak::upgrade) {
            *lock(&lookup.answer) = Some(answer.as_ref().cloned().map_err(duplicate));
            lookup.waker.wake_by_ref();
        }
    }
}
