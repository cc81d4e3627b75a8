//! Fits on every sample, and calibrates on their out-of-fold scores.

use std::collections::HashSet;

use burn::tensor::Device;
use cssr_core::Error;
use cssr_kernels::tensor::create_f32_tensor;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::calibration::calibrate;
use super::classes::{
    Class, Sample, check_class_sizes, index_by_key, shuffle_interleaved, truncate_by_key,
};
use super::dataset::{LabeledEmbeddings, Matrix, list_samples};
use super::dependence::{estimate_buffer_size, select_buffers};
use super::folds::{HeldOutSample, count_units_by_class, score_held_out};
use super::groups::{check_groups_separate, infer_groups, merge_across_classes};
use super::neighbors::BankNeighbors;
use super::summary::{FitSummary, ScoredSample, Validation};

use crate::frozen::hyperparameters::{
    CENTERS_PER_CLASS, MAX_BANK_SIZE, MAX_CLASS_SIZE, MAX_GROUP_SIZE, MAX_STORED_COUNT,
    MAX_TRAINING_COUNT, MAX_TRAINING_COUNT_PER_CLASS,
};
use crate::frozen::{
    ClassCalibration, DistanceMetric, FrozenModel, FrozenScoring, KernelRidgeModel, Negatives,
    RidgeRegression, StoredBank, StoredSamples,
};
use crate::fusion::Fusion;
use crate::sample_table::{Grouping, SampleTable};
use crate::scorer::{Model, Scorer};
use crate::temperature::Temperature;
use crate::threshold::Threshold;

const SCORING_BATCH_SIZE: usize = 1024;

/// The options of a fit.
#[derive(Debug, Clone, Copy)]
pub struct FitOptions<'a> {
    /// The target fraction of new known samples to accept.
    pub accept_rate: f64,
    /// Seeds the order of the samples, and the training of the baselines.
    pub seed: u64,
    /// Whether to fit a linear probe with the baseline scores.
    pub baselines: bool,
    /// Whether new samples show the same subjects, so that each sample is held out alone.
    pub same_subjects: bool,
    /// Whether new samples show new subjects, even where those are as far apart as classes are.
    pub new_subjects: bool,
    /// The scores to use.
    pub scoring: FrozenScoring,
    /// The device of the fitted scorer.
    pub device: &'a Device,
}

/// The result of [`fit_calibrated`].
#[derive(Debug)]
pub struct CalibratedScorer {
    /// Gives the raw scores.
    pub scorer: Scorer,
    /// Their weighted sum.
    pub fusion: Fusion,
    /// The threshold on that sum.
    pub threshold: Threshold,
    /// With a calibration set: the [low quantile](Threshold::low_quantile) that cross-validation gave.
    pub cross_validated_quantile: Option<f64>,
    /// From the scorer's logits to probabilities.
    pub temperature: Temperature,
    /// The linear probe, if [requested](FitOptions::baselines).
    pub baselines: Option<Scorer>,
    /// The name of each class.
    pub class_names: Vec<String>,
    /// What the fit measured.
    pub summary: FitSummary,
}

/// The samples that are fitted on, interleaved by class and group: the first ones form the bank.
struct TrainingSet {
    samples: Vec<Sample>,
    /// The δ below which samples belong together, if groups were inferred.
    link_distance: Option<f32>,
    /// The mean number of nearest groups that are held out with each group.
    buffer_size: f64,
}

/// Fits a scorer and its threshold. `report_progress` receives the completed fraction.
///
/// # Errors
///
/// If there are too few samples or groups, too many classes, the embeddings have zero variance, or
/// [`Error::AmbiguousSubjects`].
pub fn fit_calibrated(
    dataset: &LabeledEmbeddings,
    options: FitOptions,
    report_progress: &dyn Fn(f64),
) -> Result<CalibratedScorer, Error> {
    fit_classes(dataset, &dataset.classes, dataset.calibration.as_ref(), options, report_progress)
}

