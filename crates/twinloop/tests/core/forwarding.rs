//! Writes of the input itself, which are queued without a copy when they are large.

use std::cell::Cell;
use std::rc::Rc;

use crate::support::*;

on_each_engine!(
    a_message_that_goes_to_many_is_held_once,
    a_small_part_does_not_keep_a_large_buffer,
    any_mix_of_forwarded_and_other_bytes_arrives_in_order,
    forwarded_reads_count_towards_the_budget,
    a_few_bytes_that_keep_a_large_buffer_rank_as_that_buffer,
);

/// Has `send` called with a message of `len` bytes and 20 receivers that read nothing meanwhile.
/// Returns them, and what the loop holds just afterwards.
fn distribute(
    rig: &mut Rig,
    len: usize,
    send: impl Fn(&mut Cx, ConnId, &[u8]) + 'static,
) -> (Vec<Stream>, usize) {
    let (receivers, conns): (Vec<_>, Vec<_>) = (0..20).map(|_| rig.accept()).unzip();
    let (speaker, from) = rig.accept();
    rig.on_data(move |cx, _, input| {
        if let Some(message) = input.take(len) {
            conns.iter().for_each(|to| send(cx, *to, message));
        }
    });
    std::thread::scope(|scope| {
        scope.spawn(|| speaker.send(noise(len)));
        rig.await_read(from, len);
    });
    (receivers, rig.lp.stats().buffered)
}

fn a_message_that_goes_to_many_is_held_once(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    let (receivers, held) = distribute(&mut rig, MIB, |cx, to, message| {
        cx.write_vectored(to, &[b"<", message, b">"]);
    });
    assert!((MIB..3 * MIB).contains(&held), "{held} bytes are held");
    let framed = [b"<", &noise(MIB)[..], b">"].concat();
    rig.serve(|| receivers.iter().for_each(|receiver| receiver.expect(&framed)));
    rig.until(|rig| rig.lp.stats().buffered == 0);
}

fn a_small_part_does_not_keep_a_large_buffer(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    let (receivers, held) = distribute(&mut rig, 4 * MIB, |cx, to, message| {
        cx.write(to, &message[..32 * KIB]);
    });
    assert!(held < MIB, "{held} bytes are held");
    rig.serve(|| receivers.iter().for_each(|receiver| receiver.expect(noise(32 * KIB))));
}

fn any_mix_of_forwarded_and_other_bytes_arrives_in_order(engine: EngineKind) {
    for seed in 0..6 {
        let mut rig = Rig::new(if seed % 2 == 0 { on(engine) } else { narrow(engine) });
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.on_data(move |cx, conn, input| {
            while cx.ready(conn) && !input.is_empty() {
                let some = rng.usize(1..=input.len());
                match rng.u8(..8) {
                    // What is left comes back from another buffer, with the next read.
                    0 if input.len() < 200 * KIB => return,
                    1 => cx.flush(conn),
                    2 => _ = cx.write_owned(conn, input.consume(some).into()),
                    3 => _ = cx.write(conn, input.consume(some.min(100))),
                    4 => {
                        let (head, body) = input.consume(some).split_at(some / 10);
                        cx.write_vectored(conn, &[head, body]);
                    }
                    _ => _ = cx.write(conn, input.consume(some)),
                }
            }
        });
        let ((client, _), bytes) = (rig.accept(), noise(8 * MIB));
        rig.serve(|| {
            std::thread::scope(|scope| {
                scope.spawn(|| client.send(&bytes));
                // The handler may be left waiting with the last bytes.
                client.expect(&bytes[..bytes.len() - 200 * KIB]);
            });
        });
        drop(client);
        rig.expect_empty();
    }
}

fn forwarded_reads_count_towards_the_budget(engine: EngineKind) {
    let limits = Limits::new().backpressure(false);
    let small_sends = SocketOptions::new().send_buffer(64 * KIB);
    let builder = on(engine).socket_options(small_sends).limits(limits).max_buffered(2 * MIB);
    let (mut rig, most) = (Rig::new(builder), Rc::new(Cell::new(0)));
    let ((speaker, _), (_deaf, to)) = (rig.accept(), rig.accept());
    let seen = most.clone();
    rig.on_data(move |cx, _, input| {
        cx.write(to, input.consume_all());
        seen.set(cx.conn(to).map_or(0, |conn| conn.queued()).max(seen.get()));
    });
    rig.serve(|| speaker.send(noise(32 * MIB)));
    rig.expect_ending(to, CloseReason::MemoryLimit);
    assert!(most.get() <= 2 * MIB + 128 * KIB);
    rig.until(|rig| rig.lp.stats().buffered == 0);
}

fn a_few_bytes_that_keep_a_large_buffer_rank_as_that_buffer(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).max_buffered(20 * MIB));
    rig.on_data(|cx, conn, input| _ = input.take(7 * MIB).map(|message| cx.write(conn, message)));
    let ((hoarder, hoard), others) = (rig.accept(), [(); 6].map(|()| rig.accept()));
    // Left to grow, the kernel's buffer could take all that is not read.
    hoarder.0.set_recv_buffer_size(64 * KIB).unwrap();
    rig.serve(|| {
        hoarder.send(noise(7 * MIB));
        hoarder.expect(noise(6 * MIB));
    });
    for (_, conn) in &others {
        rig.cx(|cx| cx.write(*conn, vec![0; 3 * MIB]));
    }
    assert!(rig.cx(|cx| others.iter().all(|(_, conn)| cx.is_open(*conn))));
    rig.expect_ending(hoard, CloseReason::MemoryLimit);
}
