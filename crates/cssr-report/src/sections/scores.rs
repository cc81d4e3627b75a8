//! Score histograms of the known and the unknown samples.

use crate::context::Context;
use crate::format::{format_count, format_score};
use crate::html::render_section;
use crate::plot::{Axis, Plot};

const BIN_COUNT: usize = 48;
/// A score this many interquartile ranges beyond a quartile is an outlier (Tukey's outer fence).
const OUTLIER_IQR_FACTOR: f64 = 3.0;

pub(crate) fn render_score_histograms(context: &Context<'_>) -> String {
    let mut known_scores = Vec::new();
    let mut unknown_scores = Vec::new();
    for sample in context.evaluation.samples() {
        let group = if sample.label.is_some() { &mut known_scores } else { &mut unknown_scores };
        group.push(sample.score);
    }
    let x_axis = create_score_axis(
        compute_inlier_range(&mut known_scores),
        compute_inlier_range(&mut unknown_scores),
        context.threshold,
    );
    let outlier_count = known_scores
        .iter()
        .chain(&unknown_scores)
        .filter(|&&score| !x_axis.contains(score))
        .count();
    let known_bins = compute_histogram(&known_scores, x_axis);
    let unknown_bins = compute_histogram(&unknown_scores, x_axis);
    let max_height = known_bins.iter().chain(&unknown_bins).copied().fold(0.0, f64::max);
    let y_axis = Axis::new("Fraction of the group, %", 0.0, 1.05 * max_height);

    let range_note = if x_axis.contains(context.threshold) { "" } else { ", out of range" };
    let mut caption = format!(
        "<span class=\"legend known\">Known</span> <span class=\"legend unknown\">Unknown</span> \
         <span class=\"legend threshold\">Threshold {}{range_note}</span>",
        format_score(context.threshold)
    );
    if outlier_count > 0 {
        caption +=
            &format!("<br>Outliers counted in the end bins: {}.", format_count(outlier_count));
    }
    let figure = Plot::new(x_axis, y_axis)
        .with_line("known", build_outline(&known_bins, x_axis))
        .with_line("unknown", build_outline(&unknown_bins, x_axis))
        .with_vertical_line("threshold", context.threshold)
        .render_figure("Score histograms of known and unknown samples", &caption);
    let description = "Samples at or above the threshold are accepted. \
                       Less overlap between the two groups is better.";
    render_section("scores", "Scores", description, &figure)
}

/// The minimum and maximum of `scores` without outliers. An evaluation has no empty group.
fn compute_inlier_range(scores: &mut [f64]) -> (f64, f64) {
    let lower_rank = scores.len() / 4;
    let upper_rank = scores.len() - 1 - lower_rank;
    let [lower_quartile, upper_quartile] =
        [lower_rank, upper_rank].map(|rank| *scores.select_nth_unstable_by(rank, f64::total_cmp).1);
    let margin = OUTLIER_IQR_FACTOR * (upper_quartile - lower_quartile);
    let fences = lower_quartile - margin..=upper_quartile + margin;
    let inliers = scores.iter().copied().filter(|score| fences.contains(score));
    inliers.fold((lower_quartile, upper_quartile), |(min, max), score| {
        (min.min(score), max.max(score))
    })
}

/// Covers both ranges, and also `threshold` unless that would more than double the span.
fn create_score_axis(known_range: (f64, f64), unknown_range: (f64, f64), threshold: f64) -> Axis {
    let min = known_range.0.min(unknown_range.0);
    let max = known_range.1.max(unknown_range.1);
    let axis = Axis::new("Score", min, max);
    let extended = Axis::new(axis.label, axis.min.min(threshold), axis.max.max(threshold));
    if extended.span() <= 2.0 * axis.span() { extended } else { axis }
}

/// The percentage of `scores` in each bin, so that groups of different sizes are comparable.
fn compute_histogram(scores: &[f64], axis: Axis) -> [f64; BIN_COUNT] {
    let mut counts = [0_usize; BIN_COUNT];
    for &score in scores {
        let bin = (axis.normalize_value(score) * BIN_COUNT as f64) as usize;
        counts[bin.min(BIN_COUNT - 1)] += 1;
    }
    counts.map(|count| 100.0 * count as f64 / scores.len() as f64)
}

/// The step outline of a histogram, which starts and ends on the x axis.
fn build_outline(heights: &[f64; BIN_COUNT], axis: Axis) -> Vec<(f64, f64)> {
    let get_edge = |bin: usize| axis.min + axis.span() * bin as f64 / BIN_COUNT as f64;
    let mut points = vec![(axis.min, 0.0)];
    for (bin, &height) in heights.iter().enumerate() {
        points.extend([(get_edge(bin), height), (get_edge(bin + 1), height)]);
    }
    points.push((axis.max, 0.0));
    points
}
