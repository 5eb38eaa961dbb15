//! What the ready-made clients never send. The server's own replies are the reference.

use std::net::SocketAddr;

use sha1::{Digest, Sha1};
use twinloop::Address;
use twinloop_testkit::{EngineKind, Stream, connect, on_each_engine};

use crate::common::{PASSWORD, USER, packet};
use crate::start;

on_each_engine!(
    pipelined_commands_get_the_servers_own_replies,
    a_back_end_with_half_a_command_is_not_lent_again
);

fn receive(client: &Stream) -> Vec<u8> {
    client.receive(client.receive(4)[0].into())
}

/// Logs in to `shop` with latin1, and with one statement a query.
fn log_in(address: SocketAddr) -> Stream {
    let client = connect(&Address::Tcp(address));
    let greeting = receive(&client);
    let rest = &greeting[greeting.iter().position(|byte| *byte == 0).unwrap() + 5..];
    let secret = Sha1::digest(PASSWORD);
    let mask = Sha1::digest([&rest[..8], &rest[27..39], &Sha1::digest(secret)].concat());
    let proof: Vec<u8> = secret.iter().zip(mask).map(|(secret, mask)| secret ^ mask).collect();
    let start = [0x0d, 0xa2, 0, 0, 0, 0, 0, 1, 8];
    client.send(packet(
        1,
        &[&start[..], &[0; 23], USER.as_bytes(), &[0, 20], &proof, b"shop\0"].concat(),
    ));
    assert_eq!(receive(&client)[0], 0);
    client
}

fn pipelined_commands_get_the_servers_own_replies(engine: EngineKind) {
    let (server, proxy) = start(engine, &[]);
    // MariaDB takes the id 0xffffffff for the statement that was prepared last.
    let commands: [&[u8]; 12] = [
        b"\x03SELECT 1; SELECT 2",
        b"\x04t\0",
        b"\x16SELECT seq FROM seq_1_to_3",
        b"\x17\xff\xff\xff\xff\x01\x01\0\0\0",
        b"\x1c\xff\xff\xff\xff\x02\0\0\0",
        b"\x1c\xff\xff\xff\xff\x02\0\0\0",
        b"\x19\xff\xff\xff\xff",
        b"\x1b\0\0",
        b"\x03SELECT 1; DO 2; SELECT 3",
        b"\x1f",
        b"\x03SELECT @@character_set_results, DATABASE()",
        b"\x01",
    ];
    let replies = |address| {
        let client = log_in(address);
        client.send(commands.map(|command| packet(0, command)).concat());
        let mut replies = client.receive_to_end();
        // The statement's id differs from one connection to another.
        let prepared = replies.windows(5).position(|bytes| bytes == [12, 0, 0, 1, 0]).unwrap();
        replies[prepared + 5..][..4].fill(0);
        replies.escape_ascii().to_string()
    };
    let direct = replies(server.address);
    assert!(direct.contains("latin1"), "{direct}");
    // The second client has the first one's back end, and not its multiple statements.
    for _ in 0..2 {
        assert_eq!(replies(proxy.address), direct);
        proxy.await_pool("idle", 1);
    }
}

fn a_back_end_with_half_a_command_is_not_lent_again(engine: EngineKind) {
    let (_server, proxy) = start(engine, &["--pool-size", "1"]);
    let client = log_in(proxy.address);
    client.send(&packet(0, &[3; 100])[..50]);
    drop(client);
    proxy.await_pool("open", 0);
    proxy.connect().unwrap().ping().unwrap();
}
