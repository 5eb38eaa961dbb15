//! Watermarks and links: who stops when output backs up.

use std::thread;

use crate::support::*;

on_each_engine!(
    an_accepted_connection_stops_at_its_own_backlog,
    requests_wait_while_replies_back_up,
    a_dialled_connection_reads_on_despite_its_backlog,
    a_link_stops_the_feeder_until_the_low_watermark,
    a_link_replaces_the_self_feed,
    a_link_ends_with_its_guard_or_its_target,
    a_client_that_writes_everything_first_completes_without_backpressure,
    a_client_that_writes_everything_first_is_closed_with_a_reason,
);

fn await_pause(rig: &mut Rig, conn: ConnId, why: Option<Paused>) {
    rig.until(|rig| rig.info(conn).paused == why);
}

fn an_accepted_connection_stops_at_its_own_backlog(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    rig.on_data(echo);
    let (client, conn) = rig.accept();
    thread::scope(|scope| {
        scope.spawn(|| client.send(noise(16 * MIB)));
        await_pause(&mut rig, conn, Some(Paused::Backlog));
        rig.assert_sleeps();
        assert!(rig.lp.stats().buffered < MIB, "{:?}", rig.lp.stats());
        rig.serve(|| client.expect(noise(16 * MIB)));
    });
}

fn requests_wait_while_replies_back_up(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).limits(Limits::new().watermarks(KIB, 4 * KIB)));
    let mut replies = Pattern::new(0);
    rig.on_data(move |cx, conn, input| {
        while cx.ready(conn) && input.take(1).is_some() {
            assert!(cx.conn(conn).unwrap().queued() <= 4 * KIB);
            cx.write(conn, replies.next_bytes(3 * KIB));
        }
    });
    let (client, _) = rig.accept();
    client.send([0; 1000]);
    client.half_close();
    assert_eq!(rig.serve(|| Pattern::new(0).check_to_end(&client)), 3000 << 10);
}

fn a_dialled_connection_reads_on_despite_its_backlog(engine: EngineKind) {
    let ((_server, address), mut rig) = (echo_server(narrow(engine)), Rig::new(narrow(engine)));
    let conn = rig.cx(|cx| cx.dial(address));
    rig.cx(|cx| cx.write(conn, noise(16 * MIB)));
    rig.await_read(conn, 16 * MIB);
    assert!(rig.record(conn).input == noise(16 * MIB));
}

fn a_link_stops_the_feeder_until_the_low_watermark(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    let [(source, from), (sink, to)] = [rig.accept(), rig.accept()];
    rig.cx(|cx| cx.link(from, to)).detach();
    let mut was_stopped = false;
    rig.on_data(move |cx, _, input| {
        let most = if was_stopped { 64 * KIB } else { 256 * KIB };
        assert!(cx.conn(to).unwrap().queued() <= most);
        cx.write(to, input.consume_all());
        was_stopped = !cx.ready(from);
    });
    thread::spawn(move || source.send(noise(16 * MIB)));
    await_pause(&mut rig, from, Some(Paused::Link));
    rig.assert_sleeps();
    assert!(rig.lp.stats().buffered < MIB);
    rig.serve(|| sink.expect(noise(16 * MIB)));
}

fn a_link_replaces_the_self_feed(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    let [(client, from), (_sink, to)] = [rig.accept(), rig.accept()];
    let link = rig.cx(|cx| cx.link(from, to));
    rig.cx(|cx| cx.write(from, noise(4 * MIB)));
    client.send("still heard");
    rig.await_call(from, Heard::Data);
    drop(link);
    rig.step();
    assert_eq!(rig.info(from).paused, Some(Paused::Backlog));
}

fn a_link_ends_with_its_guard_or_its_target(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    let [(client, from), (_one, one), (other_client, other)] = [(); 3].map(|()| rig.accept());
    let [first, _second] = [one, other].map(|to| {
        rig.cx(|cx| cx.write(to, noise(4 * MIB)));
        rig.cx(|cx| cx.link(from, to))
    });
    client.send("waiting");
    drop(first);
    rig.spend(A_WHILE);
    assert_eq!((rig.info(from).paused, rig.count(from, Heard::Data)), (Some(Paused::Link), 0));
    other_client.reset();
    rig.await_call(from, Heard::Data);
}

/// A million commands, which are more than the kernel's buffers hold.
fn commands() -> String {
    "SET key value\n".repeat(1_000_000)
}

fn a_client_that_writes_everything_first_completes_without_backpressure(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).limits(Limits::new().backpressure(false)));
    rig.on_data(echo_lines);
    let (client, _) = rig.accept();
    rig.serve(|| {
        client.send(commands());
        client.expect(commands());
    });
}

fn a_client_that_writes_everything_first_is_closed_with_a_reason(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).limits(Limits::new().stall_timeout(ms(200))));
    rig.on_data(echo_lines);
    let (client, conn) = rig.accept();
    client.0.set_send_buffer_size(64 * KIB).unwrap();
    rig.serve(|| std::io::Write::write_all(&mut &client, commands().as_bytes()).unwrap_err());
    assert!(rig.expect_ending(conn, CloseReason::Stalled) > 0);
}
