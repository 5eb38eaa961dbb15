//! The three engines against the contract.
#![cfg(all(feature = "conformance", feature = "sim"))]

use twinloop_engine::sim::{self, Faults};
use twinloop_engine::{EngineKind, EngineOptions, conformance, open};
use twinloop_testkit::on_each_engine;

on_each_engine!(conforms, conforms_with_tiny_queues_and_buffers);

fn conforms(engine: EngineKind) {
    conformance::run(|| open(engine, &EngineOptions::new()).unwrap().engine);
}

fn conforms_with_tiny_queues_and_buffers(engine: EngineKind) {
    let options = EngineOptions::new().queue_entries(2, 4).read_buffers(2, 1000);
    conformance::run(|| open(engine, &options).unwrap().engine);
}

#[test]
fn sim_conforms_without_faults() {
    conformance::run(|| sim::standalone(0, Faults::none()));
}

#[test]
fn sim_conforms_with_every_fault_that_loses_nothing() {
    for seed in 0..20 {
        println!("seed {seed}");
        conformance::run(|| sim::standalone(seed, Faults::lossless(seed)));
    }
}
