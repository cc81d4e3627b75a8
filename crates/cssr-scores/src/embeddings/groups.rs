//! Infers groups: tight clusters within a class, such as a burst, crops of a photo or frames of a video.

use std::collections::HashMap;

use cssr_core::Error;
use rand::{Rng, RngExt};

use super::classes::{Sample, index_by_key};
use super::dataset::Matrix;
use super::statistics::{apply_ramp, compute_median};
use crate::frozen::DistanceMetric;
use crate::frozen::hyperparameters::{
    AMBIGUOUS_DISTANCE_RATIOS, CLASS_REDUNDANCY_RAMP, LOW_DIMENSION, MAX_GROUP_SIZE, MIN_DISTANCE,
    MIN_GAP_RATIO, REDUNDANCY_RAMP,
};

/// An edge of a minimum spanning tree, between two indices.
struct Edge {
    distance: f32,
    ends: [usize; 2],
}

/// A partition of `0..n` that can merge its sets.
struct Partition {
    set_of: Vec<usize>,
    members: Vec<Vec<usize>>,
}

impl Partition {
    fn new(len: usize) -> Self {
        Self { set_of: (0..len).collect(), members: (0..len).map(|index| vec![index]).collect() }
    }

    fn get_members(&self, index: usize) -> &[usize] {
        &self.members[self.set_of[index]]
    }

    /// Merges the sets that contain `a` and `b`, by relabelling the smaller.
    fn merge(&mut self, a: usize, b: usize) {
        let mut sets = [self.set_of[a], self.set_of[b]];
        sets.sort_by_key(|&set| self.members[set].len());
        let [smaller, larger] = sets;
        let moved = std::mem::take(&mut self.members[smaller]);
        moved.iter().for_each(|&index| self.set_of[index] = larger);
        self.members[larger].extend(moved);
    }
}

/// Sets the group of those of `samples` that `needs_inference`, from the statistics of all. Returns
/// the δ below which two samples belong together.
pub fn infer_groups(
    samples: &mut [Sample],
    embeddings: &Matrix,
    metric: &DistanceMetric,
    needs_inference: impl Fn(&Sample) -> bool,
    rng: &mut impl Rng,
) -> Result<f32, Error> {
    let classes = index_by_key(samples, |sample| sample.class);
    let mut groups = Partition::new(samples.len());
    let mut edges = Vec::new();
    // For each sample in a tight cluster, that cluster's inner distance and its gap to the rest.
    let mut gaps = vec![None; samples.len()];
    for indices in classes.values() {
        let class = embeddings.gather_rows(indices.iter().map(|&index| &samples[index]));
        let distances = metric.compute_pairwise(class.to_tensor())?;
        let tree = build_spanning_tree(&distances, indices.len());
        visit_tight_clusters(&tree, &distances, embeddings.channels, |members, gap| {
            for &member in members {
                groups.merge(indices[members[0]], indices[member]);
                gaps[indices[member]] = Some(gap);
            }
        });
        edges.extend(
            tree.into_iter().map(|edge| Edge { ends: edge.ends.map(|end| indices[end]), ..edge }),
        );
    }

    // A class that is one group has no gap of its own, so it takes the scale of the other classes' groups.
    let grouped_fraction = gaps.iter().flatten().count() as f32 / samples.len() as f32;
    let [inner, outer] = [0, 1]
        .map(|side| compute_median(gaps.iter().flatten().map(|gap| gap[side])).unwrap_or(0.0));
    let link_distance = MIN_DISTANCE.max(grouped_fraction * (inner * outer).sqrt());
    for Edge { ends: [a, b], .. } in edges.into_iter().filter(|edge| edge.distance < link_distance)
    {
        groups.merge(a, b);
    }

    // A few near duplicates barely move the threshold, and new samples have them too: dissolve those.
    let is_representative = |index: &usize| groups.set_of[*index] == *index;
    let get_redundancy =
        |group_count: usize, sample_count: usize| 1.0 - group_count as f64 / sample_count as f64;
    let redundancy =
        get_redundancy((0..samples.len()).filter(is_representative).count(), samples.len());
    for indices in classes.values() {
        let representatives: Vec<_> = indices.iter().copied().filter(is_representative).collect();
        let class_redundancy = get_redundancy(representatives.len(), indices.len());
        let keep_probability = apply_ramp(redundancy, REDUNDANCY_RAMP)
            .max(apply_ramp(class_redundancy, CLASS_REDUNDANCY_RAMP));
        for representative in
            representatives.into_iter().filter(|_| rng.random_bool(keep_probability))
        {
            let group = samples[representative].row;
            for &index in groups.get_members(representative) {
                if needs_inference(&samples[index]) {
                    samples[index].group = group;
                }
            }
        }
    }
    Ok(link_distance)
}

