//! The confusion matrix at the model's threshold.

use std::cmp::Reverse;
use std::iter::once;

use crate::context::{Context, MAX_VISIBLE_CLASSES};
use crate::format::{format_count, format_percent};
use crate::html::{render_cell, render_row, render_section, render_shaded_cell, render_table};

const MAX_LISTED_CONFUSIONS: usize = 20;

pub(crate) fn render_confusion(context: &Context<'_>) -> String {
    if context.class_count() <= MAX_VISIBLE_CLASSES {
        let description = "Rows are true classes and columns are predictions. \
                           Each cell is shaded by its fraction of the row.";
        render_section("confusion", "Confusions", description, &render_matrix(context))
    } else {
        let description = "The most frequent mispredictions.";
        render_section("confusion", "Confusions", description, &render_top_confusions(context))
    }
}

fn render_matrix(context: &Context<'_>) -> String {
    let classes: Vec<Option<usize>> = (0..context.class_count()).map(Some).chain([None]).collect();
    let rows = classes.iter().map(|&label| {
        let row_total = context.count_samples_with_label(label);
        let cells = classes.iter().map(|&prediction| {
            let count = context.confusion.count(label, prediction);
            if count == 0 {
                return render_cell("·");
            }
            // The square root keeps a rare confusion visible beside a dominant diagonal.
            let intensity = (count as f64 / row_total as f64).sqrt();
            let css_class = if label == prediction { "correct" } else { "incorrect" };
            render_shaded_cell(css_class, intensity, format_count(count))
        });
        render_row(context.render_class_name(label), cells)
    });
    let class_names = classes.iter().map(|&class| context.render_class_name(class));
    let columns = once("True class".to_owned()).chain(class_names);
    format!("<div class=\"matrix\">{}</div>", render_table(columns, rows))
}

fn render_top_confusions(context: &Context<'_>) -> String {
    let mut confusions: Vec<_> =
        context.confusion.cells().filter(|(label, prediction, _)| label != prediction).collect();
    if confusions.is_empty() {
        return "<p>None.</p>".to_owned();
    }
    confusions.sort_by_key(|&(_, _, count)| Reverse(count));
    confusions.truncate(MAX_LISTED_CONFUSIONS);
    let rows = confusions.into_iter().map(|(label, prediction, count)| {
        let fraction = count as f64 / context.count_samples_with_label(label) as f64;
        let values =
            [context.render_class_name(prediction), format_count(count), format_percent(fraction)];
        render_row(context.render_class_name(label), values.map(render_cell))
    });
    render_table(["True class", "Prediction", "Samples", "Fraction of the true class"], rows)
}
