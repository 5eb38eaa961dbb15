//! The `sim` feature.
