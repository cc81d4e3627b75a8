//! Scores each stored sample with a model that was fitted without its group.

use burn::tensor::Device;
use cssr_core::Error;
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};

use super::classes::{Sample, index_by_key};
use super::neighbors::BankNeighbors;
use crate::frozen::hyperparameters::{
    MAX_THINNED_SAMPLES, PROBES_PER_THINNING, RBF_GAMMA, THINNING_COUNT,
};
use crate::frozen::{Fold, RidgeRegression, compute_local_distance, get_local_scale};

/// The log kernel of a held-out sample: finite, so that a difference of two is not NaN.
const MASKED_LOG_KERNEL: f32 = -1e4;

/// A sample's raw scores from a model that was fitted without it.
pub struct HeldOutSample {
    pub sample: Sample,
    /// Whether its class was thinned to one group, to stand in for the classes that have only one.
    pub is_thinned: bool,
    /// The regression's output for each class.
    pub outputs: Vec<f32>,
    pub local_distance: f64,
}

/// The number of units in each class.
pub fn count_units_by_class(samples: &[Sample], class_count: usize) -> Vec<usize> {
    let mut counts = vec![0; class_count];
    index_by_key(samples, Sample::unit).into_keys().for_each(|(_, class)| counts[class] += 1);
    counts
}

/// Holds out each group together with the groups in the entry of `buffers` for its first sample.
pub fn score_held_out(
    samples: &[Sample],
    unit_counts: &[usize],
    neighbors: &BankNeighbors,
    regression: &RidgeRegression,
    buffers: &[Vec<usize>],
) -> Result<Vec<HeldOutSample>, Error> {
    let mut folds = create_group_folds(samples, unit_counts, neighbors.bank.len(), buffers);
    let group_fold_count = folds.len();
    if unit_counts.contains(&1) {
        folds.extend(create_thinning_folds(samples, unit_counts, neighbors.bank.len()));
    }
    let outputs = regression.predict_held_out(&folds)?;
    let mut outputs = outputs.chunks(unit_counts.len());
    let local_scales: Vec<_> = (0..neighbors.bank.len())
        .map(|index| get_local_scale(neighbors.compute_radius(index, None)))
        .collect();
    let mut held_out = Vec::new();
    for (fold_index, fold) in folds.iter().enumerate() {
        let is_thinned = fold_index >= group_fold_count;
        for (&index, local_distance) in
            fold.samples.iter().zip(compute_fold_distances(fold, neighbors, &local_scales)?)
        {
            let sample = samples[index];
            let mut outputs = outputs.next().expect("each scored sample has outputs").to_vec();
            if is_thinned {
                // Thinning also removes competitors that a real rare class has, which inflates the output.
                outputs[sample.class] *=
                    (1.0 - fold.samples.len() as f32 / samples.len() as f32).sqrt();
            }
            held_out.push(HeldOutSample {
                sample,
                is_thinned,
                outputs,
                local_distance: local_distance.into(),
            });
        }
    }
    Ok(held_out)
}

fn create_group_folds(
    samples: &[Sample],
    unit_counts: &[usize],
    bank_size: usize,
    buffers: &[Vec<usize>],
) -> Vec<Fold> {
    let groups = index_by_key(samples, |sample| sample.group);
    let is_scored = |&index: &usize| index < bank_size && unit_counts[samples[index].class] > 1;
    let create_fold = |members: &Vec<usize>| {
        let (mut indices, unscored): (Vec<_>, Vec<_>) =
            members.iter().copied().partition(is_scored);
        let scored_count = indices.len();
        let first = *indices.first()?;
        indices.extend(unscored);
        indices.extend(buffers[first].iter().flat_map(|group| &groups[group]));
        Some(Fold { samples: indices, scored_count })
    };
    groups.values().filter_map(create_fold).collect()
}

/// Each fold holds out all but one group of a class that has more. Small classes are the cheapest.
fn create_thinning_folds(samples: &[Sample], unit_counts: &[usize], bank_size: usize) -> Vec<Fold> {
    let classes = index_by_key(samples, |sample| sample.class);
    let mut donors: Vec<_> = classes
        .into_iter()
        .filter(|&(class, _)| unit_counts[class] > 1)
        .map(|(_, indices)| indices)
        .collect();
    donors.sort_by_key(Vec::len);
    let mut sample_count = 0;
    donors.retain(|indices| {
        sample_count += indices.len();
        sample_count - indices.len() < MAX_THINNED_SAMPLES
    });
    let rounds =
        (0..THINNING_COUNT).flat_map(|round| donors.iter().map(move |indices| (round, indices)));
    let affordable = rounds.enumerate().take_while(|&(index, (round, indices))| {
        round == 0 || index * indices.len() <= 4 * MAX_THINNED_SAMPLES
    });
    let folds = affordable.take(THINNING_COUNT).map(|(_, (round, indices))| {
        let kept_group = samples[indices[round % indices.len()]].group;
        let removed: Vec<_> =
            indices.iter().copied().filter(|&index| samples[index].group != kept_group).collect();
        let scored_count =
            removed.partition_point(|&index| index < bank_size).min(PROBES_PER_THINNING);
        Fold { samples: removed, scored_count }
    });
    folds.filter(|fold| fold.scored_count > 0).collect()
}

/// The local distance of each scored sample of `fold` to the stored samples outside it.
fn compute_fold_distances(
    fold: &Fold,
    neighbors: &BankNeighbors,
    local_scales: &[f32],
) -> Result<Vec<f32>, Error> {
    let bank_size = local_scales.len();
    // A sample must not shrink the radii that it is scored against.
    let group = neighbors.bank[fold.samples[0]].group;
    let mut local_scales = local_scales.to_vec();
    for index in (0..bank_size).filter(|&index| neighbors.has_neighbor_in(index, group)) {
        local_scales[index] = get_local_scale(neighbors.compute_radius(index, Some(group)));
    }
    let mut terms = Vec::with_capacity(fold.scored_count * bank_size);
    for (row, &index) in fold.samples[..fold.scored_count].iter().enumerate() {
        terms.extend(
            neighbors
                .get_distances(index)
                .iter()
                .zip(&local_scales)
                .map(|(distance, scale)| -RBF_GAMMA * distance * scale),
        );
        fold.samples
            .iter()
            .filter(|&&index| index < bank_size)
            .for_each(|index| terms[row * bank_size + index] = MASKED_LOG_KERNEL);
    }
    let terms = create_f32_tensor(terms, [fold.scored_count, bank_size], &Device::flex());
    Ok(read_to_host(compute_local_distance(terms, None))?)
}
