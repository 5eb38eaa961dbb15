//! A closure that is called once, and needs no allocation if it is small. It is here because the
//! crates above forbid the `unsafe` block in `smallbox!`.

use smallbox::{SmallBox, smallbox};

/// Like `Box<dyn FnOnce(&mut A, &mut B)>`. It has room for a connection's id and a word or two.
pub struct Once<A, B>(SmallBox<Call<A, B>, [usize; 4]>);

type Call<A, B> = dyn FnMut(&mut A, &mut B);

impl<A: 'static, B: 'static> Once<A, B> {
    /// Stores `run`.
    #[inline]
    pub fn new(run: impl FnOnce(&mut A, &mut B) + 'static) -> Self {
        // Only a `Box` can give up an unsized value, so the closure is taken out of an `Option`.
        let mut run = Some(run);
        let call = move |first: &mut A, second: &mut B| {
            run.take().expect("a call consumes the closure")(first, second);
        };
        Self(smallbox!(call))
    }

    /// Calls it.
    #[inline]
    pub fn call(mut self, first: &mut A, second: &mut B) {
        (self.0)(first, second);
    }
}
