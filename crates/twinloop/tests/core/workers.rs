//! Blocking work, off the loop.

use std::sync::mpsc;
use std::thread;

use crate::support::*;

on_each_engine!(
    results_return_in_request_order,
    a_job_begins_although_its_callback_never_returns_to_the_loop,
    a_slow_job_holds_up_no_other_connection,
    a_half_closing_client_gets_all_its_results,
    one_client_cannot_fill_the_pool,
    a_full_pool_refuses_and_recovers,
    a_result_for_an_ended_connection_is_dropped,
    a_drain_waits_for_results,
    a_connection_that_waits_for_a_worker_is_not_idle,
    a_workers_panic_aborts_only_its_connection,
    a_workers_panic_can_stop_the_loop,
    blocking_work_keeps_the_loop_running_and_reports_a_panic,
);

/// Offloads `work`, and then writes `reply`.
fn answer(rig: &mut Rig, conn: ConnId, work: impl FnOnce() + Send + 'static, reply: &'static str) {
    let done = move |_: &mut Probe, cx: &mut Cx, ()| _ = cx.write(conn, reply);
    rig.cx(|cx| cx.offload(conn, work, done)).unwrap();
}

fn echo_lines_on_workers(cx: &mut Cx, conn: ConnId, input: &mut Input) {
    while cx.ready(conn)
        && let Some(line) = input.take_until(b'\n').map(<[u8]>::to_vec)
    {
        let done = move |_: &mut Probe, cx: &mut Cx, line| _ = cx.write_owned(conn, line);
        cx.offload(conn, move || line, done).unwrap();
    }
}

fn results_return_in_request_order(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).workers(2));
    let ((client, conn), (wait, open), (report, ran)) = (rig.accept(), gate(), mpsc::channel());
    answer(&mut rig, conn, wait, "first ");
    answer(&mut rig, conn, move || report.send(()).unwrap(), "second");
    ran.recv_timeout(PATIENCE).unwrap();
    rig.spend(A_WHILE);
    assert_nothing_arrived(&client);
    open();
    rig.serve(|| client.expect("first second"));
}

fn a_job_begins_although_its_callback_never_returns_to_the_loop(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).workers(2));
    rig.cx(|cx| {
        for _ in 0..10 {
            let (report, ran) = mpsc::channel();
            cx.spawn_blocking(move || report.send(()), |_: &mut Probe, _, _| {}).unwrap();
            ran.recv_timeout(PATIENCE).unwrap();
        }
    });
}

fn a_slow_job_holds_up_no_other_connection(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).workers(2));
    let ([(_slow, conn), (quick, _)], (wait, _open)) = ([rig.accept(), rig.accept()], gate());
    answer(&mut rig, conn, wait, "");
    rig.on_data(echo_lines_on_workers);
    rig.serve(|| ping(&quick));
}

fn a_half_closing_client_gets_all_its_results(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    rig.on_data(echo_lines_on_workers);
    for count in [1, 1000] {
        let (client, conn) = rig.accept();
        let requests: String = (0..count).map(|number| format!("{number}\n")).collect();
        answer(&mut rig, conn, || thread::sleep(ms(20)), "");
        client.send(&requests);
        client.half_close();
        assert_eq!(rig.serve(|| client.receive_to_end()), requests.as_bytes());
        rig.expect_ending(conn, CloseReason::PeerClosed);
    }
}

fn one_client_cannot_fill_the_pool(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).workers(1).worker_queue(100));
    rig.on_data(echo_lines_on_workers);
    let ((client, conn), (wait, open)) = (rig.accept(), gate());
    answer(&mut rig, conn, wait, "");
    client.send("job\n".repeat(1000));
    rig.until(|rig| rig.info(conn).paused == Some(Paused::Workers));
    open();
    rig.serve(|| client.expect("job\n".repeat(1000)));
}

