//! The connection pool, against a back end that each test plays by hand.
#![cfg(feature = "pool")]

mod at_once;
mod deadlines;
mod failures;
mod lending;
mod loops;
mod rig;
#[cfg(feature = "sim")]
mod simulated;
mod stale_ids;
mod upkeep;
