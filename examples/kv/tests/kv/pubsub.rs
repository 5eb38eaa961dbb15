use redis::Commands;
use twinloop_testkit::{EngineKind, Pattern, connect, on_each_engine};

use crate::await_info;
use crate::support::{client, start};

on_each_engine!(
    messages_reach_channels_and_patterns,
    a_subscriber_is_restricted_until_it_unsubscribes,
    a_slow_subscriber_is_evicted_and_a_quick_one_misses_nothing,
);

fn messages_reach_channels_and_patterns(engine: EngineKind) {
    let server = start(engine, &[]);
    let [mut publisher, mut listener] = [(); 2].map(|()| client(&server.address));
    let mut subscriber = listener.as_pubsub();
    subscriber.subscribe("news").unwrap();
    subscriber.psubscribe("n[a-f]w*").unwrap();
    assert_eq!(publisher.publish("sport", "no"), Ok(0));
    assert_eq!(publisher.publish("news", "hello"), Ok(2));
    for from_pattern in [false, true] {
        let message = subscriber.get_message().unwrap();
        assert_eq!(message.get_channel_name(), "news");
        assert_eq!(message.get_payload_bytes(), b"hello");
        assert_eq!(message.from_pattern(), from_pattern);
    }
    drop(subscriber);
    assert_eq!(publisher.publish("news", "late"), Ok(0));
}

fn a_subscriber_is_restricted_until_it_unsubscribes(engine: EngineKind) {
    let server = start(engine, &[]);
    let client = connect(&server.address);
    client.send("SUBSCRIBE c\nGET k\nPING\nUNSUBSCRIBE\nGET k\n");
    client.expect("*3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n-ERR Can't execute 'get': only ");
    client.expect("(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this ");
    client.expect("context\r\n*2\r\n$4\r\npong\r\n$0\r\n\r\n");
    client.expect("*3\r\n$11\r\nunsubscribe\r\n$1\r\nc\r\n:0\r\n$-1\r\n");
}

fn a_slow_subscriber_is_evicted_and_a_quick_one_misses_nothing(engine: EngineKind) {
    let server = start(engine, &["--subscriber-limit", "1000000"]);
    let [mut publisher, mut listener] = [(); 2].map(|()| client(&server.address));
    let mut quick = listener.as_pubsub();
    quick.subscribe("c").unwrap();
    let slow = connect(&server.address);
    slow.send("SUBSCRIBE c slow\n");
    await_info(&server, "pubsub_channels", 2);

    let (mut sent, mut received) = (Pattern::new(1), Pattern::new(1));
    let mut reached = 2;
    while reached == 2 {
        assert!(sent.position() < 30 << 20, "the slow subscriber is still there");
        reached = publisher.publish("c", sent.next_bytes(100_000)).unwrap();
        received.check(quick.get_message().unwrap().get_payload_bytes());
    }
    assert_eq!((reached, received.position()), (1, sent.position()));
    slow.expect_reset();
    await_info(&server, "pubsub_channels", 1);
}