pub(super) fn fit_classes(
    dataset: &LabeledEmbeddings,
    classes: &[Class],
    calibration_set: Option<&(Matrix, Vec<usize>)>,
    options: FitOptions,
    report_progress: &dyn Fn(f64),
) -> Result<CalibratedScorer, Error> {
    let FitOptions { accept_rate, scoring, device, .. } = options;
    let min_sample_count = Threshold::min_sample_count(accept_rate)?;
    check_class_sizes(
        classes,
        if calibration_set.is_some() { 2 } else { min_sample_count },
        accept_rate,
    )?;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(options.seed);
    let mut training = select_training_set(dataset, classes, options, &mut rng)?;
    report_progress(0.1);

    let bank_size = training.samples.len().min(MAX_BANK_SIZE);
    let bank_embeddings =
        dataset.rescaled().gather_rows(&training.samples[..bank_size]).to_tensor();
    let metric = DistanceMetric::fit(bank_embeddings.clone())?;
    let bank = metric.create_bank(bank_embeddings.clone());
    let distances = bank.compute_distances(bank_embeddings.clone())?;
    if let Some(link_distance) = training.link_distance {
        merge_across_classes(&mut training.samples, &distances, link_distance);
        if !options.new_subjects && calibration_set.is_none() {
            check_groups_separate(&training.samples, &distances)?;
        }
    }
    let samples = &training.samples;
    let neighbors = BankNeighbors::new(&samples[..bank_size], distances);

    let center_count = if samples.len() > bank_size {
        (CENTERS_PER_CLASS * classes.len()).clamp(bank_size / 2, bank_size)
    } else {
        bank_size
    };
    let selection = dataset.rescaled().select(samples, classes.len());
    let centers = bank.truncate(center_count, &Device::flex());
    let regression = RidgeRegression::fit(selection.as_samples(), centers, &|fraction| {
        report_progress(0.2 + 0.4 * fraction)
    })?;
    let unit_counts = count_units_by_class(samples, classes.len());
    let buffers = select_buffers(
        samples,
        &unit_counts,
        dataset.rescaled(),
        &metric,
        training.buffer_size,
        &mut rng,
    )?;
    let held_out = score_held_out(samples, &unit_counts, &neighbors, &regression, &buffers)?;
    report_progress(0.9);
    let calibration = match check_group_count(&held_out, accept_rate) {
        Ok(()) => Some(calibrate(
            &held_out,
            &unit_counts,
            1.0 + training.buffer_size,
            accept_rate,
            scoring,
        )),
        Err(_) if calibration_set.is_some() => None,
        Err(error) => return Err(error),
    };

    let uncalibrated = vec![ClassCalibration { response: 1.0, offset: 0.0 }; classes.len()];
    let class_calibrations =
        calibration.as_ref().map_or(&uncalibrated, |calibration| &calibration.classes);
    let radii: Vec<_> = (0..bank_size).map(|index| neighbors.compute_radius(index, None)).collect();
    let fit_negatives = |negatives| {
        Negatives::fit(
            negatives,
            dataset.channel_scales(),
            &metric,
            bank_embeddings,
            &neighbors.list_nearest_distances(),
            device,
        )
    };
    let model = FrozenModel {
        channel_scales: dataset.channel_scales().map(|scales| scales.clone().to_device(device)),
        kernel_ridge: KernelRidgeModel::new(
            bank.truncate(bank_size, device),
            &radii,
            regression.weights,
            class_calibrations,
            scoring,
        ),
        samples: Some(training.store_samples(dataset, options)),
        bank: StoredBank::Embeddings {
            embeddings: dataset.normalized.gather_rows(neighbors.bank).to_tensor(),
            negatives: dataset.negatives.clone().map(fit_negatives).transpose()?,
        },
    };
    let scorer = Scorer { config: scoring.create_config(), model: Model::Frozen(model) };
    let fusion = Fusion::from_weights(&scorer.config.weights())?;

    let class_sizes: Vec<_> = classes.iter().map(|class| class.rows.len()).collect();
    let cross_validated = calibration.as_ref().map(|calibration| {
        Threshold::calibrate(&calibration.scores[..], accept_rate)
            .map(|threshold| threshold.with_effective_count(calibration.effective_count))
    });
    let cross_validated = cross_validated.transpose()?;
    let cross_validated_quantile =
        calibration_set.and(cross_validated.as_ref()).map(Threshold::low_quantile);
    let (threshold, temperature, summary) = if let Some((embeddings, labels)) = calibration_set {
        let (results, logits) = score_rows(&scorer, &fusion, embeddings)?;
        let scored = results.into_iter().zip(labels).map(|((score, predicted), &class)| {
            ScoredSample { class, predicted, score, weight: 1.0 }
        });
        let scored: Vec<_> = scored.collect();
        let threshold = Threshold::calibrate(
            scored.iter().map(|sample| sample.score).collect::<Vec<_>>(),
            accept_rate,
        )?;
        let validation = Validation::CalibrationSet { sample_count: scored.len() };
        let summary =
            FitSummary::new(validation, &scored, scored.len() as f64, &class_sizes, &threshold);
        (threshold, Temperature::fit(&logits, labels), summary)
    } else {
        let (calibration, threshold) =
            calibration.zip(cross_validated).expect("too few groups were an error");
        let validation = training.describe_validation();
        let summary = FitSummary::new(
            validation,
            &calibration.samples,
            calibration.effective_count,
            &class_sizes,
            &threshold,
        );
        (threshold, calibration.temperature, summary)
    };
    let baselines =
        options.baselines.then(|| fit_baselines(dataset, classes, samples, options)).transpose()?;
    report_progress(1.0);
    let class_names = classes.iter().map(|class| class.name.clone()).collect();
    Ok(CalibratedScorer {
        scorer,
        fusion,
        threshold,
        cross_validated_quantile,
        temperature,
        baselines,
        class_names,
        summary,
    })
}

