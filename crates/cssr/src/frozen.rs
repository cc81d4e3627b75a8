//! From a frozen model's embeddings to a calibrated recognizer, in one call.

use std::fmt::Display;

use burn::config::Config;
use burn::tensor::{Device, Tensor};
use cssr_core::Error;
use cssr_scores::embeddings::{
    self, CalibratedScorer, FitOptions, LabeledEmbeddings, Update, Validation,
};
use cssr_scores::{FrozenScoring, Threshold};

use crate::estimate::{Estimate, Fold};
use crate::recognizer::Recognizer;

/// Fits a [`Recognizer`] on the embeddings of a frozen model.
///
/// It calibrates by cross-validation, has nothing to tune, and L2-normalises each embedding, so
/// their scale does not matter. [`Recognizer::from_embeddings`] has an example.
#[derive(Config, Debug, PartialEq)]
pub struct FrozenConfig {
    /// The fraction of new known samples to accept.
    #[config(default = 0.95)]
    pub accept_rate: f64,
    /// Seeds the order of the samples, and the training of the baselines.
    #[config(default = 0)]
    pub seed: u64,
    /// Whether to also fit [baselines](Recognizer::baselines).
    #[config(default = false)]
    pub baselines: bool,
    /// Whether new samples will show the same subjects as these, such as the same faces or products.
    ///
    /// If not, samples that depend on each other, such as a burst or frames of one video, are held
    /// out together, so that the threshold accepts an unseen subject.
    #[config(default = false)]
    pub same_subjects: bool,
    /// Whether new samples will show new subjects, even if those differ as much as classes do. Such
    /// data is otherwise [`Error::AmbiguousSubjects`].
    #[config(default = false)]
    pub new_subjects: bool,
    /// How the regression's outputs become a score.
    #[config(default = "FrozenScoring::Norm")]
    pub scoring: FrozenScoring,
}

impl FrozenConfig {
    /// The defaults for sentence embeddings: the maximum output, and an accept rate of 0.9. Some
    /// texts of every class are vague or mislabelled, and accepting them admits many unknowns.
    pub fn for_text() -> Self {
        Self::new().with_scoring(FrozenScoring::Max).with_accept_rate(0.9)
    }

    /// An upper estimate of the bytes that a fit allocates, besides the embeddings that it is given.
    pub fn estimate_memory(sample_count: usize, channels: usize, class_count: usize) -> u64 {
        embeddings::estimate_fit_memory(sample_count, channels, class_count)
    }

    /// Fits on `device`, from embeddings `[samples, channels]` on any device.
    ///
    /// The labels name the classes; [`LabeledEmbeddings::new`] gives their order.
    ///
    /// # Errors
    ///
    /// As [`LabeledEmbeddings::new`] and [`fit_dataset`](Self::fit_dataset).
    pub fn fit(
        &self,
        embeddings: Tensor<2>,
        labels: &[impl Ord + Display],
        device: &Device,
    ) -> Result<Recognizer, Error> {
        self.fit_dataset(&LabeledEmbeddings::new(embeddings, labels)?, device, |_| {})
    }

    /// Like [`fit`](Self::fit), for data that may have groups, a calibration set or negatives.
    /// `report_progress` receives the completed fraction.
    ///
    /// # Errors
    ///
    /// As [`check_labels`](Self::check_labels), [`Error::ZeroVariance`], [`Error::TooFewSubjects`],
    /// [`Error::AmbiguousSubjects`] or [`Error::TooFewCalibrationSamples`].
    pub fn fit_dataset(
        &self,
        dataset: &LabeledEmbeddings,
        device: &Device,
        report_progress: impl Fn(f64),
    ) -> Result<Recognizer, Error> {
        let device = device.clone().without_autodiff();
        Recognizer::from_fit(embeddings::fit_calibrated(
            dataset,
            self.to_options(&device),
            &report_progress,
        )?)
    }

    /// Estimates the AUROC without any unknowns, by fitting with each class left out in turn; past
    /// ten classes, a tenth of them at a time. It holds for unknowns that differ from the known
    /// classes as much as those do from each other. `report_progress` receives the completed fraction.
    ///
    /// # Errors
    ///
    /// As [`fit`](Self::fit), [`Error::TooFewClasses`] under three, or [`Error::EstimateFold`].
    pub fn estimate(
        &self,
        embeddings: Tensor<2>,
        labels: &[impl Ord + Display],
        device: &Device,
        report_progress: impl Fn(f64),
    ) -> Result<Estimate, Error> {
        self.estimate_dataset(&LabeledEmbeddings::new(embeddings, labels)?, device, report_progress)
    }

    /// Like [`estimate`](Self::estimate), for data that may have groups. It uses no calibration set.
    ///
    /// # Errors
    ///
    /// As [`estimate`](Self::estimate).
    pub fn estimate_dataset(
        &self,
        dataset: &LabeledEmbeddings,
        device: &Device,
        report_progress: impl Fn(f64),
    ) -> Result<Estimate, Error> {
        let device = device.clone().without_autodiff();
        let folds =
            embeddings::leave_classes_out(dataset, self.to_options(&device), &report_progress)?;
        Ok(Estimate { folds: folds.into_iter().map(Fold::evaluate).collect::<Result<_, _>>()? })
    }