/// Prim's algorithm on the row-major matrix `distances`. The edges are in ascending order.
fn build_spanning_tree(distances: &[f32], len: usize) -> Vec<Edge> {
    // For each vertex outside the tree, its shortest edge into the tree.
    let mut candidates: Vec<_> =
        (1..len).map(|vertex| Edge { distance: f32::INFINITY, ends: [0, vertex] }).collect();
    let mut tree = Vec::with_capacity(len);
    let mut added = 0;
    while !candidates.is_empty() {
        let row = &distances[added * len..][..len];
        let mut shortest = (f32::INFINITY, 0);
        for (index, edge) in candidates.iter_mut().enumerate() {
            if row[edge.ends[1]] < edge.distance {
                *edge = Edge { distance: row[edge.ends[1]], ends: [added, edge.ends[1]] };
            }
            if edge.distance < shortest.0 {
                shortest = (edge.distance, index);
            }
        }
        let edge = candidates.swap_remove(shortest.1);
        added = edge.ends[1];
        tree.push(edge);
    }
    tree.sort_by(|a, b| a.distance.total_cmp(&b.distance));
    tree
}

/// Calls `visit` with each tight single-linkage cluster, from the innermost, and with its inner
/// distance and its distance to the rest.
fn visit_tight_clusters(
    tree: &[Edge],
    distances: &[f32],
    channels: usize,
    mut visit: impl FnMut(&[usize], [f32; 2]),
) {
    let len = tree.len() + 1;
    // Random distance ratios grow as the dimension of the unit sphere shrinks.
    let exponent = (LOW_DIMENSION / (channels - 1) as f32).max(1.0);
    let mut clusters = Partition::new(len);
    // For each cluster, the sum of its pairwise distances, and its longest edge.
    let mut extents = vec![(0.0_f64, 0.0_f32); len];
    for &Edge { distance, ends } in tree {
        let [first, second] = ends.map(|end| clusters.get_members(end));
        let mut distance_sum: f64 = first
            .iter()
            .flat_map(|a| second.iter().map(move |b| f64::from(distances[a * len + b])))
            .sum();
        for members in [first, second].into_iter().filter(|members| members.len() > 1) {
            let (inner_sum, longest_edge) = extents[clusters.set_of[members[0]]];
            distance_sum += inner_sum;
            let size = members.len() as f32;
            let inner_distance = (2.0 * inner_sum as f32 / (size * (size - 1.0)))
                .max(longest_edge)
                .max(MIN_DISTANCE);
            // By chance, a pair or nearly the whole class is often separated by a gap.
            let chance_factor = ((size - 1.0).recip() + (size / len as f32).powi(2)).exp();
            if distance > inner_distance * (MIN_GAP_RATIO * chance_factor).powf(exponent) {
                visit(members, [inner_distance, distance]);
            }
        }
        clusters.merge(ends[0], ends[1]);
        extents[clusters.set_of[ends[0]]] = (distance_sum, distance);
    }
}

/// Merges groups of different classes that are within `link_distance`: one subject under two
/// labels. `distances` are the pairwise δ of the first samples.
pub fn merge_across_classes(samples: &mut [Sample], distances: &[f32], link_distance: f32) {
    let bank_size = distances.len().isqrt();
    let mut groups = Partition::new(samples.len());
    for indices in index_by_key(samples, |sample| sample.group).values() {
        indices.iter().for_each(|&index| groups.merge(indices[0], index));
    }
    for (a, row) in distances.chunks(bank_size).enumerate() {
        for b in (0..a).filter(|&b| row[b] < link_distance && samples[a].class != samples[b].class)
        {
            if groups.get_members(a).len() + groups.get_members(b).len() <= MAX_GROUP_SIZE {
                groups.merge(a, b);
            }
        }
    }
    samples.iter_mut().zip(groups.set_of).for_each(|(sample, set)| sample.group = set);
}

/// Fails if most samples are in groups, and another group of the same class is about as far from
/// each as other classes are. Then no threshold accepts new groups and rejects unknowns.
pub fn check_groups_separate(samples: &[Sample], distances: &[f32]) -> Result<(), Error> {
    let units = index_by_key(samples, Sample::unit);
    if 2 * units.values().map(Vec::len).filter(|&size| size > 2).sum::<usize>() <= samples.len() {
        return Ok(());
    }
    let bank_size = distances.len().isqrt();
    let mut first_indices = HashMap::new();
    let heads: Vec<_> = (0..bank_size)
        .filter(|&index| *first_indices.entry(samples[index].group).or_insert(index) == index)
        .collect();
    let mut other_class_sum = 0.0;
    let mut other_class_count = 0.0;
    // For each group, the δ to the nearest group of its own class and of another class.
    let mut nearest = Vec::new();
    for &head in &heads {
        let mut minima = [f32::INFINITY; 2];
        for &other in heads.iter().filter(|&&other| other != head) {
            let distance = distances[head * bank_size + other];
            let is_other_class = samples[other].class != samples[head].class;
            minima[usize::from(is_other_class)] = minima[usize::from(is_other_class)].min(distance);
            other_class_sum += f64::from(distance) * f64::from(is_other_class);
            other_class_count += f64::from(is_other_class);
        }
        if minima.iter().all(|distance| distance.is_finite()) {
            nearest.push(minima);
        }
    }
    let [max_mean_ratio, max_nearest_ratio] = AMBIGUOUS_DISTANCE_RATIOS;
    if let Some(own_distance) = compute_median(nearest.iter().map(|&[own, _]| own))
        && own_distance > max_mean_ratio * (other_class_sum / other_class_count) as f32
        && compute_median(nearest.iter().map(|&[own, other]| own / other.max(MIN_DISTANCE)))
            > Some(max_nearest_ratio)
    {
        return Err(Error::AmbiguousSubjects { group_count: heads.len() });
    }
    Ok(())
}
