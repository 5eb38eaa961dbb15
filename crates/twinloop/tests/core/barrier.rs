//! Nothing leaves before the before-sleep hook has vouched for it.

use std::io::{self, Read};
use std::rc::Rc;

use crate::support::*;

on_each_engine!(
    bytes_and_fin_wait_for_the_hook,
    what_the_hook_writes_waits_for_the_next_hook,
    a_failed_hook_sends_nothing_and_is_the_loops_error,
    every_handlers_hook_must_succeed,
    a_retry_sends_only_released_bytes,
    a_flush_does_not_wait_for_the_hook,
    a_slow_hook_vouches_for_all_that_came_while_it_ran,
);

fn disk_full(_: &mut Cx) -> io::Result<()> {
    Err(io::Error::other("disk full"))
}

fn bytes_and_fin_wait_for_the_hook(engine: EngineKind) {
    for reply in ["reply", ""] {
        let mut rig = Rig::new(on(engine));
        let (client, conn) = rig.accept();
        let client = Rc::new(client);
        let mut first_look = Some(client.clone());
        rig.on(Heard::Data, move |cx, conn| {
            cx.write(conn, reply);
            cx.close(conn);
        });
        client.send("?");
        rig.await_call(conn, Heard::Data);
        rig.before_sleep(move |_| Ok(_ = first_look.take().map(|c| assert_nothing_arrived(&c))));
        let client = &*client;
        assert_eq!(rig.serve(|| client.receive_to_end()), reply.as_bytes());
    }
}

fn what_the_hook_writes_waits_for_the_next_hook(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    rig.cx(|cx| cx.write(conn, "early"));
    rig.before_sleep(move |cx| {
        cx.write(conn, "late");
        cx.close(conn);
        Ok(())
    });
    // With output pending, this must not sleep.
    rig.lp.turn(None).unwrap();
    client.expect("early");
    assert_nothing_arrived(&client);
    assert_eq!(rig.serve(|| client.receive_to_end()), b"late");
}

fn a_failed_hook_sends_nothing_and_is_the_loops_error(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let [(client, conn), (closed_client, closed)] = [rig.accept(), rig.accept()];
    rig.cx(|cx| cx.write(conn, "+OK"));
    rig.cx(|cx| cx.close(closed));
    rig.before_sleep(disk_full);
    let error = rig.lp.run().unwrap_err();
    assert!(matches!(error, Error::Barrier(_)) && error.to_string().contains("disk full"));
    assert_eq!(rig.expect_ending(conn, CloseReason::LoopStopped), 3);
    [client, closed_client].iter().for_each(expect_only_a_reset);
}

fn every_handlers_hook_must_succeed(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    let log = rig.lp.add(Probe::default());
    rig.lp.with(log, |log, _| log.before_sleep = Some(Box::new(disk_full)));
    rig.cx(|cx| cx.write(conn, "+OK"));
    assert!(matches!(rig.lp.run(), Err(Error::Barrier(_))));
    expect_only_a_reset(&client);
}

fn a_retry_sends_only_released_bytes(engine: EngineKind) {
    // On a Unix socket the peer can read all that was sent, even after an abort.
    let (mut rig, (ours, theirs)) =
        (Rig::new(on(engine)), std::os::unix::net::UnixStream::pair().unwrap());
    let (conn, client) = (rig.cx(|cx| cx.adopt(ours)).unwrap(), Stream::new(theirs));
    rig.cx(|cx| cx.write(conn, vec![b'a'; 300 * KIB]));
    rig.assert_sleeps();
    let (sent, queued) = (rig.info(conn).bytes_written as usize, rig.info(conn).queued);
    assert!(queued > 0);

    // The hook writes, and makes room for the blocked send to be tried again in the same turn.
    let client = Rc::new(client);
    let reader = client.clone();
    rig.before_sleep(move |cx| {
        cx.write(conn, "unsynced");
        reader.receive(sent);
        Ok(())
    });
    rig.step();
    rig.before_sleep(disk_full);
    assert!(rig.lp.run().is_err());
    let mut rest = Vec::new();
    let _ = (&*client).read_to_end(&mut rest);
    assert!(rest.len() <= queued && rest.iter().all(|byte| *byte == b'a'));
}

fn a_flush_does_not_wait_for_the_hook(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    rig.cx(|cx| {
        cx.write(conn, "now");
        cx.flush(conn);
        cx.write(conn, "later");
    });
    client.expect("now");
    assert_nothing_arrived(&client);
    rig.serve(|| client.expect("later"));
}

fn a_slow_hook_vouches_for_all_that_came_while_it_ran(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    rig.on_data(echo);
    // More than either engine reads in one wait.
    let (clients, conns): (Vec<_>, Vec<_>) = (0..150).map(|_| rig.accept()).unzip();
    let clients = Rc::new(clients);
    let mut waiting = Some(clients.clone());
    rig.before_sleep(move |_| {
        if let Some(clients) = waiting.take() {
            clients.iter().for_each(|client| client.send("?"));
            std::thread::sleep(10 * A_WHILE);
        }
        Ok(())
    });
    rig.cx(|cx| cx.write(conns[0], "synced"));
    rig.step();
    assert_eq!(rig.lp.stats().reads, 150);
}
