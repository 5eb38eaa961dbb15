//! The `hyper` feature.
