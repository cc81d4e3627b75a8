//! The fused CPU kernels. A Gram matrix is computed one register tile at a time, and never stored.

mod accumulate;
mod embeddings;
mod powers;
mod samples;
mod score;

use burn::backend::{Flex, TensorMetadata, flex::FlexTensor};

use super::{GramKernels, Options};
use crate::cpu::{self, Contiguous, View};
use samples::sort_by_class;

impl GramKernels for Flex {
    fn gram_score(
        mut features: FlexTensor,
        classes: FlexTensor,
        templates: FlexTensor,
        options: Options,
    ) -> FlexTensor {
        let features = View::new(&mut features);
        let [batch_size, _, pixel_count] = features.dims;
        let samples = sort_by_class(classes, options.first_class, templates.shape()[0]);
        let templates = Contiguous::new(templates);
        let partial_scores = if pixel_count == 1 {
            embeddings::compute_scores(&features, &samples, templates.values())
        } else {
            score::compute_partial_scores(&features, &samples, templates.values(), options)
        };
        let mut scores = vec![0.0; batch_size];
        for (sample, partial_score) in samples.iter().cycle().zip(partial_scores) {
            scores[sample.batch_index] += partial_score;
        }
        cpu::create_flex_tensor(scores, [batch_size])
    }

    fn gram_add(
        mut features: FlexTensor,
        pixel_weights: FlexTensor,
        classes: FlexTensor,
        magnitudes: FlexTensor,
        grams: FlexTensor,
        options: Options,
    ) -> (FlexTensor, FlexTensor) {
        let samples = sort_by_class(classes, options.first_class, magnitudes.shape()[0]);
        let pixel_weights = options.has_pixel_weights.then(|| Contiguous::new(pixel_weights));
        let mut magnitudes = Contiguous::new(magnitudes);
        let mut grams = Contiguous::new(grams);
        accumulate::accumulate_sums(
            &View::new(&mut features),
            pixel_weights.as_ref().map(Contiguous::values),
            &samples,
            magnitudes.values_mut(),
            if options.has_grams { grams.values_mut() } else { &mut [] },
            options,
        );
        (magnitudes.into_tensor(), grams.into_tensor())
    }
}
