use std::io::ErrorKind;

use twinloop::codec::{Decode, Encode, LengthPrefixed, Lines};

use crate::support::*;

fn protocol() -> CloseReason {
    CloseReason::Protocol(ErrorKind::InvalidData.into())
}

/// Sends `stream` in seeded pieces, each read by itself, and expects `replies` to come back.
fn exchange_in_pieces(rig: &mut Rig, stream: &[u8], replies: &[u8]) {
    let ((client, conn), mut rng, mut sent) = (rig.accept(), fastrand::Rng::with_seed(2), 0);
    while sent < stream.len() {
        let end = stream.len().min(sent + rng.usize(1..40));
        client.send(&stream[sent..end]);
        sent = end;
        rig.await_read(conn, sent);
    }
    rig.serve(|| client.expect(replies));
}

fn messages() -> impl Iterator<Item = String> {
    (0..60).map(|n| "m".repeat(n * 7 % 50))
}

fn lines_survive_any_split(engine: EngineKind) {
    let (mut rig, mut lines) = (Rig::new(on(engine)), Lines::new().max_len(49).crlf());
    rig.on_data(move |cx, conn, input| {
        while let Some(line) = lines.next(cx, conn, input) {
            lines.send(cx, conn, line.content()).unwrap();
        }
    });
    let stream: String =
        messages().zip(["\n", "\r\n"].repeat(30)).map(|(m, end)| m + end).collect();
    let replies: String = messages().map(|m| m + "\r\n").collect();
    exchange_in_pieces(&mut rig, stream.as_bytes(), replies.as_bytes());
}

fn length_prefixes_survive_any_split(engine: EngineKind) {
    let (mut from, mut to) =
        (LengthPrefixed::new(), LengthPrefixed::new().width(3).little_endian());
    let mut rig = Rig::new(on(engine));
    rig.on_data(move |cx, conn, input| {
        while let Some(message) = from.next(cx, conn, input) {
            to.send(cx, conn, message).unwrap();
        }
    });
    let framed = |prefix: fn(u8) -> Vec<u8>| -> Vec<u8> {
        messages().flat_map(|m| [prefix(m.len() as u8), m.into()].concat()).collect()
    };
    exchange_in_pieces(&mut rig, &framed(|len| vec![0, 0, 0, len]), &framed(|len| vec![len, 0, 0]));
}

fn an_oversized_frame_closes_one_connection_after_the_earlier_replies(engine: EngineKind) {
    let (mut rig, mut frames) = (Rig::new(on(engine)), LengthPrefixed::new().width(1).max_len(10));
    rig.on_data(move |cx, conn, input| {
        while let Some(message) = frames.next(cx, conn, input) {
            cx.write(conn, message);
        }
    });
    let ((client, conn), (neighbour, _)) = (rig.accept(), rig.accept());
    client.send(b"\x02ok\x0b");
    assert_eq!(rig.serve(move || client.receive_to_end()), b"ok");
    rig.expect_ending(conn, protocol());
    assert!(rig.record(conn).ending.as_ref().unwrap().text.contains("limit of 10 bytes"));
    neighbour.send(b"\x0a0123456789");
    rig.serve(|| neighbour.expect("0123456789"));
}

fn a_message_that_cannot_be_framed_writes_nothing(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (_client, conn) = rig.accept();
    assert!(rig.cx(|cx| Lines::new().send(cx, conn, "one\ntwo")).is_err());
    assert!(rig.cx(|cx| LengthPrefixed::new().width(1).send(cx, conn, [0; 256])).is_err());
    assert_eq!(rig.info(conn).queued, 0);
}

#[test]
fn a_line_is_refused_as_soon_as_it_is_too_long() {
    let decode =
        |bytes: &str| Lines::new().max_len(3).decode(&mut Input::new(bytes.as_bytes())).is_ok();
    assert!(["abc", "abc\r", "abc\n", "abc\r\n"].into_iter().all(decode));
    assert!(!["abcd", "abcd\n", "abc\r\r", "abcd\r\n"].into_iter().any(decode));
}

#[test]
fn the_end_completes_a_line_but_not_a_frame() {
    let rest = &mut Input::new(b"last");
    assert_eq!(Lines::new().decode_end(rest).unwrap().unwrap(), "last");
    assert_eq!(Lines::new().decode_end(rest).unwrap(), None);
    let cut = LengthPrefixed::new().decode_end(&mut Input::new(b"\0\0\0\x05abc"));
    assert_eq!(cut.unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

on_each_engine!(
    lines_survive_any_split,
    length_prefixes_survive_any_split,
    an_oversized_frame_closes_one_connection_after_the_earlier_replies,
    a_message_that_cannot_be_framed_writes_nothing,
);

#[cfg(feature = "tokio-codec")]
mod from_tokio_util {
    use tokio_util::codec::LinesCodec;
    use twinloop::codec::TokioCodec;

    use super::*;

    fn repeating(builder: Builder, times: usize) -> Rig {
        let (mut rig, mut codec) = (Rig::new(builder), TokioCodec::new(LinesCodec::new()));
        rig.on_data(move |cx, conn, input| {
            while let Some(line) = codec.next(cx, conn, input) {
                codec.send(cx, conn, line.repeat(times)).unwrap();
            }
        });
        rig
    }

    fn it_survives_any_split(engine: EngineKind) {
        let stream: String = messages().map(|m| m + "\n").collect();
        exchange_in_pieces(&mut repeating(on(engine), 1), stream.as_bytes(), stream.as_bytes());
    }

    fn it_resumes_after_backpressure_with_no_new_input(engine: EngineKind) {
        let mut rig = repeating(narrow(engine), 300 * KIB);
        let (client, _) = rig.accept();
        client.send("a\n".repeat(10));
        rig.serve(|| client.expect(("a".repeat(300 * KIB) + "\n").repeat(10)));
    }

    fn its_errors_and_the_input_limit_close_the_connection(engine: EngineKind) {
        for (bytes, reason) in
            [(&b"\xff\n"[..], protocol()), (&[b'x'; 200], CloseReason::InputLimit)]
        {
            let mut rig = repeating(on(engine).limits(Limits::new().max_input(100)), 1);
            let (client, conn) = rig.accept();
            client.send(bytes);
            client.half_close();
            rig.expect_ending(conn, reason);
        }
    }

    on_each_engine!(
        it_survives_any_split,
        it_resumes_after_backpressure_with_no_new_input,
        its_errors_and_the_input_limit_close_the_connection,
    );
}
