//! Posting to a loop from other threads.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;

use crate::support::*;

on_each_engine!(
    an_idle_loop_never_misses_a_post,
    each_threads_posts_run_in_order,
    a_full_mailbox_hands_the_closure_back,
    a_turn_runs_only_part_of_a_flood_of_posts,
    posts_that_race_with_a_stop_run_or_are_refused,
    a_handle_keeps_the_loop_running_until_it_is_dropped,
    a_call_can_be_awaited_on_tokio,
    a_call_fails_if_the_loop_ends_first,
    a_loop_that_waits_for_its_own_answer_gets_an_error,
);

/// A loop in the background with nothing but a handle.
fn spawn(builder: Builder) -> (Group, LoopHandle<Probe>) {
    let (report, handle) = mpsc::channel();
    let group = builder.spawn(move |cx| {
        report.send(cx.handle(cx.key())).unwrap();
        Probe::default()
    });
    (group.unwrap(), handle.recv().unwrap())
}

fn an_idle_loop_never_misses_a_post(engine: EngineKind) {
    let (_group, handle) = spawn(on(engine));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for round in 0..2000 {
                    let (reply, replied) = mpsc::channel();
                    handle.post(move |_, _| reply.send(round).unwrap()).unwrap();
                    assert_eq!(replied.recv_timeout(PATIENCE), Ok(round));
                }
            });
        }
    });
}

fn each_threads_posts_run_in_order(engine: EngineKind) {
    let (_group, handle) = spawn(on(engine).mailbox_capacity(20_000));
    thread::scope(|scope| {
        for first in 0..4 {
            let post = |number| handle.post(move |probe, _| probe.notes.push(number)).unwrap();
            scope.spawn(move || (first..16_000).step_by(4).for_each(post));
        }
    });
    let notes = handle.call(|probe, _| probe.notes.clone()).wait().unwrap();
    for first in 0..4 {
        let own = notes.iter().copied().filter(|number| number % 4 == first);
        assert!(own.eq((first..16_000).step_by(4)));
    }
}

fn a_full_mailbox_hands_the_closure_back(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).mailbox_capacity(2));
    let handle = rig.lp.handle(rig.key);
    let post = |number| handle.post(move |probe: &mut Probe, _: &mut Cx| probe.notes.push(number));
    assert!(post(1).is_ok() && post(2).is_ok());
    let Err(PostError::Full(third)) = post(3) else { panic!("there was room") };
    let error = handle.call(|_, _| ()).wait().unwrap_err();
    assert_eq!(error.to_string(), "the loop's mailbox is full");

    // The loop's own messages still get through.
    let stats = rig.lp.control().stats();
    rig.step();
    assert_eq!(stats.wait().unwrap().len(), 1);
    handle.post(third).unwrap();
    rig.until(|rig| rig.probe().notes == [1, 2, 3]);
}

fn a_turn_runs_only_part_of_a_flood_of_posts(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let handle = rig.lp.handle(rig.key);
    let posted = (0..).take_while(|_| handle.post(|probe, _| probe.notes.push(0)).is_ok()).count();
    rig.step();
    assert!((1..posted).contains(&rig.probe().notes.len()));
    rig.until(|rig| rig.probe().notes.len() == posted);
}

fn posts_that_race_with_a_stop_run_or_are_refused(engine: EngineKind) {
    for _ in 0..20 {
        let (group, handle) = spawn(on(engine).mailbox_capacity(16));
        let (ran, accepted) = (Arc::new(AtomicUsize::new(0)), AtomicUsize::new(0));
        let post_until_closed = || {
            loop {
                let ran = ran.clone();
                match handle.post(move |_, _| _ = ran.fetch_add(1, SeqCst)) {
                    Ok(()) => _ = accepted.fetch_add(1, SeqCst),
                    Err(PostError::Full(_)) => thread::yield_now(),
                    Err(PostError::Closed(_)) => return,
                }
            }
        };
        thread::scope(|scope| {
            (0..3).for_each(|_| _ = scope.spawn(post_until_closed));
            eventually("posts are running", || ran.load(SeqCst) > 0);
            group.shutdown().unwrap();
        });
        assert_eq!(ran.load(SeqCst), accepted.load(SeqCst));
    }
}

fn a_handle_keeps_the_loop_running_until_it_is_dropped(engine: EngineKind) {
    let ((group, handle), (reply, replied)) = (spawn(on(engine)), mpsc::channel());
    let last = handle.clone();
    drop(handle);
    thread::sleep(A_WHILE);
    last.post(move |_, _| reply.send(()).unwrap()).unwrap();
    drop(last);
    in_time(|| group.join()).unwrap();
    assert_eq!(replied.try_recv(), Ok(()));
}

fn a_call_can_be_awaited_on_tokio(engine: EngineKind) {
    let (_group, handle) = spawn(on(engine));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let task = runtime.spawn(handle.call(|_, cx| cx.engine_name()));
    assert_eq!(runtime.block_on(task).unwrap().unwrap(), engine.to_string());
}

fn a_call_fails_if_the_loop_ends_first(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let handle = rig.lp.handle(rig.key);
    let pending = handle.call(|_, _| ());
    drop(rig);
    for call in [pending, handle.call(|_, _| ())] {
        assert!(matches!(in_time(|| call.wait()), Err(Error::Stopped)));
    }
}

fn a_loop_that_waits_for_its_own_answer_gets_an_error(engine: EngineKind) {
    let (_group, handle) = spawn(on(engine));
    let own = handle.clone();
    let errors = handle.call(move |_, cx| {
        [own.call(|_, _| ()).wait().unwrap_err(), cx.control().stats().wait().unwrap_err()]
    });
    for error in in_time(|| errors.wait()).unwrap() {
        assert_eq!(error.kind(), std::io::ErrorKind::Deadlock, "{error}");
    }
}
