//! Standardises score columns and sums them.

use cssr_core::Error;
use serde::{Deserialize, Serialize};

use crate::config::ScoringConfig;
use crate::scores::check_finite;

/// A standard deviation below this fraction of the mean is `f32` rounding error.
const MIN_RELATIVE_STD: f64 = 1e-6;

/// `Σ weight · (score − mean) / std`. A score that was constant in fitting adds nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fusion {
    terms: Vec<Term>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Term {
    weight: f64,
    mean: f64,
    #[serde(rename = "deviation")]
    std: f64,
}

impl Term {
    fn has_variance(&self) -> bool {
        self.std > MIN_RELATIVE_STD * self.mean.abs()
    }
}

impl Fusion {
    /// The weighted sum of scores that are already on one scale.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidScoreWeights`].
    pub fn from_weights(weights: &[f64]) -> Result<Self, Error> {
        check_weights(weights)?;
        Ok(Self {
            terms: weights.iter().map(|&weight| Term { weight, mean: 0.0, std: 1.0 }).collect(),
        })
    }

    /// Each score's mean in fitting.
    pub fn means(&self) -> Vec<f64> {
        self.terms.iter().map(|term| term.mean).collect()
    }

    /// Each score's population standard deviation in fitting.
    pub fn std_devs(&self) -> Vec<f64> {
        self.terms.iter().map(|term| term.std).collect()
    }

    /// Fuses one column for each weight into one score for each sample.
    ///
    /// # Errors
    ///
    /// [`Error::ColumnMismatch`] or [`Error::NonFiniteScore`].
    pub fn fuse(&self, columns: &[impl AsRef<[f64]>]) -> Result<Vec<f64>, Error> {
        check_columns(columns, self.terms.len())?;
        Ok(self.fuse_unchecked(columns))
    }

    /// Like [`fuse`](Self::fuse), without validation: non-finite scores propagate.
    pub fn fuse_unchecked(&self, columns: &[impl AsRef<[f64]>]) -> Vec<f64> {
        let mut fused = vec![0.0; columns.first().map_or(0, |column| column.as_ref().len())];
        for (term, column) in self.terms.iter().zip(columns) {
            if term.has_variance() {
                for (sum, score) in fused.iter_mut().zip(column.as_ref()) {
                    *sum += term.weight * (score - term.mean) / term.std;
                }
            }
        }
        fused
    }
}

/// Collects each score's mean and standard deviation from a stream, in constant memory.
#[derive(Debug, Clone, PartialEq)]
pub struct FusionFitter {
    weights: Vec<f64>,
    moments: Vec<Moments>,
    /// The columns that are not standardised.
    dimensionless_columns: Vec<usize>,
}

impl FusionFitter {
    /// Starts with one weight for each score column.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidScoreWeights`].
    pub fn new(weights: &[f64]) -> Result<Self, Error> {
        check_weights(weights)?;
        Ok(Self {
            weights: weights.to_vec(),
            moments: vec![Moments::default(); weights.len()],
            dimensionless_columns: Vec::new(),
        })
    }

    /// Starts with the weights of `config`. The kernel ridge score, the local distance and the
    /// guard keep their own scale.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidScoreWeights`].
    pub fn for_config(config: &ScoringConfig) -> Result<Self, Error> {
        let scores = config.scores();
        let columns = (0..scores.len()).filter(|&column| scores[column].is_dimensionless());
        Ok(Self { dimensionless_columns: columns.collect(), ..Self::new(&config.weights())? })
    }

    /// Adds a batch, as one column for each weight.
    ///
    /// # Errors
    ///
    /// [`Error::ColumnMismatch`] or [`Error::NonFiniteScore`]; no part of the batch is then added.
    pub fn add(&mut self, columns: &[impl AsRef<[f64]>]) -> Result<(), Error> {
        check_columns(columns, self.weights.len())?;
        for (moments, column) in self.moments.iter_mut().zip(columns) {
            for &mean in column.as_ref() {
                moments.merge(Moments { count: 1.0, mean, sum_of_squares: 0.0 });
            }
        }
        Ok(())
    }

    /// Adds the moments of another shard.
    ///
    /// # Errors
    ///
    /// [`Error::ShardMismatch`] if the weights differ.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        if (&self.weights, &self.dimensionless_columns)
            != (&other.weights, &other.dimensionless_columns)
        {
            return Err(Error::ShardMismatch { property: "score weights" });
        }
        self.moments
            .iter_mut()
            .zip(&other.moments)
            .for_each(|(moments, &other)| moments.merge(other));
        Ok(())
    }

    /// The fusion for the samples so far.
    ///
    /// # Errors
    ///
    /// [`Error::EmptyStream`], or [`Error::ConstantScores`] if no score with a weight varies.
    pub fn finish(&self) -> Result<Fusion, Error> {
        if self.moments[0].count == 0.0 {
            return Err(Error::EmptyStream { step: "normalisation" });
        }
        let terms = self.weights.iter().zip(&self.moments).map(|(&weight, moments)| Term {
            weight,
            mean: moments.mean,
            std: (moments.sum_of_squares / moments.count).sqrt(),
        });
        let mut terms: Vec<_> = terms.collect();
        if !terms.iter().any(|term| term.weight > 0.0 && term.has_variance()) {
            return Err(Error::ConstantScores { sample_count: self.moments[0].count as u64 });
        }
        for &column in &self.dimensionless_columns {
            terms[column] = Term { mean: 0.0, std: 1.0, ..terms[column] };
        }
        Ok(Fusion { terms })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
struct Moments {
    count: f64,
    mean: f64,
    /// Centred on the mean, so that a large mean costs no precision.
    sum_of_squares: f64,
}

impl Moments {
    fn merge(&mut self, other: Self) {
        if other.count > 0.0 {
            let delta = other.mean - self.mean;
            let fraction = other.count / (self.count + other.count);
            self.sum_of_squares += other.sum_of_squares + delta * delta * self.count * fraction;
            self.mean += delta * fraction;
            self.count += other.count;
        }
    }
}

pub(crate) fn check_weights(weights: &[f64]) -> Result<(), Error> {
    let is_valid = weights.iter().all(|weight| weight.is_finite() && *weight >= 0.0)
        && weights.iter().any(|&weight| weight > 0.0);
    is_valid.then_some(()).ok_or_else(|| Error::InvalidScoreWeights { weights: weights.to_vec() })
}

fn check_columns(columns: &[impl AsRef<[f64]>], expected: usize) -> Result<(), Error> {
    let lengths: Vec<_> = columns.iter().map(|column| column.as_ref().len()).collect();
    if lengths.len() != expected || lengths.array_windows().any(|[a, b]| a != b) {
        return Err(Error::ColumnMismatch { expected, lengths });
    }
    columns.iter().try_for_each(|column| check_finite(column.as_ref()))
}
