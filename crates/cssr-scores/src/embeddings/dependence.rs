//! Detects dependence that leaves no gap in the distances, as in photos from a few visits to a shop.

use std::collections::HashSet;

use cssr_core::Error;
use rand::{Rng, RngExt};

use super::classes::{Sample, index_by_key};
use super::dataset::Matrix;
use super::neighbors::find_nearest_units;
use super::statistics::{apply_ramp, compute_median};
use crate::frozen::DistanceMetric;
use crate::frozen::hyperparameters::{
    CLUSTERING_BUFFER, CLUSTERING_DIMENSION_RAMP, CLUSTERING_RAMP, MIN_DISTANCE, ORDER_BUFFER,
    ORDER_RAMP,
};

const NEIGHBOR_COUNT: usize = 3;
/// In a class of fewer groups, nearly all neighbours are mutual.
const MIN_CLASS_GROUPS: usize = 8;
/// On fewer groups, the statistics are mostly noise.
const MIN_GROUP_COUNT: usize = 100;

/// The nearest neighbours of one group within its class.
struct Neighborhood {
    /// The fraction of them that are mutual, minus that fraction in independent samples.
    excess_reciprocity: f64,
    /// The δ to the first and to the last.
    distances: [f32; 2],
}

/// The number of nearest groups to hold out with each group. `samples` are in input order.
pub fn estimate_buffer_size(
    samples: &[Sample],
    embeddings: &Matrix,
    metric: &DistanceMetric,
) -> Result<f64, Error> {
    let mut seen_groups = HashSet::new();
    let mut neighborhoods = Vec::new();
    let mut successor_ranks = Vec::new();
    for indices in index_by_key(samples, |sample| sample.class).values() {
        let heads: Vec<_> = indices
            .iter()
            .map(|&index| samples[index])
            .filter(|sample| seen_groups.insert(sample.group))
            .collect();
        let len = heads.len();
        if len < MIN_CLASS_GROUPS {
            continue;
        }
        let mut distances = metric.compute_pairwise(embeddings.gather_rows(&heads).to_tensor())?;
        distances.iter_mut().step_by(len + 1).for_each(|distance| *distance = f32::INFINITY);
        neighborhoods.extend(describe_neighborhoods(&distances, len));
        successor_ranks.extend(distances.chunks(len).zip(1..len).map(|(row, successor)| {
            row.iter().filter(|&&distance| distance < row[successor]).count() as f64
                / (len - 2) as f64
        }));
    }
    if neighborhoods.len() < MIN_GROUP_COUNT {
        return Ok(0.0);
    }

    // In independent samples, the next sample in the input has a uniform rank by distance.
    let rank_count = successor_ranks.len() as f64;
    let order =
        0.5 - successor_ranks.iter().sum::<f64>() / rank_count - 2.0 / (6.0 * rank_count).sqrt();

    let reciprocity =
        neighborhoods.iter().map(|neighborhood| neighborhood.excess_reciprocity).sum::<f64>()
            / neighborhoods.len() as f64;
    // The threshold is set by isolated samples, so it matters most whether even those have a partner.
    neighborhoods.sort_by(|a, b| b.distances[1].total_cmp(&a.distances[1]));
    let isolated = &neighborhoods[..neighborhoods.len() / 5];
    let ratio = compute_median(
        isolated
            .iter()
            .map(|&Neighborhood { distances: [first, last], .. }| first / last.max(MIN_DISTANCE)),
    );
    let clustering = reciprocity + 0.25 * (0.8 - f64::from(ratio.expect("there are many groups")));

    let reliability = apply_ramp(embeddings.channels as f64, CLUSTERING_DIMENSION_RAMP);
    Ok((CLUSTERING_BUFFER * reliability * apply_ramp(clustering, CLUSTERING_RAMP))
        .max(ORDER_BUFFER * apply_ramp(order, ORDER_RAMP)))
}

/// For each of `samples`, the nearest groups of its class: `buffer_size` of them on average, and at
/// most a third. They are not limited to the bank, since the regression is fitted on every sample.
pub fn select_buffers(
    samples: &[Sample],
    unit_counts: &[usize],
    embeddings: &Matrix,
    metric: &DistanceMetric,
    buffer_size: f64,
    rng: &mut impl Rng,
) -> Result<Vec<Vec<usize>>, Error> {
    let mut buffers = vec![Vec::new(); samples.len()];
    if buffer_size == 0.0 {
        return Ok(buffers);
    }
    for (class, indices) in index_by_key(samples, |sample| sample.class) {
        let members: Vec<_> = indices.iter().map(|&index| samples[index]).collect();
        let distances = metric.compute_pairwise(embeddings.gather_rows(&members).to_tensor())?;
        for (row, index) in distances.chunks(members.len()).zip(indices) {
            // Rounded at random, so that the threshold is continuous in the buffer size.
            let count =
                ((buffer_size + rng.random::<f64>()) as usize).min((unit_counts[class] - 1) / 3);
            if count > 0 {
                let nearest = find_nearest_units(row, &members, samples[index].group, count);
                buffers[index] = nearest.iter().map(|(_, other)| other.group).collect();
            }
        }
    }
    Ok(buffers)
}

fn describe_neighborhoods(distances: &[f32], len: usize) -> Vec<Neighborhood> {
    let find_neighbors = |row: &[f32]| {
        let mut nearest = [(f32::INFINITY, 0); NEIGHBOR_COUNT];
        for (index, &distance) in row.iter().enumerate() {
            if distance < nearest[NEIGHBOR_COUNT - 1].0 {
                nearest[NEIGHBOR_COUNT - 1] = (distance, index);
                nearest.sort_by(|a, b| a.0.total_cmp(&b.0));
            }
        }
        nearest
    };
    let neighbors: Vec<_> = distances.chunks(len).map(find_neighbors).collect();
    // Fitted to independent subsamples of 6 to 300 photos and sentences per class.
    let expected_reciprocity = 0.41 + 0.75 / (len as f64).sqrt();
    let describe = |(index, nearest): (usize, &[(f32, usize); NEIGHBOR_COUNT])| {
        let mutual_count = nearest
            .iter()
            .filter(|other| neighbors[other.1].iter().any(|back| back.1 == index))
            .count();
        Neighborhood {
            excess_reciprocity: mutual_count as f64 / NEIGHBOR_COUNT as f64 - expected_reciprocity,
            distances: [nearest[0].0, nearest[NEIGHBOR_COUNT - 1].0],
        }
    };
    neighbors.iter().enumerate().map(describe).collect()
}