fn a_full_pool_refuses_and_recovers(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).workers(1).worker_queue(1));
    let ((client, conn), (wait, open), (report, began)) = (rig.accept(), gate(), mpsc::channel());
    answer(&mut rig, conn, move || report.send(()).map(|()| wait()).unwrap(), "running ");
    began.recv_timeout(PATIENCE).unwrap();
    answer(&mut rig, conn, || {}, "queued ");
    let refused = rig.cx(|cx| cx.offload(conn, || (), |_: &mut Probe, _, ()| unreachable!()));
    assert_eq!(refused.unwrap_err().to_string(), "the worker pool is full");
    open();
    rig.serve(|| client.expect("running queued "));
    answer(&mut rig, conn, || {}, "later");
    rig.serve(|| client.expect("later"));
}

fn a_result_for_an_ended_connection_is_dropped(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).workers(1));
    let ((leaver, gone), (wait, open)) = (rig.accept(), gate());
    rig.cx(|cx| cx.offload(gone, wait, |probe: &mut Probe, _, ()| probe.notes.push(1))).unwrap();
    leaver.reset();
    rig.await_call(gone, Heard::Close);
    let (successor, conn) = rig.accept();
    answer(&mut rig, conn, || {}, "its own");
    open();
    rig.serve(|| successor.expect("its own"));
    assert_eq!(rig.probe().notes, []);
}

fn a_drain_waits_for_results(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let ((client, conn), (wait, open)) = (rig.accept(), gate());
    answer(&mut rig, conn, wait, "result");
    rig.cx(Cx::stop);
    rig.spend(A_WHILE);
    open();
    assert_eq!(rig.serve(move || client.receive_to_end()), b"result");
    rig.expect_ending(conn, CloseReason::Shutdown);
}

fn a_connection_that_waits_for_a_worker_is_not_idle(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let ((client, conn), (wait, open)) = (rig.accept(), gate());
    answer(&mut rig, conn, wait, "result");
    rig.cx(|cx| cx.conn(conn).unwrap().set_limits(Limits::new().idle_timeout(ms(20))));
    rig.spend(A_WHILE);
    open();
    assert_eq!(rig.serve(|| client.receive_to_end()), b"result");
}

fn a_workers_panic_aborts_only_its_connection(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).workers(1));
    let [(culprit, conn), (bystander, other)] = [rig.accept(), rig.accept()];
    answer(&mut rig, conn, || panic!("on purpose"), "never");
    answer(&mut rig, conn, || {}, "out of turn");
    answer(&mut rig, other, || {}, "fine");
    rig.panics = 1;
    rig.expect_ending(conn, CloseReason::Panicked);
    expect_only_a_reset(&culprit);
    rig.serve(|| bystander.expect("fine"));
}

fn a_workers_panic_can_stop_the_loop(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).on_panic(OnPanic::StopLoop));
    let [(_culprit, conn), (_bystander, other)] = [rig.accept(), rig.accept()];
    answer(&mut rig, conn, || panic!("on purpose"), "never");
    rig.panics = 1;
    assert!(matches!(rig.lp.run(), Err(Error::Panicked(_))));
    assert_eq!([conn, other].map(|conn| rig.count(conn, Heard::Close)), [1, 1]);
}

fn blocking_work_keeps_the_loop_running_and_reports_a_panic(engine: EngineKind) {
    let (report, results) = mpsc::channel();
    let run = on(engine).workers(1).run(move |cx| {
        let jobs: [fn() -> _; 2] = [|| panic!("on purpose"), || thread::current().id()];
        for job in jobs {
            let report = report.clone();
            cx.spawn_blocking(job, move |_: &mut Echo, _, result| report.send(result).unwrap())
                .unwrap();
        }
        Echo
    });
    run.unwrap();
    assert!(matches!(results.recv().unwrap(), Err(Error::Panicked(text)) if text == "on purpose"));
    assert_ne!(results.recv().unwrap().unwrap(), thread::current().id());
}
