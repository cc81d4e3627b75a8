//! From out-of-fold scores to each class's response and offset, and to the scores of the threshold.
//!
//! A *stratum* is a class, except that all classes of one unit share a last one, which is filled by
//! thinning other classes.

use std::collections::HashMap;

use super::folds::HeldOutSample;
use super::statistics::{SortedValues, compute_weighted_mean};
use super::summary::ScoredSample;

use crate::frozen::hyperparameters::{
    BALANCE_COUNT, CLASS_RESPONSE_EXPONENT, MIN_RESPONSE, OFFSET_PRIOR_COUNT, RARITY_EXPONENT,
    RESPONSE_PRIOR_COUNT, SCORE_RESPONSE_EXPONENT,
};
use crate::frozen::{ClassCalibration, FrozenScoring};
use crate::nearest::select_largest;
use crate::temperature::Temperature;

/// The threshold's scores are interpolated to at least this many, which gives p-values of 0.005.
const MIN_SCORE_COUNT: usize = 199;
/// The penalty on the slope of the offsets, which keeps it at 0 where the data say nothing.
const SLOPE_PENALTY: f64 = 0.05;

pub struct Calibration {
    pub classes: Vec<ClassCalibration>,
    /// Equally likely quantiles of the scores of new known samples, after the offsets.
    pub scores: Vec<f64>,
    /// The out-of-fold results of the real samples.
    pub samples: Vec<ScoredSample>,
    /// The number of independent samples that would estimate the threshold as precisely.
    pub effective_count: f64,
    pub temperature: Temperature,
}

struct Strata<'a> {
    held_out: &'a [HeldOutSample],
    /// The stratum of each class.
    of_class: Vec<usize>,
    /// The stratum of each held-out sample.
    of_sample: Vec<usize>,
    /// The reciprocal of the size of each held-out sample's unit.
    unit_weights: Vec<f64>,
    /// The number of held-out units in each stratum.
    counts: Vec<f64>,
    rarities: Vec<f64>,
}

