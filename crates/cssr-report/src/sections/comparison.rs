//! The table that compares the model's metrics with those of other scores and baselines.

use std::iter::once;

use cssr_metrics::{Metric, Metrics};

use crate::format::{capitalize_label, format_percent};
use crate::html::{Escaped, render_cell, render_row, render_section, render_table};

pub(crate) fn render_comparison(model: &Metrics, baselines: &[(String, Metrics)]) -> String {
    if baselines.is_empty() {
        return String::new();
    }
    let baselines = baselines.iter().map(|(name, metrics)| (name.as_str(), metrics));
    let entries: Vec<(&str, &Metrics)> = once(("This model", model)).chain(baselines).collect();
    let rows = entries.iter().map(|&(name, metrics)| {
        let cells = Metric::ALL.map(|metric| {
            let column = entries.iter().map(|&(_, entry)| (metric.value)(entry));
            let max = format_percent(column.fold(f64::NEG_INFINITY, f64::max));
            // Comparing the formatted values emphasises all that round to the maximum.
            let value = format_percent((metric.value)(metrics));
            if value == max { render_cell(format!("<b>{value}</b>")) } else { render_cell(value) }
        });
        render_row(Escaped(name), cells)
    });
    let labels = Metric::ALL.map(|metric| capitalize_label(metric.label));
    let table = render_table(once("Method".to_owned()).chain(labels), rows);
    let description = "The maximum of each column is bold. \
                       Open accuracy and macro-F1 are measured at 95% TPR.";
    render_section("comparison", "Comparison", description, &table)
}
