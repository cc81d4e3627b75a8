//! What the default head adds to the paper's, so that it trains with any optimizer and width.

use std::sync::Arc;

use burn::config::Config;
use burn::module::{Module, Param};
use burn::tensor::{IndexingUpdateOp, Int, Tensor, TensorData};
use cssr_kernels::Distance;
use cssr_kernels::tensor::{cast_if_needed, create_f32_tensor};

use super::options::Variant;
use super::output::LogitAdjustment;

/// The slope of an anchored encoder, which keeps `tanh` nearly linear for features up to about 5.
const ANCHOR_GAIN: f64 = 0.1;
/// The linear term's input has at most this squared norm, for features of mean square 1.
const MAX_LINEAR_SQUARED_NORM: f64 = 128.0;
/// Added to the mean square of the mean pixel, which bounds the gradient of all-zero features.
const MIN_MEAN_SQUARE: f64 = 1e-6;

/// Configures the default form of a [`CssrHead`](super::CssrHead).
///
/// Each autoencoder starts as the identity on its own subset of the channels, its *anchor*, and the
/// parameters are a scaled offset from that. The logits also have a linear term, and grow only
/// with the square root of the features' scale.
#[derive(Config, Debug, PartialEq, Copy)]
pub struct HybridConfig {
    /// The logit scale is `γ · reference_latent / anchored units`, so that it suits any width.
    #[config(default = 32.0)]
    pub reference_latent: f64,
    /// The factor from the parameters to the autoencoders' weights. At the default, a step of Adam
    /// moves the logits about as far as it moves those of a linear layer.
    #[config(default = 0.03)]
    pub offset_scale: f64,
}

/// The anchors and the linear term.
#[derive(Module, Debug)]
pub struct Hybrid {
    /// `[channels, classes]`.
    pub weight: Param<Tensor<2>>,
    /// `[1, classes]`.
    pub bias: Param<Tensor<2>>,
    /// Row-major `[classes, anchored units]`.
    #[module(skip)]
    anchor_channels: Arc<[i32]>,
    #[module(skip)]
    config: HybridConfig,
}

impl Hybrid {
    pub(super) fn new(
        config: HybridConfig,
        weight: Param<Tensor<2>>,
        bias: Param<Tensor<2>>,
        latent: usize,
    ) -> Self {
        let [channels, class_count] = weight.dims();
        // Subsets of more than half of the channels would be less distinct.
        let unit_count = latent.min(channels.div_ceil(2));
        let anchor_channels = assign_channels(channels, class_count, unit_count).into();
        Self { weight, bias, anchor_channels, config }
    }

    fn count_anchored_units(&self) -> usize {
        self.anchor_channels.len() / self.weight.dims()[1]
    }

    /// The factor of γ in the logit scale.
    pub(super) fn gamma_factor(&self) -> f64 {
        self.config.reference_latent / self.count_anchored_units() as f64
    }

    /// From the offsets `[classes, channels, latent]` and `[classes, latent, channels]` to the weights.
    pub(super) fn add_anchors(&self, offsets: [Tensor<3>; 2], variant: Variant) -> [Tensor<3>; 2] {
        let [encoder, decoder] = offsets;
        let [class_count, channels, latent] = encoder.dims();
        let unit_count = self.count_anchored_units();
        let add_anchor =
            |offset: Tensor<3>, gain: f64, [channel_stride, unit_stride]: [usize; 2]| {
                let indices = self.anchor_channels.iter().enumerate().map(|(index, &channel)| {
                    let class_start = index / unit_count * channels * latent;
                    let unit = index % unit_count;
                    (class_start + channel as usize * channel_stride + unit * unit_stride) as i32
                });
                let shape = [class_count * unit_count];
                let device = offset.device();
                let indices = TensorData::new(indices.collect(), shape);
                let gains = create_f32_tensor(vec![gain as f32; shape[0]], shape, &device);
                let gains = cast_if_needed(gains, offset.dtype());
                let dims = offset.dims();
                (offset.flatten::<1>(0, 2) * self.config.offset_scale)
                    .scatter(
                        0,
                        Tensor::<1, Int>::from_data(indices, &device),
                        gains,
                        IndexingUpdateOp::Add,
                    )
                    .reshape(dims)
            };
        // A negated identity doubles the error on the anchor, which RCSSR rewards.
        let decoder_gain = if variant == Variant::Cssr { 1.0 } else { -1.0 } / ANCHOR_GAIN;
        [
            add_anchor(encoder, ANCHOR_GAIN, [latent, 1]),
            add_anchor(decoder, decoder_gain, [1, channels]),
        ]
    }

    /// The linear term and the normalisation of the logits, from the mean pixels `pooled`.
    pub(super) fn compute_adjustment(
        &self,
        pooled: Tensor<2>,
        distance: Distance,
    ) -> LogitAdjustment {
        let dtype = pooled.dtype();
        let mean_square = pooled.clone().square().mean_dim(1) + MIN_MEAN_SQUARE;
        // Full normalisation would remove the incentive to give known samples large features.
        let scales = mean_square.clone().powf_scalar(-0.25);
        // To keep SGD stable, the input is centred, which removes the loss's largest curvature, and
        // its norm is bounded.
        let gain = (MAX_LINEAR_SQUARED_NORM / self.weight.dims()[0] as f64).min(1.0).sqrt();
        let inputs = (pooled.clone() - pooled.mean_dim(1)) * (scales.clone() * gain);
        let [weight, bias] =
            [&self.weight, &self.bias].map(|part| cast_if_needed(part.val(), dtype));
        LogitAdjustment {
            error_scales: match distance {
                Distance::L1 => scales,
                Distance::SquaredL2 => mean_square.powf_scalar(-0.75),
            },
            offsets: inputs.matmul(weight) + bias,
        }
    }
}

/// Gives each class `unit_count` distinct channels: disjoint subsets of one permutation of the
/// channels after another. Saved weights are offsets from the result, so it must never change, and
/// it uses no library's generator.
fn assign_channels(channels: usize, class_count: usize, unit_count: usize) -> Vec<i32> {
    let used_count = channels / unit_count * unit_count;
    let permute_channels = |round: u64| {
        let mut permutation: Vec<_> = (0..channels as i32).collect();
        permutation.sort_by_cached_key(|&channel| hash_splitmix64(round << 32 | channel as u64));
        permutation.into_iter().take(used_count)
    };
    (0..).flat_map(permute_channels).take(class_count * unit_count).collect()
}

fn hash_splitmix64(value: u64) -> u64 {
    let mix = |value: u64, shift: u32, factor: u64| (value ^ (value >> shift)).wrapping_mul(factor);
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(value, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn hash_matches_the_published_sequence() {
        assert_eq!(hash_splitmix64(0), 0xe220_a839_7b1d_cdaf);
    }

    #[test]
    fn anchors_are_disjoint_while_the_channels_suffice() {
        let channels = assign_channels(100, 9, 30);
        for classes in channels.chunks(90) {
            assert_eq!(classes.iter().collect::<HashSet<_>>().len(), 90);
        }
        assert_ne!(channels[..90], channels[90..180]);
    }
}