/// An upper estimate of the bytes that a fit allocates, besides the embeddings that it is given.
pub fn estimate_fit_memory(sample_count: usize, channels: usize, class_count: usize) -> u64 {
    let training_count = sample_count
        .min(MAX_TRAINING_COUNT.max(MAX_TRAINING_COUNT_PER_CLASS.saturating_mul(class_count)));
    let bank_size = sample_count.min(MAX_BANK_SIZE);
    let stored_count = sample_count.min(MAX_STORED_COUNT);
    // The bank and the stored samples have several layouts, and the model is serialised to be saved.
    let row_count =
        sample_count as u64 + (2 * training_count + 6 * bank_size + 4 * stored_count) as u64;
    row_count * 4 * channels as u64
        + 32 * bank_size as u64 * (bank_size as u64 + class_count as u64)
}

fn select_training_set(
    dataset: &LabeledEmbeddings,
    classes: &[Class],
    options: FitOptions,
    rng: &mut Xoshiro256PlusPlus,
) -> Result<TrainingSet, Error> {
    let stated_groups = dataset.groups.as_deref().filter(|_| !options.same_subjects);
    let mut samples = list_samples(classes, stated_groups);
    shuffle_interleaved(&mut samples, rng);
    truncate_by_key(&mut samples, MAX_CLASS_SIZE, |sample| sample.class);
    samples.truncate(MAX_TRAINING_COUNT.max(MAX_TRAINING_COUNT_PER_CLASS * classes.len()));
    let mut training = TrainingSet { samples, link_distance: None, buffer_size: 0.0 };
    let prior = dataset.prior.as_ref();
    training.buffer_size = prior.map_or(0.0, |prior| prior.buffer_size);
    let needs_inference = |sample: &Sample| {
        prior.map_or(stated_groups.is_none(), |prior| prior.needs_inference[sample.row])
    };
    if training.samples.iter().any(needs_inference)
        && !options.same_subjects
        && !dataset.is_discrete
    {
        let samples = &mut training.samples;
        let embeddings = dataset.rescaled();
        let metric = DistanceMetric::fit(
            embeddings.gather_rows(samples.iter().take(MAX_BANK_SIZE)).to_tensor(),
        )?;
        samples.sort_by_key(|sample| sample.row);
        training.link_distance =
            Some(infer_groups(samples, embeddings, &metric, needs_inference, rng)?);
        if prior.is_none() {
            training.buffer_size = estimate_buffer_size(samples, embeddings, &metric)?;
        }
        shuffle_interleaved(samples, rng);
    }
    truncate_by_key(&mut training.samples, MAX_GROUP_SIZE.max(classes.len()), |sample| {
        sample.group
    });
    Ok(training)
}

