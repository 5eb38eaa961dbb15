//! For each line, sets many timers, cancels them all, and sends the line back.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::task::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};
use tokio_util::codec::{Framed, LinesCodec, LinesCodecError};
use tokio_util::time::DelayQueue;

/// From 1 to 60 seconds away, in no order, as in twinloop's `timer-server`.
fn deadlines(count: u64, at: bool) -> impl Iterator<Item = Instant> {
    let now = at.then(Instant::now);
    (0..count).map(move |nth| {
        now.unwrap_or_else(Instant::now) + Duration::from_millis(1_000 + nth * 7_919 % 59_000)
    })
}

/// A `Sleep` for each timer, in boxes that are reused.
pub async fn sleeps(stream: TcpStream, count: u64, at: bool) -> Result<(), LinesCodecError> {
    let mut places: Vec<Pin<Box<Option<Sleep>>>> = (0..count).map(|_| Box::pin(None)).collect();
    let mut framed = Framed::new(stream, LinesCodec::new());
    while let Some(line) = framed.next().await {
        // A `Sleep` enters the wheel when it is first polled, if the task has budget left.
        unconstrained(poll_fn(|cx| {
            for (place, deadline) in places.iter_mut().zip(deadlines(count, at)) {
                place.set(Some(sleep_until(deadline)));
                let _ = place.as_mut().as_pin_mut().map(|sleep| sleep.poll(cx));
            }
            Poll::Ready(())
        }))
        .await;
        places.iter_mut().for_each(|place| place.set(None));
        framed.send(line?).await?;
    }
    Ok(())
}

/// One `DelayQueue` for all of them.
pub async fn queue(stream: TcpStream, count: u64, at: bool) -> Result<(), LinesCodecError> {
    let (mut queue, mut keys) = (DelayQueue::new(), Vec::new());
    let mut framed = Framed::new(stream, LinesCodec::new());
    while let Some(line) = framed.next().await {
        keys.extend(deadlines(count, at).map(|deadline| queue.insert_at((), deadline)));
        for key in keys.drain(..) {
            queue.remove(&key);
        }
        framed.send(line?).await?;
    }
    Ok(())
}