    /// Checks that there are enough samples, before any time is spent on embedding them.
    ///
    /// # Errors
    ///
    /// [`Error::TooFewSamples`], [`Error::ReservedLabel`], [`Error::TooManyClasses`] or
    /// [`Error::InvalidAcceptRate`].
    pub fn check_labels(&self, labels: &[impl Ord + Display]) -> Result<(), Error> {
        embeddings::check_label_counts(labels, self.accept_rate)
    }

    /// Like [`check_labels`](Self::check_labels), for [`estimate`](Self::estimate) as well.
    ///
    /// # Errors
    ///
    /// As [`check_labels`](Self::check_labels), [`Error::TooFewClasses`] or [`Error::EstimateFold`].
    pub fn check_labels_for_estimate(&self, labels: &[impl Ord + Display]) -> Result<(), Error> {
        embeddings::check_label_counts_for_folds(labels, self.accept_rate)
    }

    fn to_options<'a>(&self, device: &'a Device) -> FitOptions<'a> {
        let Self { accept_rate, seed, baselines, same_subjects, new_subjects, scoring } = *self;
        FitOptions { accept_rate, seed, baselines, same_subjects, new_subjects, scoring, device }
    }
}

impl Recognizer {
    /// From a frozen model's embeddings `[samples, channels]` and their labels to a calibrated
    /// recognizer on the same device, with the defaults of [`FrozenConfig`].
    ///
    /// Class indices follow the ascending order of the unique labels, which name the classes.
    ///
    /// # Example: two known classes and an unknown one
    ///
    /// ```
    /// use burn::tensor::{Device, Distribution, Int, Tensor};
    ///
    /// let device = Device::flex();
    /// device.seed(0);
    /// let embed = |classes: Tensor<1, Int>| {
    ///     let centers = classes.one_hot::<2>(32).float();
    ///     centers.random_like(Distribution::Normal(0.0, 0.05)) + centers
    /// };
    /// let labels = ["finch", "wren"].repeat(100);
    /// let embeddings = embed(Tensor::arange(0..200, &device) % 2);
    ///
    /// let recognizer = cssr::Recognizer::from_embeddings(embeddings, &labels)?;
    ///
    /// let predictions = recognizer.predict(embed(Tensor::from_data([1, 7], &device)))?;
    /// assert_eq!(recognizer.class_names()[predictions[0].nearest], "wren");
    /// assert_eq!(predictions[1].class, None);
    /// # Ok::<(), cssr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`FrozenConfig::fit`].
    pub fn from_embeddings(
        embeddings: Tensor<2>,
        labels: &[impl Ord + Display],
    ) -> Result<Self, Error> {
        let device = embeddings.device();
        FrozenConfig::new().fit(embeddings, labels, &device)
    }

    /// Adds samples and removes classes of a frozen model, and calibrates it again at its accept rate.
    ///
    /// It refits on the up to 10,000 samples that the model stores. The metadata is kept, any
    /// baselines are dropped, and new classes follow the remaining ones, unless all names are
    /// integers, which stay sorted. Integer labels stay valid; [`get_label`](Self::get_label) has
    /// that of a new class.
    ///
    /// # Errors
    ///
    /// As [`FrozenConfig::fit`], [`Error::NoStoredSamples`], [`Error::NoSuchClass`] or
    /// [`Error::NoClassesLeft`]. The recognizer is then unchanged.
    pub fn update(&mut self, update: Update) -> Result<(), Error> {
        let accept_rate = self.threshold.accept_rate();
        let fit =
            embeddings::update_calibrated(self.scorer(), self.class_names(), update, accept_rate)?;
        let mut updated = Self::from_fit(fit)?;
        if let (Some(old_labels), None) = (&self.integer_labels, &updated.integer_labels) {
            let mut last_label = old_labels.last().copied().unwrap_or(0).max(0);
            let labels = updated.class_names().iter().map(|name| {
                let class = self.class_names().iter().position(|old_name| old_name == name);
                class.map_or_else(
                    || {
                        last_label = last_label.saturating_add(1);
                        last_label
                    },
                    |class| old_labels[class],
                )
            });
            updated.integer_labels = Some(labels.collect());
        }
        if self.has_calibration_set {
            // Cross-validation cannot see why a calibration set was needed, only how the scores moved.
            let new_quantile = updated.threshold.low_quantile();
            let old_quantile = self.cross_validated_quantile.unwrap_or(new_quantile);
            let scores = self
                .threshold
                .held_out_scores()
                .iter()
                .map(|score| score + new_quantile - old_quantile);
            updated.threshold = Threshold::calibrate(scores.collect::<Vec<_>>(), accept_rate)?;
            updated.cross_validated_quantile = Some(new_quantile);
            updated.has_calibration_set = true;
            updated.temperature = self.temperature;
            updated.fit_summary = None;
        }
        *updated.metadata_mut() = std::mem::take(self.metadata_mut());
        *self = updated;
        Ok(())
    }

    fn from_fit(fit: CalibratedScorer) -> Result<Self, Error> {
        let activation_range = fit.scorer.activation_range();
        let mut recognizer = Self::new(fit.scorer, fit.fusion, activation_range, fit.threshold);
        recognizer.set_class_names(fit.class_names)?;
        recognizer.integer_labels = recognizer.parse_integer_labels();
        recognizer.has_calibration_set =
            matches!(fit.summary.validation, Validation::CalibrationSet { .. });
        recognizer.cross_validated_quantile = fit.cross_validated_quantile;
        recognizer.temperature = Some(fit.temperature);
        recognizer.baselines = fit.baselines;
        recognizer.fit_summary = Some(fit.summary);
        Ok(recognizer)
    }
}
