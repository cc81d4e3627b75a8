//! The acceptance rate of each known class at the model's threshold.

use crate::context::{Context, MAX_VISIBLE_CLASSES};
use crate::format::{format_count, format_percent};
use crate::html::{render_cell, render_row, render_section, render_shaded_cell, render_table};

const MAX_ROWS: usize = 1000;
const COLUMNS: [&str; 5] =
    ["Class", "Samples", "Accepted", "Accepted and correct", "Unknowns accepted"];

#[derive(Clone, Copy)]
struct ClassRow {
    class: usize,
    sample_count: usize,
}

pub(crate) fn render_acceptance(context: &Context<'_>) -> String {
    let mut rows: Vec<_> =
        (0..context.class_count()).map(|class| ClassRow { class, sample_count: 0 }).collect();
    for (label, _, count) in context.confusion.cells() {
        if let Some(class) = label {
            rows[class].sample_count += count;
        }
    }
    // A class without samples has no acceptance rate, so it sorts last.
    let get_sort_key = |row: &ClassRow| compute_accept_rate(context, row).unwrap_or(f64::INFINITY);
    rows.sort_by(|a, b| get_sort_key(a).total_cmp(&get_sort_key(b)));
    rows.truncate(MAX_ROWS);

    let render_rows = |rows: &[ClassRow]| {
        render_table(COLUMNS, rows.iter().map(|row| render_class_row(context, row)))
    };
    let (visible, collapsed) = rows.split_at(rows.len().min(MAX_VISIBLE_CLASSES));
    let mut body = render_rows(visible);
    if !collapsed.is_empty() {
        body += &format!(
            "<details><summary>The next {} of {} classes</summary>{}</details>",
            format_count(collapsed.len()),
            format_count(context.class_count()),
            render_rows(collapsed)
        );
    }
    let description = "All classes use one threshold, so their acceptance rates differ. \
                       The lowest rate comes first.";
    render_section("acceptance", "Acceptance rate per class", description, &body)
}

fn compute_accept_rate(context: &Context<'_>, row: &ClassRow) -> Option<f64> {
    let accepted_count = row.sample_count - context.confusion.count(Some(row.class), None);
    (row.sample_count > 0).then(|| accepted_count as f64 / row.sample_count as f64)
}

fn render_class_row(context: &Context<'_>, row: &ClassRow) -> String {
    let class = Some(row.class);
    let accept_rate_cell = match compute_accept_rate(context, row) {
        Some(rate) => render_shaded_cell("bar", rate, format_percent(rate)),
        None => render_cell(format_percent(f64::NAN)),
    };
    let correct_rate = context.confusion.count(class, class) as f64 / row.sample_count as f64;
    let cells = [
        render_cell(format_count(row.sample_count)),
        accept_rate_cell,
        render_cell(format_percent(correct_rate)),
        render_cell(format_count(context.confusion.count(None, class))),
    ];
    render_row(context.render_class_name(class), cells)
}
