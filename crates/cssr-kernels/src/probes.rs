//! The small input on which each GPU kernel is [verified](crate::verification).

use burn::tensor::Tensor;

use crate::ops::{gram, loss, reconstruction, summary};
use crate::verification::{Probe, collect_outputs, create_input, create_labels};
use crate::{Distance, PixelLogits, PixelMap};

/// The sizes span several tiles, and are not multiples of one.
pub const RECONSTRUCTION: Probe = Probe {
    name: "reconstruction",
    run: |device| {
        let features = create_input([5, 70, 27], device);
        let weights = [create_input([3, 70, 20], device), create_input([3, 20, 70], device)];
        let [encoder, decoder] = weights.clone().map(|weight| weight * 0.2);
        let errors =
            reconstruction::compute_errors(features.clone(), encoder, decoder, Distance::L1);
        collect_outputs(errors, features, &weights)
    },
};

pub const LOSS: Probe = Probe {
    name: "loss",
    run: |device| {
        let values = create_input([5, 3, 9], device);
        let loss =
            loss::compute_mean_loss(create_logits(values.clone()), create_labels(5, 3, device));
        collect_outputs::<1, 3, 1>(loss * 2.0, values, &[])
    },
};

pub const SUMMARY: Probe = Probe {
    name: "summary",
    run: |device| {
        let features = PixelMap { values: create_input([5, 70, 9], device), weights: None };
        let errors = create_input([5, 3, 9], device);
        let means = create_input([3, 70], device).abs();
        let logits = create_logits(errors.clone());
        let (_, table) = summary::summarize(&features, logits, errors, Some(means), Some(0.1));
        table.iter_dim(1).map(|column| column.reshape([-1])).collect()
    },
};

pub const GRAM: Probe = Probe {
    name: "Gram",
    run: |device| {
        let features = PixelMap { values: create_input([5, 70, 9], device).abs(), weights: None };
        let labels = create_labels(5, 2, device);
        let zeros = gram::ClassSums {
            first_class: 0,
            magnitudes: Tensor::zeros([2, 71], device),
            grams: Some((Tensor::zeros([2, 70, 70], device), 8.0)),
        };
        let sums = zeros.accumulate(&features, labels.clone());
        let templates = sums.grams.expect("the sums have Gram matrices").0.triu(0);
        let scores = gram::compute_scores(&features, labels, &templates, 0, 8.0);
        vec![sums.magnitudes.reshape([-1]), templates.reshape([-1]), scores]
    },
};

#[cfg(feature = "backbone")]
pub const CONVOLUTION: Probe = Probe {
    name: "convolution",
    run: |device| {
        use crate::ops::{activation_dtype, convolution};
        let maps = create_input([2, 9, 9, 16], device);
        let kernel = create_input([144, 24], device);
        let window = convolution::Window { size: 3, stride: 1 };
        let input = maps.clone().cast(activation_dtype(device));
        collect_outputs(convolution::convolve(input, kernel.clone(), window), maps, &[kernel])
    },
};

#[cfg(feature = "backbone")]
pub const NORM: Probe = Probe {
    name: "batch normalisation",
    run: |device| {
        use crate::ops::{activation_dtype, norm};
        let maps = create_input([2, 9, 9, 16], device);
        let affine = create_input([2, 16], device);
        let epilogue = norm::NormEpilogue { negative_slope: 0.5, pool_size: 1 };
        let input = maps.clone().cast(activation_dtype(device));
        let (output, _) =
            norm::batch_norm(input, affine.clone(), Tensor::ones([2, 16], device), epilogue);
        collect_outputs(output, maps, &[affine])
    },
};

fn create_logits(values: Tensor<3>) -> PixelLogits {
    PixelLogits { unscaled: PixelMap { values, weights: None }, scale: -2.0 }
}
