//! Counts words, with each word's count kept on the loop that owns it.
//!
//! Run it with `--threads 4`. A client sends one word a line, and gets back how often that word has
//! been seen, in the order that it asked, whichever loops answer. No lock is taken.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use clap::Parser;
use twinloop::cli::ServerArgs;
use twinloop::{Channel, ConnId, Cx, Handler, Input, Reply};

/// The most bytes of words that one loop remembers, with each counted as 64 bytes longer.
const MEMORY: usize = 64 << 20;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: ServerArgs,
}

struct Count {
    word: Box<[u8]>,
    reply: Reply,
}

struct Shard {
    /// The same on every loop, so that all agree on a word's owner.
    owners: RandomState,
    shards: Channel<Count>,
    counts: HashMap<Box<[u8]>, u64>,
    memory: usize,
}

impl Handler for Shard {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while cx.ready(conn)
            && let Some(line) = input.take_until(b'\n')
        {
            self.ask(cx, conn, line.trim_ascii());
        }
    }

    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, unfinished_line: &[u8]) {
        if !unfinished_line.is_empty() {
            self.ask(cx, conn, unfinished_line.trim_ascii());
        }
        cx.finish(conn);
    }
}

impl Shard {
    /// Runs on the client's loop.
    fn ask(&self, cx: &mut Cx, conn: ConnId, word: &[u8]) {
        if word.len() > 256 {
            return cx.put(conn, "error: a word has at most 256 bytes\n");
        }
        let owner = self.owners.hash_one(word) as usize % cx.loop_count();
        self.shards.ask(cx, conn, owner, |reply| Count { word: word.into(), reply });
    }

    /// Runs on the word's loop.
    fn count(&mut self, cx: &mut Cx, Count { word, reply }: Count) {
        if !self.counts.contains_key(&word) {
            if self.memory >= MEMORY {
                return reply.complete(cx, "error: there is no room for another word\n");
            }
            self.memory += word.len() + 64;
        }
        let count = self.counts.entry(word).or_default();
        *count += 1;
        reply.complete_with(cx, |out| writeln!(out, "{count}"));
    }
}

fn main() -> twinloop::Result<()> {
    let owners = RandomState::new();
    Args::parse().server.builder().run(|cx| Shard {
        owners: owners.clone(),
        shards: cx.channel(Shard::count),
        counts: HashMap::new(),
        memory: 0,
    })
}
