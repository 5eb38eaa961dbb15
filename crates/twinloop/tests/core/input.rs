//! Input that a handler leaves, and handing a connection on.

use crate::support::*;

on_each_engine!(
    unconsumed_input_comes_back_with_the_next_bytes,
    a_handler_is_not_called_before_its_need_is_met,
    frames_survive_any_size_of_read,
    only_an_unfinished_message_takes_a_buffer,
    a_transfer_carries_the_buffered_input,
    a_transfer_at_the_end_of_input_keeps_the_rest,
);

fn unconsumed_input_comes_back_with_the_next_bytes(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    rig.on_data(|cx, conn, input| {
        cx.write(conn, &input[..]);
        input.consume(1);
    });
    let (client, conn) = rig.accept();
    rig.serve(|| {
        for (sent, offered) in [("abc", "abc"), ("de", "bcde"), ("f", "cdef")] {
            client.send(sent);
            client.expect(offered);
        }
        client.half_close();
        assert_eq!(client.receive_to_end(), b"");
    });
    assert_eq!(rig.record(conn).rest, b"def");
}

fn a_handler_is_not_called_before_its_need_is_met(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    rig.on_data(|cx, conn, input| _ = input.take(10).map(|message| cx.write(conn, message)));
    let (client, conn) = rig.accept();
    for (index, byte) in b"0123456789".iter().enumerate() {
        client.send([*byte]);
        rig.await_read(conn, index + 1);
    }
    rig.serve(|| client.expect("0123456789"));
    assert_eq!(rig.count(conn, Heard::Data), 2);
}

fn frames_survive_any_size_of_read(engine: EngineKind) {
    for read_size in [7, 1000, 96 * KIB] {
        let options = EngineOptions::new().read_buffers(4, read_size);
        let mut rig = Rig::new(on(engine).engine_options(options));
        rig.on_data(|cx, conn, input| {
            while cx.ready(conn)
                && let Some(&header) = input.first_chunk()
                && let Some(frame) = input.take(4 + u32::from_be_bytes(header) as usize)
            {
                cx.write(conn, &frame[4..]);
            }
        });
        let (mut rng, mut pattern) = (fastrand::Rng::with_seed(1), Pattern::new(0));
        let mut frames = Vec::new();
        for _ in 0..60 {
            let most = if rng.bool() { 10 } else { 3 * read_size };
            let len = rng.usize(..most);
            frames.extend((len as u32).to_be_bytes());
            frames.extend(pattern.next_bytes(len));
        }
        let (client, _) = rig.accept();
        std::thread::scope(|scope| {
            scope.spawn(|| client.send(&frames));
            rig.serve(|| client.expect(noise(pattern.position() as usize)));
        });
    }
}

fn only_an_unfinished_message_takes_a_buffer(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    rig.on_data(|cx, _, input| {
        if input.take_until(b'\n') == Some(b"whole\n") {
            assert_eq!(cx.stats().buffered, 0, "a whole message was copied");
        }
    });
    let ((client, conn), mut total) = (rig.accept(), 0);
    for (piece, is_kept) in [("whole\n", false), ("pa", true), ("rt\n", false), ("whole\n", false)]
    {
        client.send(piece);
        total += piece.len();
        rig.await_read(conn, total);
        assert_eq!(rig.lp.stats().buffered > 0, is_kept, "after {piece:?}");
    }
}

fn a_transfer_carries_the_buffered_input(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let next = rig.lp.add(Echo);
    rig.on_data(move |cx, conn, input| {
        while cx.ready(conn) && input.take_until(b'\n').is_some() {
            cx.write(conn, "upgraded\n");
            assert!(cx.transfer(conn, next));
        }
    });
    let (client, conn) = rig.accept();
    client.send("upgrade\nfirst\nsecond");
    client.half_close();
    assert_eq!(rig.serve(|| client.receive_to_end()), b"upgraded\nfirst\nsecond");
    rig.expect_empty();
    assert_eq!(rig.record(conn).calls, [Heard::Open, Heard::Data]);
}

fn a_transfer_at_the_end_of_input_keeps_the_rest(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let next = rig.lp.add(Echo);
    rig.keep_open();
    rig.on_data(echo_lines);
    rig.on(Heard::End, move |cx, conn| assert!(cx.transfer(conn, next)));
    let (client, _) = rig.accept();
    client.send("no newline");
    client.half_close();
    assert_eq!(rig.serve(|| client.receive_to_end()), b"no newline");
}
