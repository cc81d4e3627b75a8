//! The metric cards: a label, a value and a description each.

use cssr_metrics::{Metric, Metrics};

use crate::context::Context;
use crate::format::{capitalize_label, format_percent, format_score};
use crate::html::{concat_map, render_section};

pub(crate) fn render_metrics(metrics: &Metrics) -> String {
    let description = format!(
        "Higher is better. These do not depend on the model’s threshold: those at 95% TPR use {}, \
         which is derived from the test scores, as in the literature.",
        format_score(metrics.threshold)
    );
    let cards = concat_map(Metric::ALL, |metric| {
        render_card(metric.label, (metric.value)(metrics), describe_metric(metric))
    });
    render_section("metrics", "Metrics", &description, &render_card_grid("three-columns", &cards))
}

pub(crate) fn render_operating_point(context: &Context<'_>) -> String {
    let description = format!(
        "The model accepts a sample whose score is at least {}.",
        format_score(context.threshold)
    );
    let point = context.evaluation.at(context.threshold);
    let cards = [
        render_card(
            "Knowns accepted",
            point.known_accepted,
            "Known samples assigned a class, correct or not.",
        ),
        render_card(
            "Unknowns rejected",
            point.unknown_rejected,
            "Unknown samples predicted as unknown.",
        ),
        render_card(
            Metric::MACRO_F1.label,
            point.macro_f1,
            "The mean F1 of the classes and “unknown”.",
        ),
        render_card(
            Metric::OPEN_ACCURACY.label,
            point.open_accuracy,
            "Samples predicted correctly, “unknown” included.",
        ),
    ];
    let body = render_card_grid("four-columns", &cards.concat());
    render_section("threshold", "At the model’s threshold", &description, &body)
}

fn describe_metric(metric: Metric) -> &'static str {
    match metric.key {
        "auroc" => "The probability that a known sample outscores an unknown one. Chance is 50%.",
        "auin" => "Average precision in retrieving the known samples.",
        "auout" => "Average precision in retrieving the unknown samples.",
        "dtacc" => "The mean of knowns accepted and unknowns rejected, at the best threshold.",
        "tnr_at_tpr95" => "Unknowns rejected at the threshold that accepts 95% of the knowns.",
        "oscr" => "Like AUROC, but the known sample must also be classified correctly.",
        "closed_accuracy" => "Closed-set: known samples classified correctly, without rejection.",
        "open_accuracy" => "Samples predicted correctly, “unknown” included, at 95% TPR.",
        "macro_f1" => "The mean F1 of the classes and “unknown”, at 95% TPR.",
        _ => "",
    }
}

fn render_card_grid(css_class: &str, cards: &str) -> String {
    format!("<dl class=\"cards {css_class}\">\n{cards}</dl>")
}

fn render_card(label: &str, fraction: f64, description: &str) -> String {
    let label = capitalize_label(label);
    let value = format_percent(fraction);
    format!("<div><dt>{label}</dt><dd><b>{value}</b>{description}</dd></div>\n")
}
