use std::hint::select_unpredictable;

use cssr_core::Error;

use crate::scores::check_finite;

/// Rates such as 0.95 are not exact in binary; within this factor, a product counts as an integer.
const ROUNDING: f64 = 1.0 - 1e-13;

/// A split-conformal threshold.
///
/// On average over held-out sets, at least the accept rate of new known samples pass.
#[derive(Debug, Clone, PartialEq)]
pub struct Threshold {
    /// Sorted in ascending order.
    held_out: Vec<f64>,
    accept_rate: f64,
    value: f64,
    effective_count: f64,
}

impl Threshold {
    /// Takes the scores of known samples that nothing else was fitted on.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidAcceptRate`], [`Error::NonFiniteScore`] or [`Error::TooFewCalibrationSamples`].
    pub fn calibrate(held_out: impl Into<Vec<f64>>, accept_rate: f64) -> Result<Self, Error> {
        let mut held_out = held_out.into();
        let sample_count = held_out.len();
        let required = Self::min_sample_count(accept_rate)?;
        check_finite(&held_out)?;
        let rank =
            sample_count + 1 - (accept_rate * (sample_count + 1) as f64 * ROUNDING).ceil() as usize;
        if rank == 0 {
            return Err(Error::TooFewCalibrationSamples {
                rate: accept_rate,
                sample_count,
                required,
            });
        }
        held_out.sort_unstable_by(f64::total_cmp);
        Ok(Self {
            value: held_out[rank - 1],
            held_out,
            accept_rate,
            effective_count: sample_count as f64,
        })
    }

    /// The same calibration at another accept rate.
    ///
    /// # Errors
    ///
    /// As [`calibrate`](Self::calibrate).
    pub fn with_accept_rate(&self, accept_rate: f64) -> Result<Self, Error> {
        Ok(Self::calibrate(&self.held_out[..], accept_rate)?
            .with_effective_count(self.effective_count))
    }

    /// States that the held-out scores are worth only `count` independent samples, since they were
    /// interpolated or depend on each other.
    #[must_use]
    pub fn with_effective_count(self, count: f64) -> Self {
        Self { effective_count: count.max(1.0).min(self.held_out.len() as f64), ..self }
    }

    /// The number of independent samples that the held-out scores are worth.
    pub fn effective_count(&self) -> f64 {
        self.effective_count
    }

    /// The score that 95% of the held-out scores reach, whatever the accept rate.
    pub fn low_quantile(&self) -> f64 {
        self.held_out[self.held_out.len() / 20]
    }

    /// The minimum number of held-out samples with which anything can be rejected: 19 at 0.95.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidAcceptRate`] unless the rate lies strictly between 0 and 1.
    pub fn min_sample_count(accept_rate: f64) -> Result<usize, Error> {
        if !(accept_rate > 0.0 && accept_rate < 1.0) {
            return Err(Error::InvalidAcceptRate { rate: accept_rate });
        }
        let rate = accept_rate * ROUNDING;
        Ok((rate / (1.0 - rate)).ceil() as usize)
    }

    /// `(1 + held-out scores ≤ score) / (n + 1)`: small for a sample unlike the known ones.
    pub fn p_value(&self, score: f64) -> f64 {
        self.p_values(&[score])[0]
    }

    /// The [`p_value`](Self::p_value) of each score, several times faster than one by one.
    pub fn p_values(&self, scores: &[f64]) -> Vec<f64> {
        // The binary searches are interleaved, which hides the latency of each comparison.
        let mut ranks = vec![0; scores.len()];
        let mut remaining = self.held_out.len();
        while remaining > 0 {
            let half = remaining.div_ceil(2);
            for (rank, &score) in ranks.iter_mut().zip(scores) {
                *rank += select_unpredictable(self.held_out[*rank + half - 1] <= score, half, 0);
            }
            remaining -= half;
        }
        ranks.into_iter().map(|rank| (1 + rank) as f64 / (1 + self.held_out.len()) as f64).collect()
    }

    /// Whether the p-value of `score` is above 1 − accept rate.
    pub fn accepts(&self, score: f64) -> bool {
        score >= self.value
    }

    /// The lowest score that is accepted.
    pub fn value(&self) -> f64 {
        self.value
    }

    /// The target fraction of known samples to accept.
    pub fn accept_rate(&self) -> f64 {
        self.accept_rate
    }

    /// The held-out scores, in ascending order.
    pub fn held_out_scores(&self) -> &[f64] {
        &self.held_out
    }
}
