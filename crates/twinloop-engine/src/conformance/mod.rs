//! The `conformance` feature.
