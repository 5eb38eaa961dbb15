//! Channels, reserved replies and worker pools, from tasks.

use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use twinloop::task::{self, Tasks, with_cx};
use twinloop::{
    BoxError, Builder, Channel, Cx, EngineKind, Handler, Reply, SendErrorKind, Workers,
};
use twinloop_testkit::{PATIENCE, on_each_engine};

use crate::{pair, run};

on_each_engine!(
    two_loops_that_flood_each_other_get_everything_in_order,
    a_task_that_does_not_receive_holds_its_senders_back,
    messages_for_a_dropped_receiver_are_dropped,
    a_reply_from_another_loop_keeps_its_place_in_a_stream,
    a_reservation_waits_for_replies_and_for_the_reader,
    a_task_sends_on_a_channel_of_callbacks,
    urgent_work_does_not_queue_behind_bulk_work,
);

/// Runs `main` on two loops, with each one's index, and stops them once both have returned.
fn on_two_loops<F>(engine: EngineKind, main: impl Fn(usize) -> F + Sync)
where
    F: Future<Output = Result<(), BoxError>> + 'static,
{
    let left = Arc::new(AtomicUsize::new(2));
    let patient = || {
        let (main, left) = (main(with_cx(|cx| cx.loop_index())), left.clone());
        async move {
            task::timeout(PATIENCE, main).await??;
            if left.fetch_sub(1, SeqCst) == 1 {
                with_cx(|cx| cx.stop());
            }
            Ok(())
        }
    };
    task::run(Builder::new().engine(engine).threads(2), patient).unwrap();
    assert_eq!(left.load(SeqCst), 0);
}

fn two_loops_that_flood_each_other_get_everything_in_order(engine: EngineKind) {
    const COUNT: u32 = 50_000;
    on_two_loops(engine, |me| async move {
        let (sender, mut receiver) = task::channel();
        let flood = task::spawn(async move {
            for number in 0..COUNT {
                sender.send(1 - me, number).await.unwrap();
            }
        });
        for number in 0..COUNT {
            assert_eq!(receiver.recv().await, number);
        }
        Ok(flood.await?)
    });
}

fn a_task_that_does_not_receive_holds_its_senders_back(engine: EngineKind) {
    run(engine, async {
        let (sender, mut receiver) = task::channel();
        let mut sent = 0;
        for _turn in 0..20 {
            while sender.try_send(0, sent).is_ok() {
                sent += 1;
            }
            task::yield_now().await;
        }
        assert!((4096..=2 * 4096).contains(&sent), "{sent}");
        assert_eq!(sender.try_send(0, sent).unwrap_err().kind, SendErrorKind::Full);
        let last = task::spawn(async move { sender.broadcast(sent).await.unwrap() });
        for number in 0..=sent {
            assert_eq!(receiver.recv().await, number);
        }
        Ok(last.await?)
    });
}

fn messages_for_a_dropped_receiver_are_dropped(engine: EngineKind) {
    run(engine, async {
        let (sender, receiver) = task::channel();
        for _turn in 0..5 {
            while sender.try_send(0, None).is_ok() {}
            task::yield_now().await;
        }
        drop(receiver);
        let (answer, answered) = oneshot::channel::<()>();
        sender.send(0, Some(answer)).await?;
        assert!(answered.await.is_err());
        assert_eq!(sender.send(1, None).await.unwrap_err().kind, SendErrorKind::NoSuchLoop);
        Ok(())
    });
}

fn a_reply_from_another_loop_keeps_its_place_in_a_stream(engine: EngineKind) {
    on_two_loops(engine, |me| async move {
        let (sender, mut receiver) = task::channel::<Reply>();
        if me == 1 {
            let reply = receiver.recv().await;
            with_cx(|cx| reply.complete(cx, "second "));
            return Ok(());
        }
        let (mut client, mut server) = pair().await?;
        server.write_all(b"first ").await?;
        let (reply, bulk) = (server.reserve().await?, vec![b'x'; 100_000]);
        let reader = task::spawn(async move {
            let mut all = Vec::new();
            client.read_to_end(&mut all).await.map(|_| all)
        });
        server.write_all(&bulk).await?;
        sender.send(1, reply).await?;
        server.shutdown().await?;
        assert!(reader.await?? == [b"first second ".as_slice(), &bulk].concat());
        Ok(())
    });
}

fn a_reservation_waits_for_replies_and_for_the_reader(engine: EngineKind) {
    async fn is_pending(future: impl Future) -> bool {
        task::yield_now().await;
        pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    run(engine, async {
        let ((mut client, server), mut due) = (pair().await?, Vec::new());
        server.with_conn(|conn| conn.adjust_limits(|limits| limits.max_reserved(8)))?;
        for _ in 0..8 {
            due.push(server.reserve().await?);
        }
        assert!(is_pending(server.reserve()).await);
        // No send wakes the task: the replies are empty, but for one that waits behind a slow one.
        let (waiting, slow) = (due.remove(7), due.remove(6));
        with_cx(|cx| waiting.complete(cx, "x"));
        task::spawn(async { with_cx(|cx| due.into_iter().for_each(|it| it.complete(cx, ""))) });
        let reply = server.reserve().await?;
        with_cx(|cx| slow.complete(cx, ""));

        let mut bulk = vec![b'x'; 32 << 20];
        with_cx(|cx| reply.complete(cx, &bulk));
        assert!(is_pending(server.reserve()).await);
        let reader = task::spawn(async move { client.read_exact(&mut bulk).await });
        let reply = server.reserve().await?;
        with_cx(|cx| reply.complete(cx, ""));
        Ok(reader.await?.map(drop)?)
    });
}

fn a_task_sends_on_a_channel_of_callbacks(engine: EngineKind) {
    struct Counter(u32, Channel<u32>);
    impl Handler for Counter {}

    const COUNT: u32 = 20_000;
    let mut lp = Builder::new().engine(engine).build().unwrap();
    let count = |counter: &mut Counter, _: &mut Cx, number| {
        assert_eq!(number, counter.0);
        counter.0 += 1;
    };
    let (counter, tasks) =
        (lp.add_with(|cx| Counter(0, cx.channel(count))), lp.add_with(Tasks::new));
    let channel = lp.handler(counter).1.clone();
    let send_all = async {
        let sender = task::Sender::new(channel);
        for number in 0..COUNT {
            sender.send(0, number).await.unwrap();
        }
    };
    lp.with(tasks, |tasks, cx| tasks.spawn(cx, send_all));
    lp.run().unwrap();
    assert_eq!(lp.handler(counter).0, COUNT);
}

fn urgent_work_does_not_queue_behind_bulk_work(engine: EngineKind) {
    run(engine, async {
        let (bulk, (release, released)) = (Workers::new(1, 8), mpsc::channel::<()>());
        let first = task::spawn_blocking_on(&bulk, move || released.recv());
        let second = task::spawn_blocking_on(&bulk, || ());
        task::spawn_blocking(|| ()).await?;
        assert!(!second.is_finished());
        release.send(())?;
        first.await??;
        Ok(second.await?)
    });
}
