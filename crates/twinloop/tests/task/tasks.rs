//! Spawning, joining, waking and fairness.

use std::cell::Cell;
use std::future::pending;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc as channel, oneshot};
use twinloop::{Builder, EngineKind, task};
use twinloop_testkit::on_each_engine;

use crate::{join, pair, run, with_client};

on_each_engine!(
    tasks_need_not_be_send_and_outlive_their_handles,
    abort_drops_the_future_from_any_thread,
    a_panic_ends_one_task_and_resets_its_stream,
    a_panic_can_stop_the_loop,
    a_panic_in_a_destructor_is_contained,
    block_on_passes_a_panic_on,
    block_on_drops_the_tasks_that_are_left,
    blocking_work_returns_its_value_its_panic_or_a_refusal,
    threads_and_tasks_talk_over_tokio_channels,
    a_task_can_await_work_on_a_tokio_runtime,
    wakes_that_race_with_the_end_are_harmless,
    busy_tasks_starve_neither_sockets_nor_timers,
);

fn tasks_need_not_be_send_and_outlive_their_handles(engine: EngineKind) {
    run(engine, async {
        let (done, finished) = oneshot::channel();
        let local = Rc::new(7);
        drop(task::spawn(async move {
            task::yield_now().await;
            done.send(task::spawn(async move { local }).await.map(|local| *local).ok())
        }));
        assert_eq!(finished.await?, Some(7));
        Ok(())
    });
}

fn abort_drops_the_future_from_any_thread(engine: EngineKind) {
    run(engine, async {
        let owned = Rc::new(());
        let hold = |owned: Rc<()>| task::spawn(async move { (pending::<()>().await, owned) });
        let (unpolled, waiting, ended) =
            (hold(owned.clone()), hold(owned.clone()), task::spawn(async { 1 }));
        unpolled.abort();
        task::yield_now().await;
        let remote = waiting.abort_handle();
        thread::spawn(move || remote.abort());
        assert!(unpolled.await.unwrap_err().is_cancelled());
        assert!(waiting.await.unwrap_err().is_cancelled());
        assert_eq!(Rc::strong_count(&owned), 1);
        assert!(ended.is_finished());
        ended.abort();
        assert_eq!(ended.await?, 1);
        Ok(())
    });
}

fn a_panic_ends_one_task_and_resets_its_stream(engine: EngineKind) {
    run(engine, async {
        let (mut near, mut far) = pair().await?;
        let (mut doomed, client) = with_client(|client| {
            client.send("?");
            client.expect_reset();
        })
        .await?;
        let failed = task::spawn(async move {
            doomed.read_u8().await.unwrap();
            doomed.write_all(b"half a rep").await.unwrap();
            panic!("on purpose");
        });
        let error = failed.await.unwrap_err();
        assert!(error.is_panic() && error.to_string().ends_with("on purpose"), "{error}");
        assert_eq!(task::with_cx(|cx| cx.stats().panics), 1);
        join(client).await;
        near.write_u8(5).await?;
        assert_eq!(far.read_u8().await?, 5);
        Ok(())
    });
}

fn a_panic_can_stop_the_loop(engine: EngineKind) {
    let builder = Builder::new().engine(engine).on_panic(twinloop::OnPanic::StopLoop);
    let outcome = task::block_on_with(builder, async {
        task::spawn(async { panic!("on purpose") });
        task::sleep(twinloop_testkit::PATIENCE).await;
    });
    assert!(outcome.unwrap_err().to_string().ends_with("on purpose"));
}

fn a_panic_in_a_destructor_is_contained(engine: EngineKind) {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    run(engine, async {
        let bomb = Bomb;
        let holder = task::spawn(async move { drop((pending::<()>().await, bomb)) });
        holder.abort();
        assert!(holder.await.unwrap_err().is_panic());
        Ok(())
    });
}

fn block_on_passes_a_panic_on(engine: EngineKind) {
    let outcome = catch_unwind(|| {
        task::block_on_with(Builder::new().engine(engine), async { std::panic::panic_any(42) })
    });
    assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&42));
}

fn block_on_drops_the_tasks_that_are_left(engine: EngineKind) {
    let owned = Rc::new(());
    let held = owned.clone();
    run(engine, async {
        task::spawn(async { (task::sleep(Duration::MAX).await, held) });
        task::yield_now().await;
        Ok(())
    });
    assert_eq!(Rc::strong_count(&owned), 1);
}

