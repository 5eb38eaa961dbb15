//! The server of the `pool-*` workloads.

use std::net::TcpListener;

use clap::Parser;
use twinloop::pool::{Backend, Lease, Pool, PoolError, PoolOptions};
use twinloop::{ConnId, Cx, Guard, Handler, Input};

const CHECKOUTS: usize = 10_000;
const CONNECTIONS: usize = 16;

/// For each line of its one client, borrows and returns a connection 10,000 times, and sends the line back.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ListenArgs,
    /// How many checkouts are under way at once
    #[arg(long)]
    askers: usize,
    /// Call `try_checkout` first. It is for one asker, as a lease is given back at once
    #[arg(long = "try")]
    tries: bool,
}

struct Borrower {
    pool: Pool,
    askers: usize,
    tries: bool,
    answered: usize,
    /// Holds the line until its checkouts are over.
    reply: Option<Guard>,
}

impl Borrower {
    fn give_back(&mut self, cx: &mut Cx, lease: Result<Lease, PoolError>) {
        lease.expect("a connection").release(cx);
        self.answered += 1;
        while self.tries
            && self.answered < CHECKOUTS
            && let Some(lease) = self.pool.try_checkout::<Self>(cx)
        {
            lease.release(cx);
            self.answered += 1;
        }
        if self.answered + self.askers <= CHECKOUTS {
            self.pool.checkout(cx, Self::give_back).detach();
        } else if self.answered == CHECKOUTS {
            self.reply = None;
        }
    }
}

impl Handler for Borrower {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        if let Some(line) = input.take_until(b'\n') {
            (self.reply, self.answered) = (Some(cx.hold_output(conn)), 0);
            cx.write(conn, line);
            for _ in 0..self.askers {
                self.pool.checkout(cx, Self::give_back).detach();
            }
        }
    }
}

fn main() -> twinloop::Result<()> {
    let Args { server, askers, tries } = Args::parse();
    // The kernel completes the dials, and nothing is ever sent on them.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let backend = Backend::new(silent.local_addr()?, PoolOptions::new().max(CONNECTIONS))?;
    server.builder().run_with(|lp| {
        let pool = backend.pool(lp, ());
        lp.add(Borrower { pool, askers, tries, answered: 0, reply: None });
        Ok(())
    })
}
