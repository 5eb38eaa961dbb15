//! No source of work can fill a turn.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use crate::support::*;

/// Each lone urgent byte wakes a read for nothing, and enough of them can make a ring block in one.
fn peers_that_send_only_urgent_bytes_cannot_take_the_read_buffers(engine: EngineKind) {
    // An engine may read in another way after the first message.
    for spoke_first in [false, true] {
        let mut rig =
            Rig::new(on(engine).engine_options(EngineOptions::new().read_buffers(2, 4 * KIB)));
        rig.on_data(|cx, conn, input| {
            _ = input.consume_all().ends_with(b"\n") && cx.write(conn, "ping\n")
        });
        let (pests, (neighbour, _)) = ([(); 3].map(|()| rig.accept().0), rig.accept());
        if spoke_first {
            rig.serve(|| pests.iter().for_each(ping));
        }
        for _ in 0..300 {
            pests.iter().for_each(|pest| _ = pest.0.send_out_of_band(b"!").unwrap());
            (0..3).for_each(|_| rig.step());
        }
        rig.serve(|| ping(&neighbour));
        rig.assert_sleeps();
    }
}

on_each_engine!(
    peers_that_send_only_urgent_bytes_cannot_take_the_read_buffers,
    a_flood_starves_neither_a_neighbour_nor_a_timer,
    a_turn_reads_only_part_of_what_waits,
    a_small_request_goes_ahead_of_the_floods,
    a_turn_sends_only_part_of_a_huge_reply,
    a_turn_accepts_only_part_of_a_crowd,
    endless_jobs_posts_and_timers_do_not_starve_a_client,
);

fn a_flood_starves_neither_a_neighbour_nor_a_timer(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let [(flooder, flood), (pinger, _)] = [rig.accept(), rig.accept()];
    let mut expected = Pattern::new(0);
    rig.on_data(move |cx, conn, input| match conn == flood {
        true => {
            expected.check(input.consume_all());
            // Slower than the sender, so that the socket is never empty.
            thread::sleep(ms(1));
        }
        false => {
            let reply = input.consume_all().to_vec();
            cx.after(ms(1), move |_: &mut Probe, cx| _ = cx.write(conn, reply)).detach();
        }
    });
    let (done, mut sent) = (AtomicBool::new(false), Pattern::new(0));
    rig.serve(|| {
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    flooder.send(sent.next_bytes(256 * KIB));
                }
            });
            let pings = scope.spawn(|| (0..50).for_each(|_| ping(&pinger))).join();
            done.store(true, SeqCst);
            pings.unwrap();
        });
    });
    rig.await_read(flood, sent.position() as usize);
}

fn a_turn_reads_only_part_of_what_waits(engine: EngineKind) {
    let mut rig = Rig::new(on(engine).engine_options(EngineOptions::new().read_buffers(8, KIB)));
    let [(flooder, flood), (pinger, conn)] = [rig.accept(), rig.accept()];
    flooder.send(noise(60 * KIB));
    pinger.send("x");
    rig.await_call(conn, Heard::Data);
    assert!(rig.record(flood).input.len() < 30 * KIB);
}

fn a_small_request_goes_ahead_of_the_floods(engine: EngineKind) {
    const FLOODS: usize = 200;
    let mut rig = Rig::new(on(engine).engine_options(EngineOptions::new().read_buffers(4, KIB)));
    let (floods, (pinger, conn)) = ([(); FLOODS].map(|()| rig.accept()), rig.accept());
    for (flooder, _) in &floods {
        flooder.send(noise(32 * KIB));
    }
    for (_, flood) in &floods {
        rig.await_read(*flood, KIB);
    }
    let before = rig.lp.stats().reads;
    pinger.send("x");
    rig.await_call(conn, Heard::Data);
    let reads = rig.lp.stats().reads - before;
    assert!(reads < FLOODS as u64 / 2, "it waited for {reads} reads");
}

fn a_turn_sends_only_part_of_a_huge_reply(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let ((client, conn), mut sent) = (rig.accept(), 0);
    rig.cx(|cx| cx.write_owned(conn, noise(32 * MIB)));
    rig.before_sleep(move |cx| {
        let before = std::mem::replace(&mut sent, cx.stats().bytes_written);
        assert!(sent - before <= 2 << 20);
        Ok(())
    });
    rig.serve(|| client.expect(noise(32 * MIB)));
}

fn a_turn_accepts_only_part_of_a_crowd(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let _crowd = [(); 120].map(|()| connect(&rig.address));
    rig.until(|rig| rig.lp.stats().accepted > 0);
    assert!(rig.lp.stats().accepted < 120);
    rig.until(|rig| rig.lp.stats().accepted == 120);
}

fn endless_jobs_posts_and_timers_do_not_starve_a_client(engine: EngineKind) {
    fn defer(_: &mut Echo, cx: &mut Cx) {
        cx.defer(cx.key(), defer);
    }
    fn post(_: &mut Echo, cx: &mut Cx) {
        let _ = cx.handle(cx.key()).post(post);
    }
    fn after(_: &mut Echo, cx: &mut Cx) {
        cx.after(ms(0), after).detach();
    }

    let busy = |cx: &mut Cx| {
        [defer, post, after].iter().for_each(|start| start(&mut Echo, cx));
        cx.every(ms(0), |_: &mut Echo, _| {}).detach();
        Echo
    };
    let group = on(engine).listen(ANY_PORT).spawn(busy).unwrap();
    echo_in_bulk(&connect(&group.addresses()[0]), 0, MIB);
}