fn blocking_work_returns_its_value_its_panic_or_a_refusal(engine: EngineKind) {
    let builder = Builder::new().engine(engine).workers(1).worker_queue(1);
    let body = async {
        let ((started, has_started), (release, released)) = (oneshot::channel(), mpsc::channel());
        let busy = task::spawn_blocking(move || started.send(()).map(|()| released.recv()));
        has_started.await.unwrap();
        let queued = task::spawn_blocking(|| panic!("on purpose"));
        let refused = task::spawn_blocking(|| ()).await.unwrap_err();
        assert!(refused.to_string().contains("worker pool is full"), "{refused}");
        release.send(9).unwrap();
        assert_eq!(busy.await.unwrap(), Ok(Ok(9)));
        assert!(queued.await.unwrap_err().is_panic());
    };
    task::block_on_with(builder, body).unwrap();
}

fn threads_and_tasks_talk_over_tokio_channels(engine: EngineKind) {
    // No timer here: the loop has nothing but the wake-ups to go on.
    let body = async {
        let (sender, mut receiver) = channel::channel::<(u32, oneshot::Sender<u32>)>(2);
        let ask = |sender: channel::Sender<_>| {
            thread::spawn(move || {
                for number in 0..1000 {
                    let (reply, answer) = oneshot::channel();
                    sender.blocking_send((number, reply)).unwrap();
                    assert_eq!(answer.blocking_recv(), Ok(number + 1));
                }
            })
        };
        let threads = [sender.clone(), sender.clone(), sender].map(ask);
        while let Some((number, reply)) = receiver.recv().await {
            reply.send(number + 1).unwrap();
        }
        threads
    };
    for thread in task::block_on_with(Builder::new().engine(engine), body).unwrap() {
        thread.join().unwrap();
    }
}

fn a_task_can_await_work_on_a_tokio_runtime(engine: EngineKind) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (tokio, (done, is_done)) = (runtime.handle().clone(), oneshot::channel::<()>());
    let other = thread::spawn(move || runtime.block_on(is_done).is_err());
    run(engine, async move {
        assert_eq!(tokio.spawn(async { tokio::spawn(async { 3 }).await }).await??, 3);
        drop(done);
        Ok(())
    });
    assert!(other.join().unwrap());
}

fn wakes_that_race_with_the_end_are_harmless(engine: EngineKind) {
    for _ in 0..50 {
        let owned = Rc::new(());
        let held = owned.clone();
        let body = async {
            let (sender, mut receiver) = channel::unbounded_channel();
            let (heard, has_heard) = oneshot::channel();
            task::spawn(async move {
                heard.send(receiver.recv().await).unwrap();
                while receiver.recv().await.is_some() {
                    task::yield_now().await;
                }
                drop(held);
            });
            let pest = thread::spawn(move || while sender.send(()).is_ok() {});
            has_heard.await.unwrap();
            pest
        };
        task::block_on_with(Builder::new().engine(engine), body).unwrap().join().unwrap();
        assert_eq!(Rc::strong_count(&owned), 1);
    }
}

fn busy_tasks_starve_neither_sockets_nor_timers(engine: EngineKind) {
    run(engine, async {
        let rallies = Rc::new(Cell::new(0));
        let ((ping, pinged), (pong, ponged)) = (channel::channel(1), channel::channel(1));
        ping.send(()).await?;
        for (to, mut from) in [(ping, ponged), (pong, pinged)] {
            let rallies = rallies.clone();
            task::spawn(async move {
                while from.recv().await.is_some() && to.send(()).await.is_ok() {
                    rallies.set(rallies.get() + 1);
                }
            });
        }
        task::spawn(async {
            loop {
                task::yield_now().await
            }
        });
        task::spawn(async {
            loop {
                task::sleep(Duration::ZERO).await
            }
        });

        let (mut near, mut far) = pair().await?;
        near.write_u8(1).await?;
        assert_eq!(far.read_u8().await?, 1);
        let before = rallies.get();
        task::sleep(Duration::from_millis(5)).await;
        assert!(rallies.get() > before);
        Ok(())
    });
}
