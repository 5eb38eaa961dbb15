//! What a message and an idle stream cost.

use std::alloc::System;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use twinloop::task::{self, AnyListener, AnyStream};
use twinloop::{Builder, EngineKind};
use twinloop_testkit::{connect, isolated, on_each_engine};

use crate::{echo, run, serve};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

on_each_engine!(a_message_allocates_nothing, an_idle_stream_holds_no_buffer);

fn a_message_allocates_nothing(engine: EngineKind) {
    async fn exchange(stream: &mut AnyStream, times: usize) -> std::io::Result<()> {
        for _ in 0..times {
            stream.write_all(&[7; 100]).await?;
            stream.flush().await?;
            task::timeout(Duration::MAX, stream.read_exact(&mut [0; 60])).await??;
            assert_eq!(stream.fill_buf().await?, [7; 40]);
            stream.consume(40);
        }
        Ok(())
    }
    isolated(|| {
        run(engine, async {
            let listener = AnyListener::bind("127.0.0.1:0").await?;
            let mut stream = AnyStream::connect(listener.local_addr()?).await?;
            task::spawn(echo(listener.accept().await?.0));
            exchange(&mut stream, 100).await?;
            let region = Region::new(HEAP);
            exchange(&mut stream, 2000).await?;
            // A few queues may still grow, when a turn happens to hold more than any before it.
            let change = region.change();
            assert!(change.allocations + change.reallocations < 20, "{change:?}");
            Ok(())
        });
    });
}

fn an_idle_stream_holds_no_buffer(engine: EngineKind) {
    const STREAMS: usize = 256;

    isolated(|| {
        let (_server, address) = serve(Builder::new().engine(engine), echo);
        let mut clients = Vec::with_capacity(2 * STREAMS);
        let mut add_clients = || {
            for _ in 0..STREAMS {
                let client = connect(&address);
                client.send([1; 4096]);
                client.expect([1; 4096]);
                clients.push(client);
            }
        };
        add_clients();
        let region = Region::new(HEAP);
        add_clients();
        let change = region.change();
        let each = (change.bytes_allocated - change.bytes_deallocated) / STREAMS;
        assert!(each <= 768, "{each} bytes for each idle stream and its task");
    });
}

#[cfg(feature = "udp")]
mod udp {
    use super::*;

    on_each_engine!(a_socket_holds_no_receive_buffer);

    fn a_socket_holds_no_receive_buffer(engine: EngineKind) {
        const SOCKETS: usize = 100;

        async fn used_socket() -> std::io::Result<task::UdpSocket> {
            let socket = task::UdpSocket::bind("127.0.0.1:0").await?;
            socket.send_to(b"query", socket.local_addr()?).await?;
            assert_eq!(socket.recv(&mut [0; 100]).await?, 5);
            Ok(socket)
        }
        isolated(|| {
            run(engine, async {
                let mut sockets = vec![used_socket().await?];
                let region = Region::new(HEAP);
                for _ in 0..SOCKETS {
                    sockets.push(used_socket().await?);
                }
                let change = region.change();
                let each = (change.bytes_allocated - change.bytes_deallocated) / SOCKETS;
                assert!(each <= 4096, "{each} bytes for each socket");
                Ok(())
            });
        });
    }
}
