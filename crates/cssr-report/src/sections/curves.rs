//! The ROC and OSCR curves.

use cssr_metrics::{CurvePoint, Metrics};

use crate::context::Context;
use crate::format::format_percent;
use crate::html::render_section;
use crate::plot::{Axis, Plot};

/// The number of segments per unit of a curve's L1 arc length.
const SEGMENTS_PER_UNIT: f64 = 100.0;

pub(crate) fn render_curves(context: &Context<'_>, metrics: &Metrics) -> String {
    let Context { evaluation, threshold, .. } = *context;
    let roc_caption =
        format!("ROC, area {}. The diagonal is chance level.", format_percent(metrics.auroc));
    let roc = plot_curve(&evaluation.roc_curve(), "Knowns accepted (TPR)", threshold)
        .with_line("chance", [(0.0, 0.0), (1.0, 1.0)])
        .render_figure("ROC curve", &roc_caption);
    let oscr_caption =
        format!("OSCR, area {}. It ends at the closed-set accuracy.", format_percent(metrics.oscr));
    let oscr = plot_curve(&evaluation.oscr_curve(), "Knowns accepted and correct (CCR)", threshold)
        .render_figure("OSCR curve", &oscr_caption);
    let description = "Each point is one threshold; the top left is best. \
                       The marker is the model’s threshold.";
    let body = format!("<div class=\"two-columns\">{roc}{oscr}</div>");
    render_section("curves", "Curves", description, &body)
}

fn plot_curve(curve: &[CurvePoint], y_label: &'static str, threshold: f64) -> Plot {
    let x_axis = Axis::new("Unknowns accepted (FPR)", 0.0, 1.0);
    let y_axis = Axis::new(y_label, 0.0, 1.0);
    let operating_point = curve.iter().rfind(|point| point.threshold >= threshold);
    let (x, y) = operating_point.map_or((0.0, 0.0), |point| (point.x, point.y));
    Plot::new(x_axis, y_axis).with_line("curve", downsample_curve(curve)).with_marker(x, y)
}

/// Keeps both endpoints of each segment, which preserves the corners on either side of a jump.
///
/// Both coordinates are non-decreasing, so their sum is the L1 arc length, which is at most 2.
fn downsample_curve(curve: &[CurvePoint]) -> Vec<(f64, f64)> {
    let get_segment_index = |point: &CurvePoint| ((point.x + point.y) * SEGMENTS_PER_UNIT) as usize;
    let mut endpoints: Vec<(f64, f64)> = curve
        .chunk_by(|a, b| get_segment_index(a) == get_segment_index(b))
        .flat_map(|segment| [segment[0], segment[segment.len() - 1]])
        .map(|point| (point.x, point.y))
        .collect();
    endpoints.dedup();
    endpoints
}
