use std::alloc::System;

use clap::Parser;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use twinloop::Builder;
use twinloop_testkit::{EngineKind, PATIENCE, connect, isolated, on_each_engine};

use super::Server;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

on_each_engine!(gets_and_overwriting_sets_allocate_nothing);

fn gets_and_overwriting_sets_allocate_nothing(engine: EngineKind) {
    isolated(|| {
        let mut lp = Builder::new().engine(engine).build().unwrap();
        let key = lp.add(Server::new(crate::Args::parse_from(["kv"]).settings).unwrap());
        let client = connect(&lp.listen(key, "127.0.0.1:0").unwrap());
        let (mut requests, mut replies) = (Vec::new(), String::new());
        for len in [200, 100] {
            let (name, value) = ("k".repeat(40), "v".repeat(len));
            requests.extend(redis::pipe().set(&name, &value).get(&name).get_packed_pipeline());
            replies += &format!("+OK\r\n${len}\r\n{value}\r\n");
        }

        let allocations = (0..200).map(|_| {
            client.send(&requests);
            let (region, goal) =
                (Region::new(ALLOCATOR), lp.stats().bytes_written + replies.len() as u64);
            while lp.stats().bytes_written < goal {
                lp.turn(Some(PATIENCE)).unwrap();
            }
            let change = region.change();
            client.expect(&replies);
            change.allocations + change.reallocations
        });
        assert_eq!(allocations.collect::<Vec<_>>()[100..], [0; 100]);
    });
}
