//! The benchmark's servers on ringline, with one worker.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use ringline::{AsyncEventHandler, ConfigBuilder, ConnCtx, ParseResult, RinglineBuilder};
use twinloop_peers::answer_lines;

/// ringline makes its handlers from a worker's number alone.
static ARGS: LazyLock<Args> = LazyLock::new(Args::parse);

thread_local!(static REPLIES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

#[derive(Parser)]
struct Args {
    service: Service,
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// How many buffers there are for receiving, and how many for sending.
    #[arg(long, default_value_t = 512)]
    buffers: u16,
    /// The size of each in bytes.
    #[arg(long, default_value_t = 4096)]
    buffer: u32,
    /// The bytes set aside for the unparsed input of each possible connection.
    #[arg(long, default_value_t = 4096)]
    accumulator: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Service {
    /// Echo from a task, as ringline's example does.
    Echo,
    /// Echo inside the driver, where no program sees the bytes.
    EchoDirect,
    /// Answer each line, with one write for each read.
    Lines,
}

struct Server;

impl AsyncEventHandler for Server {
    fn on_accept(&self, conn: ConnCtx) -> impl Future<Output = ()> + 'static {
        serve(conn)
    }

    fn create_for_worker(_: usize) -> Self {
        Self
    }
}

async fn serve(conn: ConnCtx) {
    let answer = match ARGS.service {
        Service::EchoDirect => return conn.run_direct_echo().await,
        Service::Echo => echo,
        Service::Lines => lines,
    };
    // At the end of input this is called with nothing, and a send would fail.
    let parse = |input: &[u8]| match if input.is_empty() { Ok(0) } else { answer(conn, input) } {
        Ok(0) => ParseResult::NeedMore,
        Ok(used) => ParseResult::Consumed(used),
        // The client has gone, or `--buffers` is too low, which the generator will notice.
        Err(_) => {
            conn.close();
            ParseResult::Consumed(input.len())
        }
    };
    while conn.with_data(parse).await > 0 {}
}

fn echo(conn: ConnCtx, input: &[u8]) -> std::io::Result<usize> {
    conn.send_nowait(input).map(|()| input.len())
}

fn lines(conn: ConnCtx, input: &[u8]) -> std::io::Result<usize> {
    REPLIES.with_borrow_mut(|replies| {
        replies.clear();
        let used = answer_lines(input, replies);
        conn.send_nowait(replies).map(|()| used)
    })
}

fn main() -> Result<()> {
    let config = ConfigBuilder::new()
        .workers(1)
        .pin_to_core(false)
        .sq_entries(4096)
        .backlog(4096)
        .recv_buffer(ARGS.buffers, ARGS.buffer)
        .recv_accumulator_capacity(ARGS.accumulator)
        .send_pool(ARGS.buffers, ARGS.buffer)
        // No periodic wake-up, and no threads for files.
        .tick_timeout_us(0)
        .no_fs()
        .build()?;
    let (handle, workers) = RinglineBuilder::new(config).bind(ARGS.listen).launch::<Server>()?;
    twinloop_peers::announce(handle.bound_addr().context("nothing was bound")?, "ringline");
    for worker in workers {
        worker.join().map_err(|_| anyhow!("the worker panicked"))??;
    }
    Ok(())
}
