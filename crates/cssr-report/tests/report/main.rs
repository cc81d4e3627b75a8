//! Tests of the rendered page, through the public API.

mod charts;
mod errors;
mod mispredictions;
mod page;
mod support;
mod tables;