/// `held_out` must not be empty. `unit_counts` has the number of training units in each class.
/// `design_effect` is the number of units that are worth one independent sample.
pub fn calibrate(
    held_out: &[HeldOutSample],
    unit_counts: &[usize],
    design_effect: f64,
    accept_rate: f64,
    scoring: FrozenScoring,
) -> Calibration {
    let strata = Strata::new(held_out, unit_counts);
    let responses = strata.estimate_responses();
    let scores = strata.compute_scores(&responses, scoring);
    let logits = strata.compute_logits(&responses);
    let predictions: Vec<_> = logits
        .chunks(unit_counts.len())
        .map(|row| select_largest(row, 1).first().map_or(0, |best| best.1))
        .collect();
    let labels: Vec<_> = held_out.iter().map(|entry| entry.sample.class).collect();
    let weights = strata.compute_balanced_weights();
    let total_weight: f64 = weights.iter().sum();
    // A unit has the total weight `weight / unit_weight`, and each of its samples adds its part.
    let effective_count = total_weight.powi(2)
        / weights
            .iter()
            .zip(&strata.unit_weights)
            .map(|(weight, unit)| weight * weight / unit)
            .sum::<f64>();
    let mean = compute_weighted_mean(scores.iter().copied().zip(weights.iter().copied()));
    let std = compute_weighted_mean(
        scores.iter().map(|score| (score - mean).powi(2)).zip(weights.iter().copied()),
    )
    .sqrt();

    let miss_rate = 1.0 - accept_rate;
    let predicted_strata: Vec<_> =
        (0..held_out.len()).map(|index| strata.get_stratum(index, predictions[index])).collect();
    let apply_offsets = |offsets: &[f64]| -> Vec<f64> {
        scores
            .iter()
            .zip(&predicted_strata)
            .map(|(score, &stratum)| score + offsets[stratum])
            .collect()
    };

    // Rare classes score lower: a quantile regression on the rarity estimates by how much.
    let get_trend = |slope: f64| -> Vec<f64> {
        strata.rarities.iter().map(|rarity| slope * std * rarity).collect()
    };
    let compute_loss = |slope: f64| {
        let adjusted = apply_offsets(&get_trend(slope));
        let quantile = SortedValues::new(adjusted.iter().copied())
            .find_quantiles(|index| weights[index], [miss_rate])[0];
        let pinball = adjusted
            .iter()
            .map(|score| (score - quantile) * (miss_rate - f64::from(*score < quantile)));
        effective_count * compute_weighted_mean(pinball.zip(weights.iter().copied()))
            + SLOPE_PENALTY * design_effect * slope * std
    };
    let losses =
        (0..=64).map(|step| f64::from(step) / 4.0).map(|slope| (compute_loss(slope), slope));
    let mut offsets =
        get_trend(losses.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the grid is not empty").1);

    // Each stratum's own quantile, pooled with those of the others, then moves to the common one.
    let sorted = SortedValues::new(apply_offsets(&offsets));
    let common_quantile = sorted.find_quantiles(|index| weights[index], [miss_rate])[0];
    let mean_trend = compute_weighted_mean(
        predicted_strata.iter().map(|&stratum| offsets[stratum]).zip(weights.iter().copied()),
    );
    for (stratum, offset) in offsets.iter_mut().enumerate() {
        let get_weight = |index: usize| {
            let own_weight =
                if strata.of_sample[index] == stratum { strata.unit_weights[index] } else { 0.0 };
            own_weight + OFFSET_PRIOR_COUNT * design_effect * weights[index] / total_weight
        };
        *offset += common_quantile - sorted.find_quantiles(get_weight, [miss_rate])[0] - mean_trend;
    }

    let adjusted = apply_offsets(&offsets);
    let real_samples =
        (0..held_out.len()).filter(|&index| !held_out[index].is_thinned).map(|index| {
            ScoredSample {
                class: held_out[index].sample.class,
                predicted: predictions[index],
                score: adjusted[index],
                weight: strata.unit_weights[index],
            }
        });
    Calibration {
        classes: strata
            .of_class
            .iter()
            .map(|&stratum| ClassCalibration {
                response: responses[stratum],
                offset: offsets[stratum],
            })
            .collect(),
        scores: interpolate_scores(&adjusted, &weights, effective_count, std, miss_rate),
        samples: real_samples.collect(),
        temperature: Temperature::fit(&logits, &labels),
        effective_count,
    }
}

/// One order statistic per effective sample, interpolated, with an exponential tail below the first.
fn interpolate_scores(
    scores: &[f64],
    weights: &[f64],
    effective_count: f64,
    std: f64,
    miss_rate: f64,
) -> Vec<f64> {
    let count = (effective_count.round() as usize).max(1);
    let levels = (0..count).map(|rank| (rank as f64 + 0.5) / count as f64);
    let statistics =
        SortedValues::new(scores.iter().copied()).find_quantiles(|index| weights[index], levels);
    let len = count.max(MIN_SCORE_COUNT).max(miss_rate.recip().ceil() as usize);
    let interpolate = |index: usize| {
        let rank = (index * (count + 1)) as f64 / (len + 1) as f64;
        let [lower, upper] =
            [rank.floor(), rank.ceil()].map(|rank| statistics[(rank as usize).clamp(1, count) - 1]);
        lower + (upper - lower) * rank.fract() + std * rank.min(1.0).ln()
    };
    (1..=len).map(interpolate).collect()
}

impl<'a> Strata<'a> {
    fn new(held_out: &'a [HeldOutSample], unit_counts: &[usize]) -> Self {
        let last = unit_counts.len();
        let mut unit_sizes = HashMap::new();
        held_out.iter().for_each(|entry| {
            *unit_sizes.entry((entry.sample.unit(), entry.is_thinned)).or_insert(0.0) += 1.0
        });
        let unit_weights: Vec<f64> = held_out
            .iter()
            .map(|entry| 1.0 / unit_sizes[&(entry.sample.unit(), entry.is_thinned)])
            .collect();
        let of_sample: Vec<_> = held_out
            .iter()
            .map(|entry| if entry.is_thinned { last } else { entry.sample.class })
            .collect();
        let mut counts = vec![0.0; last + 1];
        of_sample
            .iter()
            .zip(&unit_weights)
            .for_each(|(&stratum, weight)| counts[stratum] += weight);
        Self {
            held_out,
            of_class: (0..last)
                .map(|class| if unit_counts[class] == 1 { last } else { class })
                .collect(),
            of_sample,
            unit_weights,
            counts,
            rarities: unit_counts
                .iter()
                .chain([&1])
                .map(|&count| (count as f64).powf(RARITY_EXPONENT))
                .collect(),
        }
    }

    /// The stratum of `class` in the model that scored the held-out sample at `index`.
    fn get_stratum(&self, index: usize, class: usize) -> usize {
        if class == self.held_out[index].sample.class {
            self.of_sample[index]
        } else {
            self.of_class[class]
        }
    }

    /// Weights under which each class counts about once, unless it has very few units.
    fn compute_balanced_weights(&self) -> Vec<f64> {
        let last = self.of_class.len();
        let single_unit_classes =
            self.of_class.iter().filter(|&&stratum| stratum == last).count() as f64;
        let thinned_factor = single_unit_classes.min((self.counts[last] / BALANCE_COUNT).max(1.0));
        let pairs = self.of_sample.iter().zip(&self.unit_weights);
        pairs
            .map(|(&stratum, weight)| {
                weight / (self.counts[stratum] + BALANCE_COUNT)
                    * if stratum == last { thinned_factor } else { 1.0 }
            })
            .collect()
    }

    /// Each stratum's mean output for its own class, shrunk to a log-linear function of the rarity.
    fn estimate_responses(&self) -> Vec<f64> {
        let mut sums = vec![0.0; self.counts.len()];
        for (index, entry) in self.held_out.iter().enumerate() {
            sums[self.of_sample[index]] +=
                self.unit_weights[index] * f64::from(entry.outputs[entry.sample.class]);
        }
        // `max` maps the NaN of an empty stratum to the bound, and its confidence is 0.
        let log_responses: Vec<_> = sums
            .iter()
            .zip(&self.counts)
            .map(|(sum, count)| (sum / count).max(MIN_RESPONSE).ln())
            .collect();
        let confidences: Vec<_> =
            self.counts.iter().map(|count| count / (count + RESPONSE_PRIOR_COUNT)).collect();
        let strata = || 0..self.counts.len();
        let sum_weighted = |get_value: &dyn Fn(usize) -> f64| {
            strata().map(|stratum| confidences[stratum] * get_value(stratum)).sum::<f64>()
        };
        let total = sum_weighted(&|_| 1.0);
        let mean_rarity = sum_weighted(&|stratum| self.rarities[stratum]) / total;
        let center = |stratum: usize| self.rarities[stratum] - mean_rarity;
        let slope = sum_weighted(&|stratum| center(stratum) * log_responses[stratum])
            / (sum_weighted(&|stratum| center(stratum).powi(2)) + 1e-3);
        let intercept = sum_weighted(&|stratum| log_responses[stratum]) / total;
        let shrink = |stratum: usize| {
            let prior = intercept + slope.min(0.0) * center(stratum);
            (prior + confidences[stratum] * (log_responses[stratum] - prior)).exp()
        };
        strata().map(shrink).collect()
    }

    /// The outputs of the held-out sample at `index`, each times the factor of its stratum.
    fn scale_outputs(&self, index: usize, factors: &[f64]) -> impl Iterator<Item = f64> {
        let outputs = self.held_out[index].outputs.iter().enumerate();
        outputs.map(move |(class, &output)| {
            f64::from(output) * factors[self.get_stratum(index, class)]
        })
    }

    /// The fused score of each held-out sample, before its offset.
    fn compute_scores(&self, responses: &[f64], scoring: FrozenScoring) -> Vec<f64> {
        let factors: Vec<_> =
            responses.iter().map(|response| response.powf(SCORE_RESPONSE_EXPONENT)).collect();
        let score_sample = |(index, entry): (usize, &HeldOutSample)| {
            let outputs = self.scale_outputs(index, &factors);
            let output_score = match scoring {
                FrozenScoring::Norm => outputs.map(|output| output * output).sum::<f64>().sqrt(),
                FrozenScoring::Max => outputs.fold(f64::MIN, f64::max),
            };
            output_score + scoring.local_distance_weight() * entry.local_distance
        };
        self.held_out.iter().enumerate().map(score_sample).collect()
    }

    /// The row-major class logits of the held-out samples.
    fn compute_logits(&self, responses: &[f64]) -> Vec<f32> {
        let factors: Vec<_> =
            responses.iter().map(|response| response.powf(CLASS_RESPONSE_EXPONENT)).collect();
        (0..self.held_out.len())
            .flat_map(|index| self.scale_outputs(index, &factors))
            .map(|logit| logit as f32)
            .collect()
    }
}
