//! Finds samples that are equal after L2 normalisation.

use burn::tensor::{Device, Tensor};
use cssr_core::Error;
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::classes::Class;
use crate::frozen::hyperparameters::SCALE_SAMPLE_COUNT;

/// The maximum difference between the random projections of two duplicates.
const PROJECTION_TOLERANCE: f32 = 1e-5;
/// The number of preceding samples along the projection that are compared with each sample.
const CANDIDATE_COUNT: usize = 8;
/// The relative rounding error of an element after scaling and normalisation.
const ELEMENT_TOLERANCE: f32 = 1e-6;

/// Projects each row onto one random direction, along which duplicates are adjacent.
pub fn project_randomly(embeddings: Tensor<2>) -> Result<Vec<f32>, Error> {
    let [_, channels] = embeddings.dims();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let direction = (0..channels).map(|_| rng.random_range(-1.0..1.0_f32)).collect();
    let projection =
        FrozenLinear::without_bias(create_f32_tensor(direction, [channels, 1], &Device::flex()));
    Ok(read_to_host(projection.forward(embeddings, Activation::Identity))?)
}

/// `classes` with the first of each class's equal samples only. Returns `None` if the features are
/// so discrete that equal samples are independent, and their frequency in each class is information.
pub fn remove_duplicates(
    classes: &[Class],
    values: &[f32],
    projections: &[f32],
) -> Option<Vec<Class>> {
    let channels = values.len() / projections.len();
    let get_row = |row: usize| &values[row * channels..][..channels];
    let are_equal = |a: usize, b: usize| {
        get_row(a).iter().zip(get_row(b)).all(|(a, b)| (a - b).abs() <= ELEMENT_TOLERANCE * b.abs())
    };
    let mut samples: Vec<_> = classes
        .iter()
        .enumerate()
        .flat_map(|(class, Class { rows, .. })| rows.iter().map(move |&row| (row, class)))
        .collect();
    samples.sort_by(|a, b| projections[a.0].total_cmp(&projections[b.0]));
    let mut unique = Vec::<(usize, usize)>::new();
    let mut cross_class_count = 0;
    for (row, class) in samples {
        let duplicate_classes: Vec<_> = (unique.iter().rev().take(CANDIDATE_COUNT))
            .take_while(|other| projections[row] - projections[other.0] < PROJECTION_TOLERANCE)
            .filter(|other| are_equal(other.0, row))
            .map(|other| other.1)
            .collect();
        if !duplicate_classes.contains(&class) {
            cross_class_count += usize::from(!duplicate_classes.is_empty());
            unique.push((row, class));
        }
    }
    if 10 * cross_class_count >= unique.len() && are_collisions_expected(values, channels) {
        return None;
    }
    let mut classes: Vec<_> =
        classes.iter().map(|class| Class { name: class.name.clone(), rows: Vec::new() }).collect();
    unique.sort_unstable();
    unique.into_iter().for_each(|(row, class)| classes[class].rows.push(row));
    Some(classes)
}

/// Whether independent channels with these values would give a pair of equal rows by chance.
fn are_collisions_expected(values: &[f32], channels: usize) -> bool {
    let row_count = values.len() / channels;
    let stride = channels * row_count.div_ceil(SCALE_SAMPLE_COUNT);
    let mut expected_pairs = (row_count as f64).powi(2) / 2.0;
    (0..channels).all(|channel| {
        let mut column: Vec<_> = values[channel..].iter().step_by(stride).collect();
        column.sort_by(|a, b| a.total_cmp(b));
        expected_pairs *= column
            .chunk_by(|a, b| a == b)
            .map(|run| (run.len() as f64 / column.len() as f64).powi(2))
            .sum::<f64>();
        expected_pairs >= 1.0
    })
}
