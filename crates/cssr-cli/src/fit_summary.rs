//! Prints what a fit measured.

use std::io::{self, Write};

use cssr::{FitSummary, Recognizer, Validation};

use crate::display::{escape_control_chars, format_names, format_percent};
use crate::table::write_table;

const MAX_LISTED_CLASSES: usize = 5;

/// Prints nothing for a recognizer without a summary.
pub fn write_fit_summary(writer: &mut impl Write, recognizer: &Recognizer) -> io::Result<()> {
    let Some(summary) = recognizer.fit_summary() else { return Ok(()) };
    writeln!(writer)?;
    write_validation(writer, &summary.validation)?;
    let uses_calibration_set = matches!(summary.validation, Validation::CalibrationSet { .. });
    let accuracy_label = if uses_calibration_set { "Accuracy" } else { "Cross-validated accuracy" };
    writeln!(writer, "{accuracy_label}: {}%", format_percent(summary.accuracy))?;
    let [lower, upper] = summary.acceptance_interval.map(format_percent);
    writeln!(
        writer,
        "Known samples accepted: {}% (95% interval: {lower}% to {upper}%; target: {}%)",
        format_percent(summary.acceptance),
        format_percent(recognizer.threshold().accept_rate())
    )?;
    write_classes(writer, summary, recognizer.class_names())
}

fn write_validation(writer: &mut impl Write, validation: &Validation) -> io::Result<()> {
    match validation {
        Validation::LeaveOneOut => writeln!(writer, "Validation: leave-one-out"),
        Validation::StatedGroups { group_count } => {
            writeln!(writer, "Validation: leave-one-group-out, over {group_count} stated groups")
        }
        Validation::InferredGroups { group_count } => writeln!(
            writer,
            "Validation: leave-one-group-out, over {group_count} inferred groups of similar \
             samples\n  If new samples will show the same subjects, fit --same-subjects rejects more \
             unknowns. If you know the groups, pass --groups."
        ),
        Validation::CalibrationSet { sample_count } => {
            writeln!(writer, "Validation: a calibration set of {sample_count} samples")
        }
        _ => Ok(()),
    }
}

/// Lists the weakest classes, by the product of acceptance and accuracy, and the unmeasured ones.
fn write_classes(
    writer: &mut impl Write,
    summary: &FitSummary,
    class_names: &[String],
) -> io::Result<()> {
    let mut keyed_rows = Vec::new();
    let mut unmeasured_names = Vec::new();
    for (name, class) in class_names.iter().zip(&summary.classes) {
        if let (Some(acceptance), Some(accuracy)) = (class.acceptance, class.accuracy) {
            let row = vec![
                name.clone(),
                class.sample_count.to_string(),
                format_percent(acceptance),
                format_percent(accuracy),
            ];
            keyed_rows.push((acceptance * accuracy, row));
        } else {
            unmeasured_names.push(name);
        }
    }
    if !keyed_rows.is_empty() {
        keyed_rows.sort_by(|a, b| f64::total_cmp(&a.0, &b.0));
        let header = ["weakest classes", "samples", "accepted %", "accuracy %"];
        let mut rows = vec![header.map(String::from).to_vec()];
        rows.extend(keyed_rows.into_iter().take(MAX_LISTED_CLASSES).map(|(_, row)| row));
        writeln!(writer)?;
        write_table(writer, 1, &rows)?;
    }
    if !unmeasured_names.is_empty() {
        let names = format_names(unmeasured_names);
        writeln!(
            writer,
            "\nNot measured (no validation sample): {}",
            escape_control_chars(&names)
        )?;
    }
    Ok(())
}
