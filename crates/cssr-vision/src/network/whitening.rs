//! A fixed first layer that whitens 3×3 patches, which accelerates the first epochs of training.

use burn::module::{Module, RunningState};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor, TensorData};
use cssr_kernels::ops::convolution::{Window, convolve};
use faer::{Mat, Side};

/// The number of elements in a 3×3 RGB patch.
const PATCH_LEN: usize = 27;
/// Added to each eigenvalue, so that low-variance components, mostly noise, are not amplified.
const VARIANCE_EPSILON: f64 = 5e-3;

#[derive(Module, Debug)]
pub struct Whitening {
    /// Saved with the weights, but not trained.
    filters: RunningState<Tensor<2>>,
}

impl Whitening {
    /// Each component and its negation, so that the ReLU loses no information, then zero padding
    /// to a multiple of the tile size.
    pub const CHANNELS: usize = 64;
    pub const WEIGHT_COUNT: usize = PATCH_LEN * Self::CHANNELS;

    /// Creates an unfitted layer, whose whitening matrix is the identity.
    pub fn new(device: &Device) -> Self {
        Self { filters: create_filters(&Mat::identity(PATCH_LEN, PATCH_LEN), device) }
    }

    pub fn fit(&mut self, images: Tensor<4>) {
        let patches = images.permute([0, 2, 3, 1]).unfold::<5, _>(1, 3, 1).unfold::<6, _>(2, 3, 1);
        let patches: Vec<f32> = patches.permute([0, 1, 2, 4, 5, 3]).into_data().iter().collect();
        let patches = patches.as_chunks::<PATCH_LEN>().0;
        let mut scatter = [[0.0_f64; PATCH_LEN]; PATCH_LEN];
        for patch in patches {
            for (row, &lhs) in scatter.iter_mut().zip(patch) {
                for (sum, &rhs) in row.iter_mut().zip(patch) {
                    *sum += f64::from(lhs * rhs);
                }
            }
        }
        let patch_count = patches.len().max(1) as f64;
        let second_moments: Mat<f64> =
            Mat::from_fn(PATCH_LEN, PATCH_LEN, |row, column| scatter[row][column] / patch_count);
        let eigen = second_moments
            .self_adjoint_eigen(Side::Lower)
            .expect("whitening requires finite pixel values");
        let eigenvalues = eigen.S().column_vector();
        let eigenvectors = eigen.U();
        let matrix = Mat::from_fn(PATCH_LEN, PATCH_LEN, |input: usize, component: usize| {
            eigenvectors[(input, component)] / (eigenvalues[component] + VARIANCE_EPSILON).sqrt()
        });
        self.filters = create_filters(&matrix, &self.filters.value().device());
    }

    pub fn forward(&self, maps: Tensor<4>) -> Tensor<4> {
        let filters = self.filters.value().to_device(&maps.device());
        relu(convolve(maps, filters, Window { size: 3, stride: 1 }))
    }
}

/// Expands a whitening `matrix`, with one component per column, to `[PATCH_LEN, CHANNELS]`.
fn create_filters(matrix: &Mat<f64>, device: &Device) -> RunningState<Tensor<2>> {
    const SIGNS: [f32; 3] = [1.0, -1.0, 0.0];
    let compute_weight = |index: usize| {
        let input = index / Whitening::CHANNELS;
        let channel = index % Whitening::CHANNELS;
        matrix[(input, channel % PATCH_LEN)] as f32 * SIGNS[channel / PATCH_LEN]
    };
    let weights: Vec<f32> = (0..Whitening::WEIGHT_COUNT).map(compute_weight).collect();
    let data = TensorData::new(weights, [PATCH_LEN, Whitening::CHANNELS]);
    RunningState::new(Tensor::from_data(data, device))
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Distribution, s};

    use super::*;

    #[test]
    fn whitened_patches_have_identity_covariance() {
        let device = Device::flex();
        let noise = Tensor::<4>::random([8, 3, 12, 12], Distribution::Normal(0.0, 1.0), &device);
        let images = noise.clone() + noise.cumsum(3).cumsum(1);
        let mut whitening = Whitening::new(&device);
        whitening.fit(images.clone());
        let interior = whitening
            .forward(images.permute([0, 2, 3, 1]))
            .slice(s![.., 1..11, 1..11])
            .flatten::<2>(0, 2);
        let components =
            interior.clone().narrow(1, 0, PATCH_LEN) - interior.narrow(1, PATCH_LEN, PATCH_LEN);
        let covariance = components.clone().transpose().matmul(components) / 800.0;
        let errors = covariance - Tensor::eye(PATCH_LEN, &device);
        let max_error = errors.abs().max().into_scalar::<f32>();
        assert!(max_error < 0.02, "{max_error}");
    }
}
