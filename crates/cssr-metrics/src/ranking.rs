//! The single sort from which every curve is computed.

use rayon::prelude::*;

use crate::sample::Sample;

/// The number of samples in each group that `threshold` accepts.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct AcceptedCounts {
    pub threshold: f64,
    /// Known samples that are also classified correctly.
    pub correct: usize,
    pub known: usize,
    pub unknown: usize,
}

/// Sort keys in descending score order. One list per group lets the sort move plain integers.
#[derive(Debug, Clone)]
pub(crate) struct Ranking {
    correct: Vec<u64>,
    misclassified: Vec<u64>,
    unknown: Vec<u64>,
}

impl Ranking {
    pub fn new(samples: impl Iterator<Item = Sample>) -> Self {
        let mut groups: [Vec<u64>; 3] = Default::default();
        for sample in samples {
            let group = usize::from(sample.label != Some(sample.predicted))
                + usize::from(sample.label.is_none());
            groups[group].push(encode_sort_key(sample.score));
        }
        groups.par_iter_mut().for_each(|keys| keys.par_sort_unstable());
        let [correct, misclassified, unknown] = groups;
        Self { correct, misclassified, unknown }
    }

    /// The counts when every sample is accepted.
    pub fn total_counts(&self) -> AcceptedCounts {
        AcceptedCounts {
            threshold: f64::NEG_INFINITY,
            correct: self.correct.len(),
            known: self.correct.len() + self.misclassified.len(),
            unknown: self.unknown.len(),
        }
    }

    /// Yields `(previous, current)` for each distinct score, in descending order: the counts of
    /// samples with a strictly higher score, and with at least that score.
    pub fn iter_thresholds(&self) -> impl Iterator<Item = (AcceptedCounts, AcceptedCounts)> + '_ {
        let groups = [&self.correct, &self.misclassified, &self.unknown];
        let mut cursors = [0; 3];
        let mut previous = AcceptedCounts::default();
        std::iter::from_fn(move || {
            let get_key =
                |group: usize, index: usize| groups[group].get(index).copied().unwrap_or(u64::MAX);
            let key =
                get_key(0, cursors[0]).min(get_key(1, cursors[1])).min(get_key(2, cursors[2]));
            if key == u64::MAX {
                return None;
            }
            for (group, cursor) in cursors.iter_mut().enumerate() {
                // The next group is unpredictable, so the first increment is branchless.
                *cursor += usize::from(get_key(group, *cursor) == key);
                while get_key(group, *cursor) == key {
                    *cursor += 1;
                }
            }
            let current = AcceptedCounts {
                threshold: decode_sort_key(key),
                correct: cursors[0],
                known: cursors[0] + cursors[1],
                unknown: cursors[2],
            };
            Some((std::mem::replace(&mut previous, current), current))
        })
    }
}

/// Flips all but the sign bit of a positive float, so that ascending integer order is descending
/// float order.
fn flip_positive_bits(bits: u64) -> u64 {
    bits ^ (((!bits as i64 >> 63) as u64) >> 1)
}

fn encode_sort_key(score: f64) -> u64 {
    // Adding zero turns −0 into +0, so that the two tie.
    flip_positive_bits((score + 0.0).to_bits())
}

fn decode_sort_key(key: u64) -> f64 {
    f64::from_bits(flip_positive_bits(key))
}
