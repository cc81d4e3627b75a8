//! [`Score::Guard`](crate::Score): a penalty for features that are unlike nearly all training samples.
//!
//! The other scores depend on the direction of the mean pixel only, and noise or a flat colour can
//! be collinear with a class.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, Features, FileErrorKind};
use cssr_kernels::ops::interaction::compute_interaction;
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::{create_f32_tensor, map_row_blocks, read_to_host};

use super::limit::{Limit, Tail};
use super::reservoir::BalancedSample;
use super::whitening::Whitening;
use crate::covariance::CovarianceSums;
use crate::record::{RecordReader, RecordWriter};

/// The fractions of the training samples that each test penalises.
const DISTANCE_FRACTION: f64 = 0.004;
const INTERACTION_FRACTION: f64 = 0.008;
const NEGATIVE_FRACTION: f64 = 0.003;
/// The multiple of its mean eigenvalue that is added to the covariance's diagonal.
const SHRINKAGE: f64 = 0.3;
const WHITENING_KEY: &str = "guard.transform";
const DISTANCE_KEY: &str = "guard.distance";
const INTERACTION_KEY: &str = "guard.interaction";
const NEGATIVES_KEY: &str = "guard.negatives";
const NEGATIVE_LIMIT_KEY: &str = "guard.negative_distance";
const MAP_SIZE_KEY: &str = "guard.map_size";

#[derive(Debug, Clone)]
pub struct Guard {
    /// Of the signed square roots of the mean pixel, whose tails are lighter than its own.
    whitening: Whitening,
    distance_limit: Limit,
    /// The size of the training maps, and the lower limit of their interaction.
    interaction_limit: Option<([usize; 2], Limit)>,
    /// From a whitened sample y to `2 · y·n − ‖n‖²` for each negative n, and the lower limit of the
    /// squared distance to the nearest.
    negatives: Option<(FrozenLinear, Limit)>,
}

impl Guard {
    /// The interactions of `sample` are used if there is a `map_size`. `negatives` are row-major
    /// mean pixels.
    pub fn fit(
        sample: &BalancedSample,
        map_size: Option<[usize; 2]>,
        negatives: Vec<f32>,
        device: &Device,
    ) -> Result<Self, Error> {
        let samples = sample.as_samples();
        let roots = rows::signed_sqrt(samples.to_tensor(&Device::flex()));
        let mut sums = CovarianceSums::new(samples.class_count, samples.channels());
        sums.add(&read_to_host(roots.clone())?, samples.labels);
        let mean = sums.compute_mean();
        let whitening = Whitening::fit(&mean, sums.compute_covariance(&mean), SHRINKAGE)?;
        // By Sherman-Morrison, each sample's distance under the covariance of the others.
        let count = samples.len() as f64;
        let whitened = whitening.forward(roots);
        let distances = read_to_host(rows::squared_norms(whitened.clone()))?;
        let held_out_distances = distances.into_iter().map(f64::from).map(|distance| {
            distance * (count / (count - 1.0).max(1.0)).powi(2)
                / (1.0 - distance / count).max(count.recip())
        });
        let mut negative_test = None;
        if !negatives.is_empty() {
            let shape = [negatives.len() / samples.channels(), samples.channels()];
            let negatives = whitening.forward(rows::signed_sqrt(create_f32_tensor(
                negatives,
                shape,
                &Device::flex(),
            )));
            let layer = FrozenLinear::new(
                (negatives.clone() * 2.0).transpose(),
                -rows::squared_norms(negatives),
            );
            let distances = read_to_host(compute_nearest_distance(&layer, &whitened))?;
            let limit =
                Limit::fit(distances.into_iter().map(f64::from), Tail::Lower, NEGATIVE_FRACTION);
            negative_test = Some((layer.to_device(device), limit));
        }
        let interactions = || sample.interactions.iter().copied().map(f64::from);
        Ok(Self {
            whitening: whitening.to_device(device),
            distance_limit: Limit::fit(held_out_distances, Tail::Upper, DISTANCE_FRACTION),
            negatives: negative_test,
            interaction_limit: map_size
                .map(|size| (size, Limit::fit(interactions(), Tail::Lower, INTERACTION_FRACTION))),
        })
    }

    /// The statistic `[batch]` of each test that applies to `features`, with its limit.
    pub fn launch(&self, features: &Features) -> Vec<(Tensor<1>, Limit)> {
        let whitened = self.whitening.forward(rows::signed_sqrt(features.pooled()));
        let mut tests = vec![(rows::squared_norms(whitened.clone()), self.distance_limit)];
        if let Some((layer, limit)) = &self.negatives {
            tests.push((compute_nearest_distance(layer, &whitened), *limit));
        }
        if let Some((size, limit)) = self.interaction_limit
            && features.map_size() == Some(size)
        {
            tests.push((compute_interaction(features.pixels().values.clone(), size), limit));
        }
        tests
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        self.whitening.write(WHITENING_KEY, writer)?;
        if let Some((map_size, limit)) = self.interaction_limit {
            writer.write_pair(MAP_SIZE_KEY, map_size.map(|size| size as f32))?;
            limit.write(INTERACTION_KEY, writer)?;
        }
        if let Some((layer, limit)) = &self.negatives {
            writer.write_linear(NEGATIVES_KEY, layer)?;
            limit.write(NEGATIVE_LIMIT_KEY, writer)?;
        }
        self.distance_limit.write(DISTANCE_KEY, writer)
    }

    pub fn read(reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        let mut interaction_limit = None;
        if reader.has_matrix(MAP_SIZE_KEY) {
            let map_size = reader.read_pair(MAP_SIZE_KEY)?.map(|size| (size as usize).max(2));
            interaction_limit = Some((map_size, Limit::read(INTERACTION_KEY, reader)?));
        }
        let mut negatives = None;
        if reader.has_matrix(NEGATIVES_KEY) {
            let layer = reader.read_linear(NEGATIVES_KEY, reader.channels, None)?;
            negatives = Some((layer, Limit::read(NEGATIVE_LIMIT_KEY, reader)?));
        }
        Ok(Self {
            negatives,
            whitening: Whitening::read(WHITENING_KEY, reader)?,
            distance_limit: Limit::read(DISTANCE_KEY, reader)?,
            interaction_limit,
        })
    }
}

fn compute_nearest_distance(negatives: &FrozenLinear, whitened: &Tensor<2>) -> Tensor<1> {
    map_row_blocks(whitened, negatives.bias().dims()[0], |block| {
        let nearest = rows::top_k(negatives.forward(block.clone(), Activation::Identity), None, 1);
        (rows::squared_norms(block) - nearest.squeeze_dim(1)).clamp_min(0.0)
    })
}
