//! The harness's commands, a file each.

pub mod compare;
pub mod load;

use anyhow::{Result, ensure};

/// Parses the length of a measured window.
fn seconds(text: &str) -> Result<f64> {
    let seconds = text.parse()?;
    ensure!((0.01..=3600.0).contains(&seconds), "give between 0.01 and 3600 seconds");
    Ok(seconds)
}

/// Parses a count from 1 to `max`.
fn count(max: u64) -> clap::builder::RangedU64ValueParser<usize> {
    (1..=max).into()
}
