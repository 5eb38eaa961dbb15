//! Hearing that the loop is stopping.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use super::runtime::{AWAY, Home, Release, current};

/// Completes once the loop is [stopping](crate::Cx::stop), as on a signal.
///
/// From then on `accept` fails, and so does a read that would wait on an accepted stream, unless it
/// [outlasts](super::Stream::outlast_stop) the stop. Writes and dialled streams go on working. The
/// loop ends when its connections have closed or the [drain time](crate::Builder::drain_timeout) is
/// over, and the tasks that are left are cancelled.
///
/// # Panics
///
/// If it is polled outside a task.
pub fn stopping() -> impl Future<Output = ()> + Send + Sync + Unpin {
    Stopping(None)
}

/// Drives `work` to its end, and calls `wind_down` with it once if the loop begins to stop.
///
/// With hyper, that is `graceful(connection, |connection| connection.graceful_shutdown())`.
pub async fn graceful<F: Future>(work: F, wind_down: impl FnOnce(Pin<&mut F>)) -> F::Output {
    let (mut work, mut stop, mut wind_down) = (pin!(work), stopping(), Some(wind_down));
    poll_fn(|task| {
        if let Some(wind_down) = wind_down.take_if(|_| Pin::new(&mut stop).poll(task).is_ready()) {
            wind_down(work.as_mut());
        }
        work.as_mut().poll(task)
    })
    .await
}

/// Its runtime and its place among the waiters there, once it has been polled.
struct Stopping(Option<(Arc<Home>, usize)>);

impl Future for Stopping {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        let (home, key) = self.0.get_or_insert_with(|| {
            current(|runtime| {
                let key = runtime.with(|state, _| state.stop_waiters.insert(task.waker().clone()));
                (runtime.home.clone(), key)
            })
        });
        let stopping = home.with(|state, cx| {
            state.stop_waiters[*key].clone_from(task.waker());
            cx.is_stopping()
        });
        if stopping.expect(AWAY) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Stopping {
    fn drop(&mut self) {
        if let Some((home, key)) = &self.0 {
            home.release(Release::StopWaiter(*key));
        }
    }
}
