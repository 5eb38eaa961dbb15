//! Closures that are called once, and need no allocation if they are small. They are here because
//! the crates above forbid the `unsafe` block in `smallbox!`.

use smallbox::{SmallBox, smallbox};

/// Like `Box<dyn FnOnce(&mut A, &mut B)>`. It has room for a connection's id and a word or two.
pub struct Once<A, B>(SmallBox<Call<A, B>, [usize; 4]>);

/// The same for another thread, with room for a short message.
pub struct SendOnce<A, B>(SmallBox<SendCall<A, B>, [usize; 6]>);

type Call<A, B> = dyn FnMut(&mut A, &mut B);
type SendCall<A, B> = dyn FnMut(&mut A, &mut B) + Send;

/// Only a `Box` can give up an unsized value, so the closure is taken out of an `Option` instead.
#[inline]
fn by_reference<A, B>(run: impl FnOnce(&mut A, &mut B)) -> impl FnMut(&mut A, &mut B) {
    let mut run = Some(run);
    move |first, second| run.take().expect("a call consumes the closure")(first, second)
}

impl<A: 'static, B: 'static> Once<A, B> {
    /// Stores `run`.
    #[inline]
    pub fn new(run: impl FnOnce(&mut A, &mut B) + 'static) -> Self {
        Self(smallbox!(by_reference(run)))
    }

    /// Calls it.
    #[inline]
    pub fn call(mut self, first: &mut A, second: &mut B) {
        (self.0)(first, second);
    }
}

impl<A: 'static, B: 'static> SendOnce<A, B> {
    /// Stores `run`.
    #[inline]
    pub fn new(run: impl FnOnce(&mut A, &mut B) + Send + 'static) -> Self {
        Self(smallbox!(by_reference(run)))
    }

    /// Calls it.
    #[inline]
    pub fn call(mut self, first: &mut A, second: &mut B) {
        (self.0)(first, second);
    }
}
