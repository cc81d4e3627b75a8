//! The results of `cssr eval`, as JSON or as tables.

use std::io::{self, Write};

use cssr::metrics::{Evaluation, Metric, Metrics, Sample};
use cssr::scores::Threshold;
use serde_json::{Value, json};

use crate::display::{escape_control_chars, format_percent, truncate_text};
use crate::evaluator::Evaluator;
use crate::table::{write_metrics_table, write_table};

const LISTED_MISTAKE_COUNT: usize = 5;

/// NaN, the value of a metric that requires unknowns if there are none, becomes `null`.
pub fn build_json(
    evaluator: &Evaluator,
    evaluation: &Evaluation,
    baselines: &[(String, Metrics)],
) -> Value {
    let operating_point = evaluation.at(evaluator.threshold());
    let mut object = json!(evaluation.metrics());
    object["known_accepted"] = json!(operating_point.known_accepted);
    object["unknown_rejected"] = json!(operating_point.unknown_rejected);
    object["at_model_threshold"] = json!(operating_point);
    if evaluation.check_has_unknowns().is_err() {
        // These are finite without unknowns, but not comparable to their open-set values.
        for key in
            [Metric::MACRO_F1.key, Metric::OPEN_ACCURACY.key, "threshold", "at_model_threshold"]
        {
            object[key] = Value::Null;
        }
    }
    let describe_threshold = |threshold: &Threshold| {
        let mut entry = json!(evaluation.at(threshold.value()));
        entry["accept_rate"] = json!(threshold.accept_rate());
        entry
    };
    object["accept_rates"] =
        evaluator.list_alternative_thresholds().iter().map(describe_threshold).collect();
    object["baselines"] = baselines.iter().map(|(name, metrics)| (name, json!(metrics))).collect();
    let classes = evaluator.class_counts.iter().map(|(name, counts)| {
        let entry = json!({
            "known": counts.class_index.is_some(),
            "samples": counts.sample_count,
            "accepted": counts.accept_rate(),
        });
        (name, entry)
    });
    object["classes"] = classes.collect();
    object
}

pub fn write_tables(
    writer: &mut impl Write,
    evaluator: &Evaluator,
    evaluation: &Evaluation,
    baselines: &[(String, Metrics)],
) -> io::Result<()> {
    if evaluation.check_has_unknowns().is_ok() {
        let mut named_metrics = vec![("this model".to_owned(), evaluation.metrics())];
        named_metrics.extend_from_slice(baselines);
        write_metrics_table(writer, &named_metrics)?;
        writeln!(writer)?;
    }

    let header = ["class", "", "samples", "accepted %", "accuracy %"];
    let mut rows = vec![header.map(String::from).to_vec()];
    let mut classes: Vec<_> = evaluator.class_counts.iter().collect();
    classes.sort_by_key(|(_, counts)| (counts.class_index.is_none(), counts.class_index));
    for (name, counts) in classes {
        let is_known = counts.class_index.is_some();
        rows.push(vec![
            name.clone(),
            String::from(if is_known { "known" } else { "unknown" }),
            counts.sample_count.to_string(),
            format_percent(counts.accept_rate()),
            if is_known { format_percent(counts.accuracy()) } else { String::new() },
        ]);
    }
    write_table(writer, 2, &rows)?;

    let known_counts = evaluator.sum_known_counts();
    write!(
        writer,
        "\nThe model's threshold accepts {}% of {} known samples",
        format_percent(known_counts.accept_rate()),
        known_counts.sample_count
    )?;
    let unknown_counts = evaluator.sum_unknown_counts();
    if unknown_counts.sample_count > 0 {
        write!(
            writer,
            " and rejects {}% of {} unknown samples",
            format_percent(1.0 - unknown_counts.accept_rate()),
            unknown_counts.sample_count
        )?;
    }
    writeln!(writer, ".")?;
    write_accept_rates(writer, evaluator, evaluation)
}

fn write_accept_rates(
    writer: &mut impl Write,
    evaluator: &Evaluator,
    evaluation: &Evaluation,
) -> io::Result<()> {
    let header = ["--accept", "known accepted %", "unknown rejected %", "macro-F1 %"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for threshold in evaluator.list_alternative_thresholds() {
        let point = evaluation.at(threshold.value());
        let cells =
            [point.known_accepted, point.unknown_rejected, point.macro_f1].map(format_percent);
        rows.push([threshold.accept_rate().to_string()].into_iter().chain(cells).collect());
    }
    writeln!(writer)?;
    write_table(writer, 1, &rows)
}

/// Lists the texts that the model got wrong with the most confidence.
pub fn write_mistakes(
    writer: &mut impl Write,
    evaluator: &Evaluator,
    evaluation: &Evaluation,
    texts: &[String],
) -> io::Result<()> {
    let threshold = evaluator.threshold();
    let get_name =
        |class: Option<usize>| class.map_or("unknown", |class| &evaluator.class_names()[class]);
    let mut mistakes: Vec<(Sample, &String)> = evaluation
        .samples()
        .zip(texts)
        .filter(|(sample, _)| sample.class_at(threshold) != sample.label)
        .collect();
    mistakes.sort_by(|(a, _), (b, _)| {
        (b.score - threshold).abs().total_cmp(&(a.score - threshold).abs())
    });
    for (heading, is_known, is_accepted) in [
        ("Unknowns accepted", false, true),
        ("Knowns misclassified", true, true),
        ("Knowns rejected", true, false),
    ] {
        let is_listed = |(sample, _): &&(Sample, _)| {
            sample.label.is_some() == is_known
                && sample.class_at(threshold).is_some() == is_accepted
        };
        for (rank, (sample, text)) in
            mistakes.iter().filter(is_listed).take(LISTED_MISTAKE_COUNT).enumerate()
        {
            if rank == 0 {
                writeln!(writer, "\n{heading}, the most confident first:")?;
            }
            let line = format!(
                "{} → {}: {}",
                get_name(sample.label),
                get_name(sample.class_at(threshold)),
                truncate_text(text)
            );
            writeln!(writer, "  {}", escape_control_chars(&line))?;
        }
    }
    Ok(())
}
