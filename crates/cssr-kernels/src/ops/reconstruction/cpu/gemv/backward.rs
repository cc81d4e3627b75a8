//! The GEMV backward pass, with the formulas of the [tiled one](super::super::backward).

use crate::cpu::{self, Buffer, Kernel, Lanes, Simd, Strided, copy_block};
use crate::ops::reconstruction::cpu::backward::compute_grad_residual;
use crate::ops::reconstruction::cpu::problem::{BackwardInputs, Problem};

/// Returns the gradient of the features, if required, then those of the encoder and the decoder.
pub fn compute_gradients(
    problem: &Problem,
    inputs: BackwardInputs,
) -> (Option<Buffer>, [Buffer; 2]) {
    let &Problem { class_count, channels, latent_dim, options, .. } = problem;
    let features = problem.pack_feature_rows();
    let [thread_count, classes_per_job] = problem.partition_classes(4);
    let weight_len = channels * latent_dim;
    let mut grad_weights = [(); 2].map(|()| Buffer::scratch(class_count * weight_len));
    let grad_features_len = usize::from(options.needs_grad_features) * features.len();
    let job_count = class_count.div_ceil(classes_per_job);
    let mut feature_partials: Vec<_> =
        (0..job_count).map(|_| Buffer::zeros(grad_features_len)).collect();
    let [encoder_chunks, decoder_chunks] =
        grad_weights.each_mut().map(|grad| grad.chunks_mut(classes_per_job * weight_len));
    cpu::for_each(
        thread_count,
        encoder_chunks.zip(decoder_chunks).zip(&mut feature_partials).enumerate(),
        || problem.padded_dims().map(|dim| Buffer::zeros(problem.total_pixels() * dim)),
        |scratch, (job_index, ((grad_encoder, grad_decoder), grad_features))| {
            cpu::dispatch(BackwardKernel {
                problem,
                inputs,
                first_class: job_index * classes_per_job,
                features: &features,
                scratch,
                grad_features,
                grad_encoder,
                grad_decoder,
            });
        },
    );
    let grad_features = options
        .needs_grad_features
        .then(|| unpack_grad_features(problem, &cpu::sum_buffers(feature_partials)));
    (grad_features, grad_weights)
}

/// Converts `rows` from `[pixel][padded channel]` to `[batch, channels, pixels]`.
fn unpack_grad_features(problem: &Problem, rows: &[f32]) -> Buffer {
    let [batch_size, channels, pixel_count] = problem.features.dims;
    let [_, padded_channels] = problem.padded_dims();
    let mut grad_features = Buffer::scratch(batch_size * channels * pixel_count);
    let sources = rows.chunks(pixel_count * padded_channels);
    for (source, target) in sources.zip(grad_features.chunks_mut(channels * pixel_count)) {
        copy_block(
            Strided::column_major(source, padded_channels),
            Strided::row_major(target, pixel_count),
            [channels, pixel_count],
        );
    }
    grad_features
}

struct BackwardKernel<'a> {
    problem: &'a Problem<'a>,
    inputs: BackwardInputs<'a>,
    first_class: usize,
    /// `[pixel][padded channel]`.
    features: &'a [f32],
    /// `grad_hidden` and `grad_residual`, each `[pixel][padded dimension]`.
    scratch: &'a mut [Buffer; 2],
    /// Has the layout of `features`. Empty if the features need no gradient.
    grad_features: &'a mut [f32],
    grad_encoder: &'a mut [f32],
    grad_decoder: &'a mut [f32],
}

