//! The `task` feature.
