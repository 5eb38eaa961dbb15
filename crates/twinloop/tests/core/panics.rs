//! What a panic takes with it.

use crate::support::*;

on_each_engine!(
    a_panic_with_io_pending_closes_only_that_connection,
    a_panic_in_any_callback_of_a_connection_is_contained,
    a_panic_while_encoding_leaves_no_half_write,
    a_panic_can_stop_the_loop_by_choice,
    any_other_panic_is_the_loops_error,
);

fn a_panic_with_io_pending_closes_only_that_connection(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).limits(Limits::new().backpressure(false)));
    let [(culprit, conn), (bystander, other)] = [rig.accept(), rig.accept()];
    rig.cx(|cx| [conn, other].map(|conn| cx.write(conn, noise(2 * MIB))));
    rig.spend(ms(10));
    rig.on_data(|_, _, _| panic!("on purpose"));
    rig.panics = 1;
    culprit.send("!");
    assert!(rig.expect_ending(conn, CloseReason::Panicked) > 0);
    culprit.expect_reset();
    rig.serve(move || bystander.expect(noise(2 * MIB)));
    rig.expect_empty();
}

fn a_panic_in_any_callback_of_a_connection_is_contained(engine: EngineKind) {
    use Heard::*;
    for call in [Open, Data, End, Hangup, Writable, Flushed, Close, DialFailed] {
        let mut rig = Rig::new(on(engine).limits(Limits::new().watermarks(0, 1)));
        rig.on(call, |_, _| panic!("on purpose"));
        rig.panics = 1;
        let (client, conn) = rig.accept();
        let _hold = (call == Hangup).then(|| rig.cx(|cx| cx.hold(conn)));
        rig.cx(|cx| (cx.write(conn, "greeting"), cx.dial("no port")));
        if call != Open {
            client.send("x");
            let _ = client.0.shutdown(std::net::Shutdown::Write);
        }
        let in_good_order = matches!(call, Close | DialFailed);
        let reason = if in_good_order { CloseReason::PeerClosed } else { CloseReason::Panicked };
        rig.expect_ending(conn, reason);
        rig.expect_empty();
    }
}

fn a_panic_while_encoding_leaves_no_half_write(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let [(culprit, conn), (reader, other)] = [rig.accept(), rig.accept()];
    rig.on_data(move |cx, _, _| {
        cx.write(other, "before ");
        cx.write_with(other, |out| panic!("on purpose, after {:?}", out.put("half")));
    });
    rig.panics = 1;
    culprit.send("!");
    rig.expect_ending(conn, CloseReason::Panicked);
    rig.cx(|cx| cx.write(other, "after"));
    rig.serve(|| reader.expect("before after"));
}

fn a_panic_can_stop_the_loop_by_choice(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).on_panic(OnPanic::StopLoop));
    let [(culprit, _), (bystander, other)] = [rig.accept(), rig.accept()];
    rig.on_data(move |cx, _, _| panic!("on purpose, after {}", cx.write(other, "tainted")));
    rig.panics = 1;
    culprit.send("!");
    assert!(matches!(rig.lp.run(), Err(Error::Panicked(text)) if text.contains("on purpose")));
    assert_eq!(rig.expect_ending(other, CloseReason::LoopStopped), 7);
    expect_only_a_reset(&bystander);
}

fn any_other_panic_is_the_loops_error(engine: EngineKind) {
    fn fail(_: &mut Probe, _: &mut Cx) {
        panic!("on purpose");
    }
    let causes: [fn(&mut Rig); 5] = [
        |rig| rig.cx(|cx| cx.after(ms(1), fail)).detach(),
        |rig| rig.cx(|cx| cx.every(ms(1), fail)).detach(),
        |rig| rig.cx(|cx| cx.defer(cx.key(), fail)),
        |rig| rig.lp.handle(rig.key).post(fail).unwrap(),
        |rig| rig.before_sleep(|_| panic!("on purpose")),
    ];
    for cause in causes {
        let mut rig = Rig::new(on(engine));
        let (client, conn) = rig.accept();
        cause(&mut rig);
        assert!(matches!(rig.lp.run(), Err(Error::Panicked(text)) if text == "on purpose"));
        rig.expect_ending(conn, CloseReason::LoopStopped);
        client.expect_reset();
    }
}
