//! Temperature scaling: from class logits to calibrated probabilities.

use cssr_kernels::parallel;
use serde::{Deserialize, Serialize};

use crate::nearest::select_largest;

/// The bounds of the logarithm of the inverse temperature.
const LOG_SCALE_RANGE: [f64; 2] = [-8.0, 8.0];
const BISECTION_COUNT: usize = 14;
/// Bounds the cost with thousands of classes. Two parameters need few samples.
const MAX_LOGIT_COUNT: usize = 1 << 20;
/// A regression's outputs are nearer to probabilities than to logits, and a power below 1 corrects that.
const EXPONENTS: [f32; 4] = [1.0, 0.8, 0.65, 0.5];

/// A class, and the probability that a known sample belongs to it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ClassProbability {
    /// The class index.
    pub class: usize,
    /// The probabilities of all classes sum to 1.
    pub probability: f64,
}

/// The power of the centred logits, and the factor on it, whose softmax has the lowest loss on
/// held-out samples.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Temperature {
    exponent: f32,
    logit_scale: f64,
}

impl Temperature {
    /// Fits on the row-major `logits` of held-out samples, and each one's class. There is at least one.
    pub fn fit(logits: &[f32], labels: &[usize]) -> Self {
        let fits = parallel::map(EXPONENTS.into_iter(), |exponent| {
            Self::fit_scale(logits, labels, exponent)
        });
        fits.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are exponents").0
    }

    /// Also returns the loss.
    fn fit_scale(logits: &[f32], labels: &[usize], exponent: f32) -> (Self, f64) {
        let class_count = logits.len() / labels.len();
        let rows =
            logits.chunks(class_count).zip(labels).step_by(logits.len().div_ceil(MAX_LOGIT_COUNT));
        let rows: Vec<_> = rows.map(|(row, &label)| (raise_logits(row, exponent), label)).collect();
        // Laplace's rule keeps the scale finite if every sample is classified correctly.
        let smoothing = 1.0 / (labels.len() + 2) as f64;
        let compute_target_logit = |(row, label): &(Vec<f32>, usize)| {
            let mean = row.iter().copied().map(f64::from).sum::<f64>() / class_count as f64;
            smoothing * mean + (1.0 - smoothing) * f64::from(row[*label])
        };
        let target_sum: f64 = rows.iter().map(compute_target_logit).sum();
        let [mut low, mut high] = LOG_SCALE_RANGE;
        // The loss is convex in the scale, so the sign of its derivative locates the minimum.
        for _ in 0..BISECTION_COUNT {
            let middle = (low + high) / 2.0;
            let compute_expected_logit = |(row, _): &(Vec<f32>, usize)| -> f64 {
                let (probabilities, _) = compute_softmax(row, middle.exp());
                probabilities
                    .iter()
                    .zip(row)
                    .map(|(probability, &logit)| probability * f64::from(logit))
                    .sum()
            };
            if rows.iter().map(compute_expected_logit).sum::<f64>() > target_sum {
                high = middle
            } else {
                low = middle
            }
        }
        let logit_scale = ((low + high) / 2.0).exp();
        let log_normalizers = rows.iter().map(|(row, _)| compute_softmax(row, logit_scale).1);
        (Self { exponent, logit_scale }, log_normalizers.sum::<f64>() - logit_scale * target_sum)
    }

    /// The `count` most probable classes for one sample's `logits`, most probable first.
    pub fn rank_classes(&self, logits: &[f32], count: usize) -> Vec<ClassProbability> {
        let (probabilities, _) =
            compute_softmax(&raise_logits(logits, self.exponent), self.logit_scale);
        let classes = select_largest(logits, count).into_iter().map(|(_, class)| class);
        classes.map(|class| ClassProbability { class, probability: probabilities[class] }).collect()
    }
}

/// Centres `logits` and takes their signed power, which keeps their order.
fn raise_logits(logits: &[f32], exponent: f32) -> Vec<f32> {
    let mean = logits.iter().sum::<f32>() / logits.len() as f32;
    logits.iter().map(|logit| (logit - mean).abs().powf(exponent).copysign(logit - mean)).collect()
}

/// The probabilities, and the logarithm of their normaliser.
fn compute_softmax(logits: &[f32], scale: f64) -> (Vec<f64>, f64) {
    let max_logit = logits.iter().copied().fold(f32::MIN, f32::max);
    let exponentials = logits.iter().map(|logit| ((logit - max_logit) * scale as f32).exp().into());
    let mut probabilities: Vec<f64> = exponentials.collect();
    let sum: f64 = probabilities.iter().sum();
    probabilities.iter_mut().for_each(|probability| *probability /= sum);
    (probabilities, sum.ln() + scale * f64::from(max_logit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probability_matches_the_observed_frequency() {
        let logits = [0.3, 0.1].repeat(1000);
        let labels = [0, 0, 0, 0, 1].repeat(200);
        let ranked = Temperature::fit(&logits, &labels).rank_classes(&[0.1, 0.3], 5);
        assert_eq!(ranked.iter().map(|entry| entry.class).collect::<Vec<_>>(), [1, 0]);
        assert!((ranked[0].probability - 0.8).abs() < 1e-3, "{ranked:?}");
    }
}
