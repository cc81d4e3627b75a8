//! The distances among the stored samples, and each one's nearest other groups.

use super::classes::Sample;
use crate::frozen::hyperparameters::RADIUS_NEIGHBOR_COUNT;

pub struct BankNeighbors<'a> {
    pub bank: &'a [Sample],
    /// The row-major pairwise δ.
    distances: Vec<f32>,
    /// One more than a radius needs, to replace a group that is held out.
    nearest: Vec<Vec<(f32, Sample)>>,
}

impl<'a> BankNeighbors<'a> {
    pub fn new(bank: &'a [Sample], distances: Vec<f32>) -> Self {
        let rows = distances.chunks(bank.len()).zip(bank);
        let nearest = rows
            .map(|(row, sample)| {
                find_nearest_units(row, bank, sample.group, RADIUS_NEIGHBOR_COUNT + 1)
            })
            .collect();
        Self { bank, distances, nearest }
    }

    /// The δ from the sample at `index` to each stored sample.
    pub fn get_distances(&self, index: usize) -> &[f32] {
        &self.distances[index * self.bank.len()..][..self.bank.len()]
    }

    /// The δ from each sample to the nearest other group.
    pub fn list_nearest_distances(&self) -> Vec<f32> {
        self.nearest
            .iter()
            .map(|nearest| nearest.first().map_or(1.0, |&(distance, _)| distance))
            .collect()
    }

    /// Whether the radius of `index` depends on `group`.
    pub fn has_neighbor_in(&self, index: usize, group: usize) -> bool {
        self.nearest[index].iter().any(|(_, other)| other.group == group)
    }

    /// The mean δ from `index` to its nearest units outside `excluded_group`; 1 if there is none.
    pub fn compute_radius(&self, index: usize, excluded_group: Option<usize>) -> f32 {
        let nearest =
            self.nearest[index].iter().filter(|(_, other)| Some(other.group) != excluded_group);
        let (sum, count) = nearest
            .take(RADIUS_NEIGHBOR_COUNT)
            .fold((0.0, 0.0), |(sum, count), (distance, _)| (sum + distance, count + 1.0));
        if count > 0.0 { sum / count } else { 1.0 }
    }
}

/// The nearest of `candidates` in each of the `count` nearest units outside `group`, with its δ.
pub fn find_nearest_units(
    distances: &[f32],
    candidates: &[Sample],
    group: usize,
    count: usize,
) -> Vec<(f32, Sample)> {
    let mut nearest = Vec::<(f32, Sample)>::with_capacity(count + 1);
    let mut limit = f32::INFINITY;
    for (&distance, &other) in distances.iter().zip(candidates) {
        if distance >= limit || other.group == group {
            continue;
        }
        match nearest.iter_mut().find(|(_, kept)| kept.unit() == other.unit()) {
            Some(kept) => kept.0 = kept.0.min(distance),
            None => nearest.push((distance, other)),
        }
        nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
        nearest.truncate(count);
        if let Some(&(farthest, _)) = nearest.get(count.saturating_sub(1)) {
            limit = farthest;
        }
    }
    nearest
}
