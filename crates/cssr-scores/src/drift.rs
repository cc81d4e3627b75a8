//! A sequential test of whether a stream's scores have become lower than those of the calibration set.

use cssr_core::Error;
use serde::{Deserialize, Serialize};

use crate::threshold::Threshold;

/// The upper edges of the bins of the p-values.
const BIN_EDGES: [f64; 8] = [0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 1.0];
/// After a change, one of these fractions of the samples has the p-value distribution `p^exponent`.
const UNKNOWN_FRACTIONS: [f64; 4] = [0.05, 0.2, 0.5, 1.0];
const EXPONENTS: [f64; 3] = [0.1, 0.3, 0.5];
/// The prior median of the index of a change.
const MEDIAN_CHANGE_INDEX: f64 = 3000.0;
/// Keeps the evidence finite, as JSON requires.
const MAX_EVIDENCE: f64 = 1e100;

/// Raises an alarm when a stream contains unknowns, or its known samples have drifted.
///
/// If the samples are exchangeable with the calibration set, the probability of ever raising one is
/// at most the false-alarm probability, on average over calibration sets, however long the stream.
/// Its state is a few numbers, which serde saves.
///
/// # Example: watch the p-values of predictions
///
/// ```
/// use cssr_scores::{DriftMonitor, Threshold};
///
/// let threshold = Threshold::calibrate((0..999).map(f64::from).collect::<Vec<_>>(), 0.95)?;
/// let mut monitor = DriftMonitor::new(&threshold, DriftMonitor::DEFAULT_FALSE_ALARM_PROBABILITY)?;
/// (0..5000).for_each(|index| _ = monitor.observe(threshold.p_value(f64::from(index * 617 % 1000))));
/// assert_eq!(monitor.first_alarm_index(), None);
/// (0..20).for_each(|_| _ = monitor.observe(threshold.p_value(-1.0)));
/// assert!(monitor.first_alarm_index() > Some(5000));
/// # Ok::<(), cssr_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DriftMonitor {
    calibration: Calibration,
    false_alarm_probability: f64,
    /// The samples so far in each bin.
    bin_counts: [u64; BIN_EDGES.len()],
    /// For each alternative, the sum over change indices of their prior times their likelihood ratio.
    evidence: [[f64; EXPONENTS.len()]; UNKNOWN_FRACTIONS.len()],
    rejected_count: u64,
    first_alarm_index: Option<u64>,
}

/// What a monitor takes from a threshold.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Calibration {
    /// The p-values are multiples of the reciprocal of this.
    rank_count: usize,
    effective_count: f64,
    threshold: f64,
    max_rejected_p_value: f64,
}

impl Calibration {
    fn new(threshold: &Threshold) -> Self {
        Self {
            rank_count: threshold.held_out_scores().len() + 1,
            effective_count: threshold.effective_count(),
            threshold: threshold.value(),
            max_rejected_p_value: threshold.p_value(threshold.value().next_down()),
        }
    }

    /// The largest possible p-value in each bin. Equal edges mean an empty bin.
    fn list_edges(&self) -> [f64; BIN_EDGES.len()] {
        // A bin that expects under one calibration sample would soon be learnt from the stream.
        let edges = BIN_EDGES
            .map(|edge| if edge * (self.effective_count + 1.0) < 1.0 { 0.0 } else { edge });
        edges.map(|edge| (edge * self.rank_count as f64).floor() / self.rank_count as f64)
    }
}

impl DriftMonitor {
    /// One stream in 200.
    pub const DEFAULT_FALSE_ALARM_PROBABILITY: f64 = 0.005;

    /// Starts monitoring the p-values that `threshold` gives.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidProbability`] unless the probability is strictly between 0 and 1.
    pub fn new(threshold: &Threshold, false_alarm_probability: f64) -> Result<Self, Error> {
        if !(false_alarm_probability > 0.0 && false_alarm_probability < 1.0) {
            return Err(Error::InvalidProbability { value: false_alarm_probability });
        }
        Ok(Self {
            calibration: Calibration::new(threshold),
            false_alarm_probability,
            bin_counts: Default::default(),
            evidence: Default::default(),
            rejected_count: 0,
            first_alarm_index: None,
        })
    }

    /// Checks that a restored monitor was created from `threshold`.
    ///
    /// # Errors
    ///
    /// [`Error::MonitorMismatch`].
    pub fn check_threshold(&self, threshold: &Threshold) -> Result<(), Error> {
        (self.calibration == Calibration::new(threshold))
            .then_some(())
            .ok_or(Error::MonitorMismatch)
    }

    /// Adds the p-value of the next sample. Returns whether an alarm has been raised, now or before.
    pub fn observe(&mut self, p_value: f64) -> bool {
        let edges = self.calibration.list_edges();
        // The tolerance admits p-values that were rounded in a file. NaN counts as the lowest.
        let clamped = p_value.max(1.0 / self.calibration.rank_count as f64).min(1.0) - 1e-9;
        let bin = edges.partition_point(|&edge| edge < clamped).min(edges.len() - 1);
        let lower = bin.checked_sub(1).map_or(0.0, |previous| edges[previous]);
        let upper = edges[bin];

        // Under exchangeability the bins follow a Pólya urn that starts with the calibration set.
        let index = self.sample_count();
        let prior_count = self.calibration.effective_count + 1.0;
        let null_probability = (prior_count * (upper - lower) + self.bin_counts[bin] as f64)
            / (prior_count + index as f64);
        let get_survival = |index: u64| MEDIAN_CHANGE_INDEX / (MEDIAN_CHANGE_INDEX + index as f64);
        let change_prior = get_survival(index) - get_survival(index + 1);
        for (row, fraction) in self.evidence.iter_mut().zip(UNKNOWN_FRACTIONS) {
            for (evidence, exponent) in row.iter_mut().zip(EXPONENTS) {
                let unknown_probability = upper.powf(exponent) - lower.powf(exponent);
                let ratio = 1.0 - fraction + fraction * unknown_probability / null_probability;
                *evidence = ((*evidence + change_prior) * ratio).min(MAX_EVIDENCE);
            }
        }
        self.bin_counts[bin] += 1;
        self.rejected_count += u64::from(clamped <= self.calibration.max_rejected_p_value);

        // The mixture is a martingale that starts at 1, so Ville's inequality bounds its maximum.
        let evidence = self.evidence.as_flattened();
        let martingale =
            evidence.iter().sum::<f64>() / evidence.len() as f64 + get_survival(index + 1);
        if martingale * self.false_alarm_probability >= 1.0 {
            self.first_alarm_index.get_or_insert(index);
        }
        self.first_alarm_index.is_some()
    }

    /// The zero-based index of the sample that raised the alarm.
    pub fn first_alarm_index(&self) -> Option<u64> {
        self.first_alarm_index
    }

    /// The number of samples so far.
    pub fn sample_count(&self) -> u64 {
        self.bin_counts.iter().sum()
    }

    /// The fraction of them that the threshold rejects; NaN if there are none.
    pub fn rejected_rate(&self) -> f64 {
        self.rejected_count as f64 / self.sample_count() as f64
    }

    /// The bound on the probability of an alarm in a stream without drift.
    pub fn false_alarm_probability(&self) -> f64 {
        self.false_alarm_probability
    }
}
