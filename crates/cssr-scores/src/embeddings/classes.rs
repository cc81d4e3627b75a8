//! Groups samples by label, and orders them across classes and groups.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::hash::Hash;

use cssr_core::Error;
use rand::Rng;
use rand::seq::SliceRandom;

use crate::frozen::hyperparameters::MAX_BANK_SIZE;
use crate::threshold::Threshold;

#[derive(Debug, Clone)]
pub struct Class {
    pub name: String,
    /// The row index of each of its samples, ascending.
    pub rows: Vec<usize>,
}

#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub row: usize,
    pub class: usize,
    /// Equal for samples that are held out together.
    pub group: usize,
}

impl Sample {
    /// A *unit* is the part of a group that is in one class. It counts as one independent sample.
    pub fn unit(self) -> (usize, usize) {
        (self.group, self.class)
    }
}

/// Class indices follow the ascending order of the unique labels: by value if all are integers.
pub fn group_by_label(labels: &[impl Ord + Display]) -> Result<Vec<Class>, Error> {
    let mut rows_by_label = BTreeMap::<_, Vec<usize>>::new();
    for (row, label) in labels.iter().enumerate() {
        rows_by_label.entry(label).or_default().push(row);
    }
    let mut classes: Vec<_> = rows_by_label
        .into_iter()
        .map(|(label, rows)| Class { name: label.to_string(), rows })
        .collect();
    if let Some(class) = classes.iter().find(|class| class.name == "-1") {
        return Err(Error::ReservedLabel { index: class.rows[0] });
    }
    if classes.iter().all(|class| class.name.parse::<i128>().is_ok()) {
        classes.sort_by_cached_key(|class| class.name.parse::<i128>().ok());
    }
    Ok(classes)
}

/// Shuffles `samples` round-robin by class, and within a class by group, so that truncation drops
/// the samples of large classes and groups first.
pub fn shuffle_interleaved(samples: &mut Vec<Sample>, rng: &mut impl Rng) {
    samples.shuffle(rng);
    sort_round_robin(samples, Sample::unit);
    sort_round_robin(samples, |sample| sample.class);
}

/// Keeps the first `max_count` samples with each key.
pub fn truncate_by_key<K: Hash + Eq>(
    samples: &mut Vec<Sample>,
    max_count: usize,
    get_key: impl Fn(Sample) -> K,
) {
    let mut get_rank = create_ranker();
    samples.retain(|&sample| get_rank(get_key(sample)) < max_count);
}

fn sort_round_robin<K: Hash + Eq>(samples: &mut Vec<Sample>, get_key: impl Fn(Sample) -> K) {
    let mut get_rank = create_ranker();
    let mut ranked: Vec<_> =
        samples.drain(..).map(|sample| (get_rank(get_key(sample)), sample)).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    samples.extend(ranked.into_iter().map(|(_, sample)| sample));
}

/// A function that returns how often it was called with the same key before.
fn create_ranker<K: Hash + Eq>() -> impl FnMut(K) -> usize {
    let mut counts = HashMap::new();
    move |key| *counts.entry(key).and_modify(|count| *count += 1).or_insert(0)
}

/// The ascending indices of the samples with each key.
pub fn index_by_key<K: Ord>(
    samples: &[Sample],
    get_key: impl Fn(Sample) -> K,
) -> BTreeMap<K, Vec<usize>> {
    let mut indices = BTreeMap::<_, Vec<usize>>::new();
    for (index, &sample) in samples.iter().enumerate() {
        indices.entry(get_key(sample)).or_default().push(index);
    }
    indices
}

/// Checks that `labels` has enough samples to fit and calibrate on.
///
/// # Errors
///
/// [`Error::TooFewSamples`], [`Error::TooManyClasses`], [`Error::ReservedLabel`] or
/// [`Error::InvalidAcceptRate`].
pub fn check_label_counts(labels: &[impl Ord + Display], accept_rate: f64) -> Result<(), Error> {
    check_class_sizes(
        &group_by_label(labels)?,
        Threshold::min_sample_count(accept_rate)?,
        accept_rate,
    )
}

pub fn check_class_sizes(
    classes: &[Class],
    required: usize,
    accept_rate: f64,
) -> Result<(), Error> {
    if classes.len() > MAX_BANK_SIZE {
        return Err(Error::TooManyClasses { class_count: classes.len(), limit: MAX_BANK_SIZE });
    }
    let sample_count: usize = classes.iter().map(|class| class.rows.len()).sum();
    if sample_count < required {
        return Err(Error::TooFewSamples { sample_count, required, accept_rate });
    }
    Ok(())
}
