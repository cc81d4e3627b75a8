//! Reports the learner's progress on stderr, because Burn's default renderer writes to stdout.

use burn::train::logger::{EvaluationProgressLogger, TrainingProgressLogger};
use burn::train::metric::MetricDefinition;
use burn::train::renderer::{
    EvaluationName, MetricState, MetricsRenderer, MetricsRendererEvaluation,
    MetricsRendererTraining,
};
use indicatif::{ProgressBar, ProgressStyle};

/// Draws a progress bar on a terminal, and otherwise prints one line per epoch.
pub struct ProgressRenderer {
    bar: ProgressBar,
    /// The one-based index of the current epoch.
    epoch: usize,
    epoch_count: usize,
    images_per_epoch: usize,
    epoch_loss_sum: f64,
    epoch_loss_count: usize,
}

impl ProgressRenderer {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {msg}, {elapsed} elapsed, {eta} left")
            .expect("the template is valid");
        Self {
            bar: ProgressBar::no_length().with_style(style),
            epoch: 1,
            epoch_count: 0,
            images_per_epoch: 0,
            epoch_loss_sum: 0.0,
            epoch_loss_count: 0,
        }
    }

    fn format_status(&self) -> String {
        let mean_loss = self.epoch_loss_sum / self.epoch_loss_count.max(1) as f64;
        format!("epoch {}/{}, loss {mean_loss:.3}", self.epoch, self.epoch_count)
    }
}

impl TrainingProgressLogger for ProgressRenderer {
    fn start(&mut self, epoch_count: usize, first_epoch: usize, _: Option<usize>, _: Option<&str>) {
        self.epoch = first_epoch;
        self.epoch_count = epoch_count;
    }

    fn start_split(&mut self, _: &str, image_count: usize) {
        if self.images_per_epoch == 0 {
            self.images_per_epoch = image_count;
            self.bar.set_length((self.epoch_count * image_count) as u64);
            self.update_split(0);
            self.bar.reset_eta();
        }
    }

    fn update_split(&mut self, processed_count: usize) {
        self.bar.set_position(((self.epoch - 1) * self.images_per_epoch + processed_count) as u64);
        self.bar.set_message(self.format_status());
    }

    fn update_epoch(&mut self, epoch: usize) {
        if self.bar.is_hidden() {
            eprintln!("{}, {:.1} s", self.format_status(), self.bar.elapsed().as_secs_f64());
        }
        self.epoch = epoch + 1;
        self.epoch_loss_sum = 0.0;
        self.epoch_loss_count = 0;
    }

    fn end(&mut self) {
        self.bar.finish_and_clear();
    }

    fn end_split(&mut self) {}

    fn log_event_training(&mut self, _: String) {}
}

impl MetricsRendererTraining for ProgressRenderer {
    fn update_train(&mut self, state: MetricState) {
        if let MetricState::Numeric(_, Some(loss)) = state {
            self.epoch_loss_sum += loss.current();
            self.epoch_loss_count += 1;
        }
    }

    fn update_valid(&mut self, _: MetricState) {}
}

impl MetricsRenderer for ProgressRenderer {
    fn manual_close(&mut self) {}

    fn register_metric(&mut self, _: MetricDefinition) {}
}

// `MetricsRenderer` requires the remaining traits for Burn's evaluator, which is not used.

impl MetricsRendererEvaluation for ProgressRenderer {
    fn update_test(&mut self, _: EvaluationName, _: MetricState) {}
}

impl EvaluationProgressLogger for ProgressRenderer {
    fn start_global_progress(&mut self, _: usize) {}

    fn start_test(&mut self, _: &str, _: usize) {}

    fn update_test_progress(&mut self, _: usize) {}

    fn end_test(&mut self) {}

    fn end_global_progress(&mut self) {}

    fn log_event_evaluation(&mut self, _: String) {}
}