impl Kernel for BackwardKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self {
            problem,
            inputs,
            first_class,
            features,
            scratch,
            grad_features,
            grad_encoder,
            grad_decoder,
        } = self;
        let &Problem { channels, latent_dim, options, .. } = problem;
        let width = Lanes::<S>::COUNT;
        let [latent_stride, channel_stride] = problem.padded_dims();
        let pixel_count = problem.features.dims[2];
        let [grad_hidden, grad_residual] = scratch.each_mut().map(|buffer| &mut buffer[..]);
        let weight_len = channels * latent_dim;
        let grad_weights =
            grad_encoder.chunks_mut(weight_len).zip(grad_decoder.chunks_mut(weight_len));
        for (class, (grad_encoder, grad_decoder)) in (first_class..).zip(grad_weights) {
            let latent = &inputs.latents[class * grad_hidden.len()..][..grad_hidden.len()];
            let residual_rows = inputs.signs[class * grad_residual.len()..].chunks(channel_stride);
            for (pixel, (residual_row, grad_row)) in
                residual_rows.zip(grad_residual.chunks_mut(channel_stride)).enumerate()
            {
                let origin = [pixel / pixel_count, class, pixel % pixel_count];
                let grad_error = Lanes::splat(simd, inputs.grad_errors.matrix_at(origin).data[0]);
                for (residual, target) in
                    residual_row.chunks_exact(width).zip(grad_row.chunks_exact_mut(width))
                {
                    compute_grad_residual(
                        Lanes::load(simd, residual),
                        grad_error,
                        options.distance,
                    )
                    .store(target);
                }
            }

            let decoder = problem.decoder.matrix_at([class, 0, 0]);
            for (unit, target) in grad_decoder.chunks_exact_mut(channels).enumerate() {
                for (index, grad_row) in
                    (unit..).step_by(latent_stride).zip(grad_residual.chunks_exact(channel_stride))
                {
                    let grad_latent = dot_row(simd, decoder, unit, &grad_row[..channels]);
                    grad_hidden[index] = grad_latent - grad_latent * latent[index] * latent[index];
                }
                let strides = [latent_stride, channel_stride];
                sum_weighted_rows(simd, [&latent[unit..], grad_residual], strides, target);
            }

            let encoder = problem.encoder.matrix_at([class, 0, 0]);
            for (channel, target) in grad_encoder.chunks_exact_mut(latent_dim).enumerate() {
                let strides = [channel_stride, latent_stride];
                sum_weighted_rows(simd, [&features[channel..], grad_hidden], strides, target);
                let mut index = channel;
                for grad_row in grad_hidden.chunks_exact(latent_stride) {
                    if let Some(grad_feature) = grad_features.get_mut(index) {
                        *grad_feature += dot_row(simd, encoder, channel, &grad_row[..latent_dim])
                            - grad_residual[index];
                    }
                    index += channel_stride;
                }
            }
        }
    }
}

/// The dot product of `matrix[row]` and `vector`.
#[inline(always)]
fn dot_row<S: Simd>(simd: S, matrix: Strided<&[f32]>, row: usize, vector: &[f32]) -> f32 {
    let width = Lanes::<S>::COUNT;
    let mut sum = Lanes::splat(simd, 0.0);
    for (lhs, rhs) in
        matrix.skip_rows(row).data[..vector.len()].chunks(width).zip(vector.chunks(width))
    {
        sum = Lanes::load_partial(simd, lhs).mul_add(Lanes::load_partial(simd, rhs), sum);
    }
    sum.reduce_sum()
}

/// `target = Σ factors[pixel · factor_stride] · rows[pixel · row_stride..]` over the pixels.
#[inline(always)]
fn sum_weighted_rows<S: Simd>(
    simd: S,
    [factors, rows]: [&[f32]; 2],
    [factor_stride, row_stride]: [usize; 2],
    target: &mut [f32],
) {
    let width = Lanes::<S>::COUNT;
    for (column, target) in (0..).step_by(width).zip(target.chunks_mut(width)) {
        let mut sum = Lanes::splat(simd, 0.0);
        let mut factor_offset = 0;
        let mut row_offset = column;
        while row_offset < rows.len() {
            let factor = Lanes::splat(simd, factors[factor_offset]);
            sum = factor.mul_add(Lanes::load(simd, &rows[row_offset..]), sum);
            factor_offset += factor_stride;
            row_offset += row_stride;
        }
        sum.store_partial(target);
    }
}
