//! Every example, run as a subprocess on small synthetic files in the published layouts.

mod benchmarks;
mod commands;
#[path = "../../crates/cssr-benchmarks/tests/layouts/mod.rs"]
mod layouts;
mod reuse;
mod runs;
mod training;
mod tutorials;
