//! Formats [`BenchmarkResults`] as a table, with a row per metric and a column per split.

use std::fmt::{self, Display, Formatter};

use cssr::metrics::Metric;

use super::plan::format_option_value;
use super::results::{BenchmarkResults, REPORT_FILE, SplitResults};

impl Display for BenchmarkResults {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let Some(first_split) = self.splits.first() else { return Ok(()) };
        self.write_header(formatter)?;
        self.write_metric_row(formatter, "closed-set accuracy", Metric::CLOSED_ACCURACY)?;
        self.write_auroc_rows(formatter, first_split)?;
        self.write_metric_row(formatter, "OSCR", Metric::OSCR)?;
        self.write_metric_row(formatter, "TNR at TPR 95", Metric::TNR_AT_TPR95)?;
        self.write_metric_row(formatter, "macro-F1 at TPR 95", Metric::MACRO_F1)?;
        self.write_row(formatter, "macro-F1, calibrated", |split| split.calibrated.macro_f1)?;
        self.write_row(formatter, "known accepted, calibrated", |split| {
            split.calibrated.known_accepted
        })?;
        self.write_row(formatter, "unknown rejected, calibrated", |split| {
            split.calibrated.unknown_rejected
        })?;
        write_openness_curve(formatter, first_split)?;
        writeln!(formatter)?;
        self.write_report_paths(formatter)
    }
}

impl BenchmarkResults {
    fn write_header(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let head = format_option_value(&self.recipe.head);
        let preset = format_option_value(&self.preset);
        let family = format_option_value(&self.family);
        let subset = if self.validation { "validation" } else { "test" };
        writeln!(
            formatter,
            "{}, {subset} images: {head} head, {preset} recipe, {} epochs, {family} splits, seed {}\n",
            self.protocol, self.recipe.epochs, self.seed
        )?;
        write!(formatter, "{:<32}", "%")?;
        for split in &self.splits {
            write!(formatter, "{:>9}", format!("split {}", split.split))?;
        }
        write!(formatter, "{:>9} ± dev.", "mean")?;
        if self.published_auroc.is_some() {
            write!(formatter, "  published")?;
        }
        Ok(())
    }

    /// Writes a row per score and one for their fusion, or a single row if there is one score.
    fn write_auroc_rows(
        &self,
        formatter: &mut Formatter<'_>,
        first_split: &SplitResults,
    ) -> fmt::Result {
        let scores: Vec<_> = first_split.metrics_by_score.keys().collect();
        if let [score] = scores[..] {
            self.write_metric_row(formatter, &format!("AUROC, {score}"), Metric::AUROC)?;
        } else {
            for score in scores {
                self.write_row(formatter, &format!("AUROC, {score}"), |split| {
                    split.metrics_by_score[score].auroc
                })?;
            }
            self.write_metric_row(formatter, "AUROC, fused", Metric::AUROC)?;
        }
        if let Some(published_auroc) = self.published_auroc {
            write!(formatter, "{:>11.1}", 100.0 * published_auroc)?;
        }
        Ok(())
    }

    fn write_metric_row(
        &self,
        formatter: &mut Formatter<'_>,
        label: &str,
        metric: Metric,
    ) -> fmt::Result {
        self.write_row(formatter, label, |split| (metric.value)(&split.metrics))
    }

    /// Writes the fraction `get_value` as a percentage for each split, then its mean and deviation.
    fn write_row(
        &self,
        formatter: &mut Formatter<'_>,
        label: &str,
        get_value: impl Fn(&SplitResults) -> f64,
    ) -> fmt::Result {
        write!(formatter, "\n{label:<32}")?;
        for split in &self.splits {
            write!(formatter, "{:>9.1}", 100.0 * get_value(split))?;
        }
        let (mean, std_dev) = self.compute_mean_and_std(get_value);
        write!(formatter, "{:>9.1} ± {:<4.1}", 100.0 * mean, 100.0 * std_dev)
    }

    fn write_report_paths(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        for split in &self.splits {
            let status = match split.elapsed_seconds {
                Some(seconds) => format!("{seconds:.0} s"),
                None => "existing model".to_owned(),
            };
            let report_path = split.run_directory.join(REPORT_FILE);
            write!(formatter, "\nsplit {} ({status}): {}", split.split, report_path.display())?;
        }
        Ok(())
    }
}

fn write_openness_curve(formatter: &mut Formatter<'_>, split: &SplitResults) -> fmt::Result {
    if !split.openness_curve.is_empty() {
        write!(formatter, "\n\nunknown classes  openness  AUROC  macro-F1")?;
    }
    for (unknown_class_count, openness, metrics) in &split.openness_curve {
        write!(
            formatter,
            "\n{unknown_class_count:>15} {:>9.1} {:>6.1} {:>9.1}",
            100.0 * openness,
            100.0 * metrics.auroc,
            100.0 * metrics.macro_f1
        )?;
    }
    Ok(())
}
