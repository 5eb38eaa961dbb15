//! The `pool` feature.
