//! Random inputs of a head, in each memory layout.

use std::collections::BTreeSet;

use burn::tensor::{Device, Tensor, s};
use cssr::{CssrHeadConfig, Distance, Features};
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};
use cssr_workspace::{RandomTensors, compute_residuals, read_f64, uses_tensor_cores};

/// The minimum magnitude of an L1 residual: far above its rounding error in `f32`, about 1e-7.
const MIN_RESIDUAL: f64 = 2e-5;
/// The same on tensor cores, where the rounding error is about 1e-4.
const MIN_TENSOR_CORE_RESIDUAL: f64 = 1e-3;
/// The maximum number of times that one pixel is perturbed.
const MAX_PERTURBATIONS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Layout {
    Maps,
    Tokens,
    PaddedTokens,
    /// Every other channel of a larger tensor, in reverse order for an odd seed.
    Strided,
}

/// A batch on the host.
#[derive(Clone)]
pub struct Input {
    layout: Layout,
    /// The row-major elements of the leaf tensor, from which the features are derived.
    values: Vec<f32>,
    shape: [usize; 3],
    /// `[batch, pixels]`. In [`Layout::PaddedTokens`], a value above 0.5 marks padding.
    padding_noise: Vec<f32>,
    is_reversed: bool,
}

impl Input {
    pub fn sample(
        layout: Layout,
        [batch_size, channels, pixel_count]: [usize; 3],
        seed: u64,
    ) -> Self {
        let shape = match layout {
            Layout::Maps => [batch_size, channels, pixel_count],
            Layout::Tokens | Layout::PaddedTokens => [batch_size, pixel_count, channels],
            Layout::Strided => [batch_size + 1, pixel_count, 2 * channels],
        };
        let mut random = RandomTensors::new(seed, &Device::flex());
        let values = read_to_host(random.sample_normal(shape).clamp_min(-0.1)).unwrap();
        let padding_noise = read_to_host(random.sample_normal([batch_size, pixel_count])).unwrap();
        Self { layout, values, shape, padding_noise, is_reversed: !seed.is_multiple_of(2) }
    }

    pub fn create_leaf(&self, device: &Device) -> Tensor<3> {
        create_f32_tensor(self.values.clone(), self.shape, device)
    }

    pub fn create_features(&self, device: &Device) -> Features {
        self.apply_layout(self.create_leaf(device))
    }

    pub fn apply_layout(&self, leaf: Tensor<3>) -> Features {
        match self.layout {
            Layout::Maps => leaf.unsqueeze_dim::<4>(2).into(),
            Layout::Tokens => leaf.into(),
            Layout::PaddedTokens => {
                let [batch_size, token_count, _] = self.shape;
                let noise = create_f32_tensor(
                    self.padding_noise.clone(),
                    [batch_size, token_count],
                    &leaf.device(),
                );
                Features::padded(leaf, noise.greater_elem(0.5)).unwrap()
            }
            Layout::Strided => {
                let step = if self.is_reversed { -2 } else { 2 };
                leaf.slice(s![1.., .., ..;step]).into()
            }
        }
    }

    /// Perturbs the values until no L1 residual of the seeded head of `config` is near zero.
    ///
    /// The gradient of `|x|` is discontinuous at zero, so two correct implementations can differ there.
    pub fn perturb_small_residuals(mut self, config: &CssrHeadConfig) -> Self {
        if config.distance != Distance::L1 {
            return self;
        }
        let min_residual =
            if uses_tensor_cores() { MIN_TENSOR_CORE_RESIDUAL } else { MIN_RESIDUAL };
        let head = config.init(&Device::flex()).unwrap();
        let encoder = read_f64(head.encoder.val());
        let decoder = read_f64(head.decoder.val());
        for indices in self.list_pixel_indices() {
            for perturbation_count in 0.. {
                let pixel: Vec<_> =
                    indices.iter().map(|&index| f64::from(self.values[index])).collect();
                let indices_to_perturb: BTreeSet<_> =
                    (compute_residuals(&pixel, &encoder, &decoder, config.classes).iter())
                        .flat_map(|residuals| residuals.iter().zip(&indices))
                        .filter(|(residual, _)| residual.abs() < min_residual)
                        .map(|(_, &index)| index)
                        .collect();
                if indices_to_perturb.is_empty() {
                    break;
                }
                assert!(
                    perturbation_count < MAX_PERTURBATIONS,
                    "a residual is below {min_residual} after {MAX_PERTURBATIONS} perturbations"
                );
                for index in indices_to_perturb {
                    self.values[index] += 3.0 * min_residual as f32;
                }
            }
        }
        self
    }

    /// For each pixel that is not padding, the index in `values` of each channel.
    fn list_pixel_indices(&self) -> Vec<Vec<usize>> {
        // One-based, since the layout fills padding with zeros.
        let positions = (1..=self.values.len()).map(|position| position as f32).collect();
        let features = self.apply_layout(create_f32_tensor(positions, self.shape, &Device::flex()));
        let [_, channels, _] = features.dims();
        read_f64(features.pixels().values.clone().swap_dims(1, 2))
            .chunks(channels)
            .filter(|positions| positions[0] > 0.0)
            .map(|positions| positions.iter().map(|&position| position as usize - 1).collect())
            .collect()
    }
}
