//! Batches of work for the scheduler, the workers and the timers.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::{interval, sleep, spawn, spawn_blocking};

/// 10,000 tasks, 100 at once.
pub async fn spawn_and_join() -> io::Result<()> {
    for _ in 0..100 {
        join((0..100).map(|nth| spawn(async move { nth }))).await?;
    }
    Ok(())
}

/// 1,000 jobs, 50 at once.
pub async fn block() -> io::Result<()> {
    for _ in 0..20 {
        join((0..50).map(|nth| spawn_blocking(move || nth))).await?;
    }
    Ok(())
}

/// 10,000 sleeps, from 1 to 60 seconds long and in no order. Each is polled, which sets its timer.
pub async fn drop_sleeps() -> io::Result<()> {
    let length = |nth: u64| Duration::from_millis(1_000 + nth * 7_919 % 59_000);
    let mut sleeps = Vec::from_iter((0..10_000).map(|nth| Box::pin(sleep(length(nth)))));
    poll_fn(|task| {
        for sleep in &mut sleeps {
            assert!(sleep.as_mut().poll(task).is_pending(), "a sleep ended early");
        }
        Poll::Ready(Ok(()))
    })
    .await
}

/// 1,000 tasks that each sleep for a millisecond ten times.
pub async fn finish_sleeps() -> io::Result<()> {
    let sleeper = async |nth| {
        let start = Instant::now();
        for _ in 0..10 {
            sleep(Duration::from_millis(1)).await;
        }
        assert!(start.elapsed() >= Duration::from_millis(10), "a sleep ended early");
        nth
    };
    join((0..1_000).map(|nth| spawn(sleeper(nth)))).await
}

/// 1,000 tasks that each take ten ticks, two milliseconds apart.
pub async fn tick() -> io::Result<()> {
    const PERIOD: Duration = Duration::from_millis(2);

    let ticker = async |nth| {
        let (start, mut ticks) = (Instant::now(), interval(PERIOD));
        for _ in 0..10 {
            ticks.tick().await;
        }
        assert!(start.elapsed() >= 9 * PERIOD, "a tick came early");
        nth
    };
    join((0..1_000).map(|nth| spawn(ticker(nth)))).await
}

/// Starts every task, and then checks that each returns its own index.
pub async fn join<E: Into<io::Error>>(
    tasks: impl Iterator<Item = impl Future<Output = Result<usize, E>>>,
) -> io::Result<()> {
    for (nth, task) in Vec::from_iter(tasks).into_iter().enumerate() {
        assert_eq!(task.await.map_err(Into::into)?, nth, "a task gave the wrong result");
    }
    Ok(())
}
