//! Aligned text tables. Control characters in cells are escaped.

use std::io::{self, Write};
use std::iter;

use cssr::metrics::{Metric, Metrics};

use crate::display::{escape_control_chars, format_percent};

/// Left-aligns the first `text_column_count` columns, and right-aligns the rest.
pub fn write_table(
    writer: &mut impl Write,
    text_column_count: usize,
    rows: &[Vec<String>],
) -> io::Result<()> {
    let measure_column = |column: usize| {
        rows.iter().map(|row| escape_control_chars(&row[column]).chars().count()).max()
    };
    let widths: Vec<_> = (0..rows[0].len()).filter_map(measure_column).collect();
    rows.iter().try_for_each(|row| {
        writeln!(writer, "{}", format_table_row(text_column_count, &widths, row).trim_end())
    })
}

/// Formats one row, aligned as in [`write_table`], with trailing spaces.
/// Cells beyond `widths.len()` are omitted.
pub fn format_table_row(
    text_column_count: usize,
    widths: &[usize],
    cells: &[impl AsRef<str>],
) -> String {
    let mut line = String::new();
    for (column, (cell, &width)) in cells.iter().zip(widths).enumerate() {
        let cell = escape_control_chars(cell.as_ref());
        let padding = " ".repeat(width.saturating_sub(cell.chars().count()));
        line.extend(if column < text_column_count {
            [&cell, &*padding, "  "]
        } else {
            [&*padding, &cell, "  "]
        });
    }
    line
}

/// Writes one row of percentages for each entry of `named_metrics`.
pub fn write_metrics_table(
    writer: &mut impl Write,
    named_metrics: &[(String, Metrics)],
) -> io::Result<()> {
    let header = iter::once("%").chain(Metric::ALL.map(|metric| metric.label));
    let mut rows: Vec<Vec<String>> = vec![header.map(String::from).collect()];
    for (name, metrics) in named_metrics {
        let cells = Metric::ALL.map(|metric| format_percent((metric.value)(metrics)));
        rows.push(iter::once(name.clone()).chain(cells).collect());
    }
    write_table(writer, 1, &rows)
}
