use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use crate::support::*;

pub fn file_of(bytes: &[u8]) -> Arc<File> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Arc::new(file)
}

/// Writes a stream of noise as a seeded mix of file ranges and every kind of write.
pub fn write_mixed(cx: &mut Cx, conn: ConnId, stream: &[u8]) {
    let (file, mut rng, mut at) = (file_of(stream), fastrand::Rng::with_seed(5), 0);
    while at < stream.len() {
        let end = stream.len().min(at + (1 << rng.usize(..20)) - 1);
        assert!(match rng.u8(..4) {
            0 => cx.write(conn, &stream[at..end]),
            1 => cx.write_shared(conn, &Bytes::copy_from_slice(&stream[at..end])),
            _ => cx.write_file(conn, file.clone(), at as u64..end as u64),
        });
        at = end;
    }
}

fn ranges_keep_their_place_among_other_writes(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine));
    let (client, conn) = rig.accept();
    rig.cx(|cx| {
        write_mixed(cx, conn, &noise(12 * MIB));
        cx.close(conn);
    });
    assert_eq!(rig.serve(move || Pattern::new(0).check_to_end(&client)), 12 << 20);
    assert_eq!(rig.expect_ending(conn, CloseReason::Closed), 0);
    rig.expect_empty();
}

fn a_file_takes_no_memory_and_evicts_nobody(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).limits(Limits::new().max_output(64 * KIB)));
    let (client, conn) = rig.accept();
    let file = file_of(&noise(8 * MIB));
    assert!(rig.cx(|cx| cx.write_file(conn, file, 0..8 << 20) && cx.write(conn, "end")));
    assert!(!rig.cx(|cx| cx.writable(conn)));
    rig.assert_sleeps();
    assert!(rig.lp.stats().buffered <= KIB);
    rig.serve(|| client.expect([&noise(8 * MIB)[..], b"end"].concat()));
}

fn a_file_that_ends_early_resets_the_connection(engine: EngineKind) {
    for (len, asked) in [(10, 20), (MIB, 2 << 20), (10, u64::MAX)] {
        let mut rig = Rig::new(on(engine));
        let (client, conn) = rig.accept();
        rig.cx(|cx| cx.write_file(conn, file_of(&noise(len)), 0..asked));
        rig.serve(|| client.expect_reset());
        rig.expect_ending(conn, broken());
        assert!(rig.record(conn).ending.as_ref().unwrap().text.contains("file ended"));
    }
}

fn a_file_waits_for_the_barrier(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (client, conn) = rig.accept();
    rig.before_sleep(|_| Err(std::io::Error::other("disk full")));
    rig.cx(|cx| cx.write_file(conn, file_of(&noise(MIB)), 0..1 << 20));
    assert!(rig.lp.run().is_err());
    expect_only_a_reset(&client);
}

fn a_reader_that_stops_in_a_file_is_a_stall(engine: EngineKind) {
    let mut rig = Rig::new(narrow(engine).limits(Limits::new().stall_timeout(ms(100))));
    let (_client, conn) = rig.accept();
    rig.cx(|cx| cx.write_file(conn, file_of(&noise(16 * MIB)), 0..16 << 20));
    assert!(rig.expect_ending(conn, CloseReason::Stalled) > 0);
}

/// Vectored sends, sendfile and splice each have their own way of raising the signal.
fn a_closed_peer_is_an_error_and_never_a_sigpipe(engine: EngineKind) {
    isolated(|| {
        sigpipe::reset();
        let mut rig = Rig::new(on(engine));
        let file = file_of(&noise(8 * MIB));
        for way in ["vectored", "sendfile", "splice"].repeat(3) {
            let ((gone, conn), (source, from)) = (rig.accept(), rig.accept());
            // The peer's FIN and then its reset make the next write fail with EPIPE.
            rig.cx(|cx| cx.pause(conn).detach());
            if way == "splice" {
                rig.cx(|cx| cx.relay(from, conn));
                let spliced = rig.lp.stats().bytes_spliced;
                while rig.lp.stats().bytes_spliced == spliced {
                    source.send(noise(64 * KIB));
                    rig.serve(|| gone.receive(64 * KIB));
                }
            }
            drop(gone);
            while rig.cx(|cx| match way {
                "vectored" => (0..4).all(|_| cx.write_owned(conn, noise(4 * KIB))),
                "sendfile" => cx.write_file(conn, file.clone(), 0..8 << 20),
                _ => cx.write(conn, []),
            }) {
                if way == "splice" {
                    source.send(noise(32 * KIB));
                }
                rig.spend(ms(2));
            }
            rig.cx(|cx| cx.close(conn));
            rig.expect_ending(conn, broken());
        }
    });
}

on_each_engine!(
    ranges_keep_their_place_among_other_writes,
    a_file_takes_no_memory_and_evicts_nobody,
    a_file_that_ends_early_resets_the_connection,
    a_file_waits_for_the_barrier,
    a_reader_that_stops_in_a_file_is_a_stall,
    a_closed_peer_is_an_error_and_never_a_sigpipe,
);