impl TrainingSet {
    fn store_samples(&self, dataset: &LabeledEmbeddings, options: FitOptions) -> StoredSamples {
        let samples = &self.samples[..self.samples.len().min(MAX_STORED_COUNT)];
        let table = SampleTable {
            ids: samples.iter().map(|sample| dataset.get_id(sample.row)).collect(),
            classes: samples.iter().map(|sample| sample.class).collect(),
            groups: samples.iter().map(|sample| sample.group).collect(),
            group_ids: samples
                .iter()
                .filter_map(|sample| dataset.group_ids.get(sample.row).cloned())
                .collect(),
            grouping: match &dataset.prior {
                Some(prior) => prior.grouping,
                None if options.same_subjects => Grouping::SameSubjects,
                None if dataset.groups.is_some() => Grouping::Stated,
                None => Grouping::Inferred,
            },
            buffer_size: self.buffer_size,
        };
        StoredSamples::new(
            dataset.normalized.gather_rows(samples).to_tensor(),
            table,
            dataset.channel_scales(),
        )
    }

    fn describe_validation(&self) -> Validation {
        let group_count = index_by_key(&self.samples, |sample| sample.group).len();
        let independent_count = (group_count as f64 / (1.0 + self.buffer_size)).round() as usize;
        match self.link_distance {
            _ if independent_count == self.samples.len() => Validation::LeaveOneOut,
            Some(_) => Validation::InferredGroups { group_count: independent_count },
            None => Validation::StatedGroups { group_count },
        }
    }
}

/// The tail of the scores is extrapolated to at most four times the number of held-out units.
fn check_group_count(held_out: &[HeldOutSample], accept_rate: f64) -> Result<(), Error> {
    let units: HashSet<_> = held_out
        .iter()
        .filter(|entry| !entry.is_thinned)
        .map(|entry| entry.sample.unit())
        .collect();
    let required = Threshold::min_sample_count(accept_rate)?.div_ceil(4).clamp(4, MAX_BANK_SIZE);
    if units.len() < required {
        return Err(Error::TooFewSubjects { group_count: units.len(), required, accept_rate });
    }
    Ok(())
}

type ScoredRows = Vec<(f64, usize)>;

/// The fused score and the predicted class of each row of `embeddings`, and the row-major logits.
pub(super) fn score_rows(
    scorer: &Scorer,
    fusion: &Fusion,
    embeddings: &Matrix,
) -> Result<(ScoredRows, Vec<f32>), Error> {
    let channels = embeddings.channels;
    let mut results = Vec::with_capacity(embeddings.row_count());
    let mut logits = Vec::new();
    for batch in embeddings.values.chunks(SCORING_BATCH_SIZE * channels) {
        let (scores, batch_logits) = scorer.score_with_logits(create_f32_tensor(
            batch.to_vec(),
            [batch.len() / channels, channels],
            &Device::flex(),
        ))?;
        logits.extend(batch_logits);
        results.extend(fusion.fuse(&scores.columns)?.into_iter().zip(scores.predicted_classes));
    }
    Ok((results, logits))
}

/// The k-NN baseline's bank starts with that of the model, so a file stores those rows once.
fn fit_baselines(
    dataset: &LabeledEmbeddings,
    classes: &[Class],
    training: &[Sample],
    options: FitOptions,
) -> Result<Scorer, Error> {
    let training_rows: HashSet<_> = training.iter().map(|sample| sample.row).collect();
    let mut samples = training.to_vec();
    samples.extend(
        list_samples(classes, None)
            .into_iter()
            .filter(|sample| !training_rows.contains(&sample.row)),
    );
    samples.truncate(MAX_TRAINING_COUNT.max(training.len()));

    let selection = dataset.normalized.select(&samples, classes.len());
    Scorer::fit_probe(selection.as_samples(), options.seed, options.device)
}
