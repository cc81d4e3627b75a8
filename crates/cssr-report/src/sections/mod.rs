//! The sections of the page. Each `render_*` function returns markup.

mod acceptance;
mod activations;
mod comparison;
mod confusion;
mod curves;
mod metrics;
mod mispredictions;
mod properties;
mod scores;

pub(crate) use acceptance::render_acceptance;
pub(crate) use activations::render_activations;
pub(crate) use comparison::render_comparison;
pub(crate) use confusion::render_confusion;
pub(crate) use curves::render_curves;
pub(crate) use metrics::{render_metrics, render_operating_point};
pub(crate) use mispredictions::render_mispredictions;
pub(crate) use properties::render_properties;
pub(crate) use scores::render_score_histograms;
