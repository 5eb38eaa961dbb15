//! A loop's handlers, and the keys that name them.

use std::any::{Any, TypeId, type_name};
use std::cell::RefCell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use twinloop_engine::once::Once;

use super::{Cx, Handler};
use crate::error::Error;
use crate::id::{BUILT_IN, ConnId, HandlerId, Slot};
use crate::watchdog::Doing;

/// Names a handler of type `H` on a loop, or its twin on any loop that was set up the same way.
pub struct Key<H> {
    pub(crate) id: HandlerId,
    handler: PhantomData<fn() -> H>,
}

impl<H> Key<H> {
    fn new(id: HandlerId) -> Self {
        Self { id, handler: PhantomData }
    }
}

impl<H: Handler> Key<H> {
    /// The job of calling `run` with the handler that a checked key names.
    #[inline]
    pub(super) fn job(self, run: impl FnOnce(&mut H, &mut Cx) + 'static) -> Job {
        Job::new(move |handlers, cx| handlers.with(cx, self, run))
    }
}

impl<H> Clone for Key<H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Key<H> {}

impl<H> PartialEq for Key<H> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<H> Eq for Key<H> {}

impl<H> Hash for Key<H> {
    fn hash<S: Hasher>(&self, state: &mut S) {
        self.id.hash(state);
    }
}

impl<H> fmt::Debug for Key<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key<{}>({})", type_name::<H>(), self.id)
    }
}

/// Code that runs later with the handlers.
pub(crate) type Job = Once<Handlers, Cx>;

/// What `Cx` knows of the handlers, which it cannot borrow while one of them runs.
#[derive(Default)]
pub(crate) struct Registry {
    /// For each handler its type, and then those of the handlers that it wraps.
    types: Vec<Vec<TypeId>>,
    /// While a handler is being made, the other types that it has said it will wrap.
    promised: Option<RefCell<Vec<(TypeId, &'static str)>>>,
    pub current: HandlerId,
}

impl Registry {
    #[inline]
    fn has<H: Handler>(&self, id: HandlerId) -> bool {
        let wanted = TypeId::of::<H>();
        self.types.get(usize::from(id)).is_some_and(|types| types.contains(&wanted))
            || self
                .promised
                .as_ref()
                .filter(|_| usize::from(id) + 1 == self.types.len())
                .is_some_and(|promised| {
                    promised.borrow_mut().push((wanted, type_name::<H>()));
                    true
                })
    }

    pub fn current_with_type(&self) -> (HandlerId, TypeId) {
        (self.current, self.types[usize::from(self.current)][0])
    }

    #[inline]
    #[track_caller]
    pub fn current_key<H: Handler>(&self) -> Key<H> {
        assert!(self.has::<H>(self.current), "{}", not_current(type_name::<H>()));
        Key::new(self.current)
    }

    #[inline]
    #[track_caller]
    pub fn check<H: Handler>(&self, key: Key<H>) -> HandlerId {
        assert!(self.has::<H>(key.id), "{key:?} belongs to another loop");
        key.id
    }
}

#[cold]
fn not_current(name: &str) -> String {
    format!("the current handler is not a {name}, and does not name one in `Handler::wrapped`")
}

/// Takes the place of the loop's own handler, and of one that could not be made.
pub(crate) struct BuiltIn;

impl Handler for BuiltIn {}

#[derive(Default)]
pub(crate) struct Handlers(Vec<Box<dyn Handler>>);

impl Handlers {
    /// Adds the handler that `make` returns, which is the current one meanwhile.
    pub fn add<H: Handler, E>(
        &mut self,
        cx: &mut Cx,
        make: impl FnOnce(&mut Cx) -> Result<H, E>,
    ) -> Result<Key<H>, E> {
        let id = HandlerId::try_from(self.0.len() + 1).expect("too many handlers") - 1;
        // If `make` fails, the connections that it started must still find a handler.
        self.0.push(Box::new(BuiltIn));
        cx.watchdog.add_handler(type_name::<H>());
        cx.registry.types.push(vec![TypeId::of::<H>()]);
        (cx.registry.current, cx.registry.promised) = (id, Some(Default::default()));
        let made = make(cx);
        let promised = cx.registry.promised.take().unwrap_or_default().into_inner();
        self.0[usize::from(id)] = Box::new(made?);

        let (types, mut handler) =
            (&mut cx.registry.types[usize::from(id)], &mut *self.0[usize::from(id)]);
        while let Some(inner) = handler.wrapped() {
            types.push((&*inner as &dyn Any).type_id());
            handler = inner;
        }
        for (wanted, name) in promised {
            assert!(types.contains(&wanted), "{}", not_current(name));
        }
        Ok(Key::new(id))
    }

    /// Those of the program's.
    pub fn ids(&self) -> std::ops::Range<HandlerId> {
        BUILT_IN + 1..self.0.len() as HandlerId
    }

    #[track_caller]
    pub fn get<H: Handler>(&self, key: Key<H>) -> &H {
        let handler: &dyn Any = &*self.0[usize::from(key.id)];
        handler.downcast_ref().expect("a wrapped handler can be reached only by `Loop::with`")
    }

    /// Makes a handler the current one, and returns it.
    #[inline]
    pub fn enter(&mut self, cx: &mut Cx, id: HandlerId) -> &mut dyn Handler {
        cx.registry.current = id;
        cx.watchdog.note_handler(id);
        &mut *self.0[usize::from(id)]
    }

    /// Runs code with the handler that a checked key names, which may be a wrapped one.
    #[inline]
    pub fn with<H: Handler, T>(
        &mut self,
        cx: &mut Cx,
        key: Key<H>,
        run: impl FnOnce(&mut H, &mut Cx) -> T,
    ) -> T {
        let mut handler = self.enter(cx, key.id);
        while !(&*handler as &dyn Any).is::<H>() {
            handler = handler.wrapped().expect("a wrapper must always wrap the same handler");
        }
        run((handler as &mut dyn Any).downcast_mut().expect("the type has just been checked"), cx)
    }

    /// Runs a callback of one connection, with that connection's handler.
    #[inline]
    pub fn call(
        &mut self,
        cx: &mut Cx,
        slot: Slot,
        callback: Doing,
        run: impl FnOnce(&mut dyn Handler, &mut Cx, ConnId),
    ) {
        let (handler, id) = (cx.conns[slot].handler(), cx.conns.id(slot));
        self.noting(cx, callback, |handlers, cx| {
            handlers.contain(cx, slot, |handlers, cx| run(handlers.enter(cx, handler), cx, id));
        });
    }

    /// Runs the program's code, under the name that a warning of a stall is to give it.
    #[inline]
    pub fn noting<T>(
        &mut self,
        cx: &mut Cx,
        doing: Doing,
        run: impl FnOnce(&mut Self, &mut Cx) -> T,
    ) -> T {
        cx.watchdog.note(doing);
        let value = run(self, cx);
        cx.watchdog.note(Doing::OwnWork);
        value
    }

    /// Runs code whose panic ends one connection alone.
    #[inline]
    pub fn contain(&mut self, cx: &mut Cx, slot: Slot, run: impl FnOnce(&mut Self, &mut Cx)) {
        cx.watchdog.note_conn(|| cx.conns.id(slot));
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| run(self, cx))) {
            cx.conns.contain_panic(&mut cx.env, slot, Error::panicked(&*payload));
        }
    }
}
