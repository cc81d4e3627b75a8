//! The tiled backward pass. `grad_hidden` is the gradient before the `tanh`:
//!
//! ```text
//! grad_hidden   = (decoder · grad_residual) ⊙ (1 − latent²)
//! grad_features = encoder · grad_hidden − grad_residual
//! grad_encoder  = features · grad_hiddenᵀ
//! grad_decoder  = latent · grad_residualᵀ
//! ```

use std::ops::Range;

use super::problem::{BackwardInputs, MAX_TILES_PER_BLOCK, Prefetcher, Problem, SIGN_MASK};
use crate::Distance;
use crate::cpu::{self, Buffer, Kernel, Lanes, Simd, Strided, copy_block, for_each_row, matmul};
use crate::tensor::split_range;

/// Transposing a matrix costs about as much as multiplying it by this many rows.
const TRANSPOSE_COST_IN_ROWS: usize = 4;

/// Returns the gradient of the features, if required, then those of the encoder and the decoder.
pub fn compute_gradients(
    problem: &Problem,
    inputs: BackwardInputs,
) -> (Option<Buffer>, [Buffer; 2]) {
    let &Problem { class_count, channels, latent_dim, width, tile_count, options, .. } = problem;
    let grad_tile_len = usize::from(options.needs_grad_features) * channels * width;
    let weight_len = channels * latent_dim;
    let thread_count = cpu::choose_thread_count(4 * problem.count_multiply_adds());

    // Threads that share classes need private weight gradients, and threads that share pixels need
    // private feature gradients, so split along the axis whose private copies are smaller.
    let splits_classes = 2 * class_count * latent_dim > tile_count * width;
    let class_group_count = if splits_classes {
        thread_count.min(class_count)
    } else {
        thread_count.div_ceil(tile_count)
    };
    let class_ranges = split_range(class_count, class_count.div_ceil(class_group_count));
    let tile_ranges =
        split_range(tile_count, tile_count.div_ceil(thread_count / class_ranges.len()));
    let mut feature_partials: Vec<_> =
        class_ranges.clone().map(|_| Buffer::scratch(tile_count * grad_tile_len)).collect();
    let allocate_weight_partials = || -> Vec<_> {
        tile_ranges.clone().map(|_| Buffer::scratch(class_count * weight_len)).collect()
    };
    let mut encoder_partials = allocate_weight_partials();
    let mut decoder_partials = allocate_weight_partials();

    let mut remaining_features: Vec<_> =
        feature_partials.iter_mut().map(|partial| &mut partial[..]).collect();
    let weight_partials = encoder_partials.iter_mut().zip(&mut decoder_partials);
    let mut jobs = Vec::new();
    for (tiles, (encoder_partial, decoder_partial)) in tile_ranges.zip(weight_partials) {
        let mut remaining_encoder = &mut encoder_partial[..];
        let mut remaining_decoder = &mut decoder_partial[..];
        for (classes, remaining) in class_ranges.clone().zip(&mut remaining_features) {
            let grad_weights_len = classes.len() * weight_len;
            jobs.push(BackwardKernel {
                problem,
                inputs,
                grad_features: cpu::split_off_front(remaining, tiles.len() * grad_tile_len),
                grad_encoder: cpu::split_off_front(&mut remaining_encoder, grad_weights_len),
                grad_decoder: cpu::split_off_front(&mut remaining_decoder, grad_weights_len),
                tiles: tiles.clone(),
                classes,
            });
        }
    }
    cpu::for_each(thread_count, jobs.into_iter(), || (), |(), job| cpu::dispatch(job));

    let grad_features = options
        .needs_grad_features
        .then(|| unpack_grad_features(problem, &cpu::sum_buffers(feature_partials)));
    (grad_features, [encoder_partials, decoder_partials].map(cpu::sum_buffers))
}

/// Converts `tiles` from `[tile][channel][lane]` to `[batch, channels, pixels]`.
fn unpack_grad_features(problem: &Problem, tiles: &[f32]) -> Buffer {
    let [batch_size, channels, pixel_count] = problem.features.dims;
    let width = problem.width;
    let mut grad_features = Buffer::scratch(batch_size * channels * pixel_count);
    let samples_per_job = (8 * width).div_ceil(pixel_count);
    cpu::for_each(
        cpu::choose_thread_count(32 * tiles.len()),
        grad_features.chunks_mut(samples_per_job * channels * pixel_count).enumerate(),
        || (),
        |(), (job_index, target)| {
            let get_tile =
                |tile: usize| Strided::row_major(&tiles[tile * channels * width..], width);
            let first_sample = job_index * samples_per_job;
            cpu::unpack_tiles(get_tile, [first_sample, channels, pixel_count], width, target);
        },
    );
    grad_features
}

/// Computes the partial gradients of a range of classes on a range of tiles.
struct BackwardKernel<'a> {
    problem: &'a Problem<'a>,
    inputs: BackwardInputs<'a>,
    tiles: Range<usize>,
    classes: Range<usize>,
    /// Empty if the features need no gradient.
    grad_features: &'a mut [f32],
    grad_encoder: &'a mut [f32],
    grad_decoder: &'a mut [f32],
}

impl Kernel for BackwardKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { problem, inputs, .. } = self;
        let &Problem { channels, latent_dim, .. } = problem;
        let width = Lanes::<S>::COUNT;
        let tile_len = channels * width;
        let latent_len = latent_dim * width;
        let weight_len = channels * latent_dim;
        let max_tiles_per_block = self.classes.len().clamp(4, MAX_TILES_PER_BLOCK);
        let block_count = self.tiles.len().div_ceil(max_tiles_per_block);
        let tiles_per_block = self.tiles.len().div_ceil(block_count);
        // Both weight gradients are accumulated in one layout, the one with fewer idle lanes.
        let vectorizes_latent = channels * latent_dim.next_multiple_of(width)
            <= (latent_dim.next_multiple_of(ROWS) + TRANSPOSE_COST_IN_ROWS)
                * channels.next_multiple_of(width);

        let scratch_lens = [
            tiles_per_block * tile_len,
            tiles_per_block * width,
            tile_len,
            latent_len,
            width * width,
            weight_len,
        ];
        let mut scratch = Buffer::scratch(scratch_lens.iter().sum());
        let mut remaining_scratch = &mut scratch[..];
        let [packed_features, packed_grad_errors, grad_residual, grad_hidden, panel, staging] =
            scratch_lens.map(|len| cpu::split_off_front(&mut remaining_scratch, len));
        panel.fill(0.0);

        let mut grad_blocks = self.grad_features.chunks_mut(tiles_per_block * tile_len);
        for first_tile in self.tiles.clone().step_by(tiles_per_block) {
            let grad_block = grad_blocks.next().unwrap_or_default();
            grad_block.fill(0.0);
            let tiles = first_tile..self.tiles.end.min(first_tile + tiles_per_block);
            cpu::pack_tiles(&problem.features, 0..channels, tiles.clone(), width, packed_features);
            for class in self.classes.clone() {
                let encoder = problem.encoder.matrix_at([class, 0, 0]);
                let decoder = problem.decoder.matrix_at([class, 0, 0]);
                cpu::pack_tiles(
                    &inputs.grad_errors,
                    class..class + 1,
                    tiles.clone(),
                    width,
                    packed_grad_errors,
                );
                let weight_offset = (class - self.classes.start) * weight_len;
                let grad_encoder = &mut self.grad_encoder[weight_offset..][..weight_len];
                let grad_decoder = &mut self.grad_decoder[weight_offset..][..weight_len];
                if first_tile == self.tiles.start {
                    grad_encoder.fill(0.0);
                    grad_decoder.fill(0.0);
                }
                let mut prefetcher =
                    problem.create_prefetcher(class, ROWS.div_ceil(2 * latent_dim.div_ceil(width)));
                let mut grad_tiles = grad_block.chunks_exact_mut(tile_len);
                let feature_tiles = packed_features.chunks_exact(tile_len).take(tiles.len());
                for (tile, features) in feature_tiles.enumerate() {
                    let slot = problem.get_slot_index(class, first_tile + tile);
                    let grad_error = Lanes::load(simd, &packed_grad_errors[tile * width..]);
                    let latent = &inputs.latents[slot * latent_len..][..latent_len];
                    let signs_len = problem.sign_row_count * width;
                    if let Some(signs) = inputs.signs.get(slot * signs_len..(slot + 1) * signs_len)
                        && !signs[signs_len - width..].contains(&0.0)
                    {
                        apply_signs::<S, ROWS>(simd, signs, grad_error, grad_residual);
                    } else {
                        recompute_grad_residual::<S, ROWS>(
                            simd,
                            decoder,
                            latent,
                            features,
                            problem.options.distance,
                            grad_error,
                            grad_residual,
                        );
                    }
                    compute_grad_hidden::<S, ROWS>(
                        simd,
                        decoder,
                        grad_residual,
                        latent,
                        grad_hidden,
                    );
                    if let Some(grad_tile) = grad_tiles.next() {
                        accumulate_grad_features::<S, ROWS>(
                            simd,
                            encoder,
                            grad_hidden,
                            grad_residual,
                            grad_tile,
                        );
                    }
                    for (channel_rows, latent_rows, grad_weights) in [
                        (&*grad_residual, latent, &mut *grad_decoder),
                        (features, grad_hidden, grad_encoder),
                    ] {
                        let operands = if vectorizes_latent {
                            [channel_rows, latent_rows]
                        } else {
                            [latent_rows, channel_rows]
                        };
                        accumulate_grad_weights::<S, ROWS>(
                            simd,
                            operands,
                            panel,
                            grad_weights,
                            &mut prefetcher,
                        );
                    }
                }
                // One of the two gradients was accumulated transposed.
                if tiles.end == self.tiles.end {
                    let (grad_weights, [row_count, column_count]) = if vectorizes_latent {
                        (grad_decoder, [channels, latent_dim])
                    } else {
                        (grad_encoder, [latent_dim, channels])
                    };
                    staging.copy_from_slice(grad_weights);
                    copy_block(
                        Strided::row_major(staging, column_count),
                        Strided::column_major(grad_weights, row_count),
                        [row_count, column_count],
                    );
                }
            }
        }
    }
}

/// `grad_residual = sign(residual) · grad_error`, from the saved sign bits.
#[inline(always)]
fn apply_signs<S: Simd, const ROWS: usize>(
    simd: S,
    signs: &[f32],
    grad_error: Lanes<S>,
    grad_residual: &mut [f32],
) {
    let width = Lanes::<S>::COUNT;
    let channels_per_word = 32 / ROWS * ROWS;
    for (words, rows) in
        signs.chunks_exact(width).zip(grad_residual.chunks_mut(channels_per_word * width))
    {
        let mut sign_bits = Lanes::load(simd, words);
        for row in rows.chunks_exact_mut(width) {
            ((sign_bits & SIGN_MASK) ^ grad_error).store(row);
            sign_bits = sign_bits << 1;
        }
    }
}

/// Computes `grad_residual` by decoding `latent` again. The sign bits do not suffice for the squared
/// distance, or for a tile in which a residual is exactly zero.
#[inline(always)]
fn recompute_grad_residual<S: Simd, const ROWS: usize>(
    simd: S,
    decoder: Strided<&[f32]>,
    latent: &[f32],
    features: &[f32],
    distance: Distance,
    grad_error: Lanes<S>,
    grad_residual: &mut [f32],
) {
    for_each_row!(simd, ROWS, decoder.transposed(), latent, grad_residual, |row, value, target| {
        let residual = value - Lanes::load(simd, &features[row * Lanes::<S>::COUNT..]);
        compute_grad_residual(residual, grad_error, distance).store(target);
    });
}

/// The derivative of `distance` at `residual`, times `grad_error`.
#[inline(always)]
pub fn compute_grad_residual<S: Simd>(
    residual: Lanes<S>,
    grad_error: Lanes<S>,
    distance: Distance,
) -> Lanes<S> {
    let zero = residual.splat_like(0.0);
    match distance {
        Distance::L1 => {
            residual.abs().select_greater(zero, (residual & SIGN_MASK) ^ grad_error, zero)
        }
        Distance::SquaredL2 => (residual + residual) * grad_error,
    }
}

#[inline(always)]
fn compute_grad_hidden<S: Simd, const ROWS: usize>(
    simd: S,
    decoder: Strided<&[f32]>,
    grad_residual: &[f32],
    latent: &[f32],
    grad_hidden: &mut [f32],
) {
    for_each_row!(simd, ROWS, decoder, grad_residual, grad_hidden, |row, grad_latent, target| {
        let latent = Lanes::load(simd, &latent[row * Lanes::<S>::COUNT..]);
        (grad_latent - grad_latent * latent * latent).store(target);
    });
}

#[inline(always)]
fn accumulate_grad_features<S: Simd, const ROWS: usize>(
    simd: S,
    encoder: Strided<&[f32]>,
    grad_hidden: &[f32],
    grad_residual: &[f32],
    grad_features: &mut [f32],
) {
    for_each_row!(simd, ROWS, encoder, grad_hidden, grad_features, |row, value, target| {
        (value - Lanes::load(simd, &grad_residual[row * Lanes::<S>::COUNT..])).add_to(target);
    });
}

/// Adds `lhs · rhsᵀ`, a reduction over the pixels of a tile, to the row-major `grad_weights`.
///
/// `panel` is `[width, width]` scratch space for a transposed block of `rhs`.
#[inline(always)]
fn accumulate_grad_weights<S: Simd, const ROWS: usize>(
    simd: S,
    [lhs, rhs]: [&[f32]; 2],
    panel: &mut [f32],
    grad_weights: &mut [f32],
    prefetcher: &mut Prefetcher,
) {
    let width = Lanes::<S>::COUNT;
    let n = rhs.len() / width;
    for (column, rhs) in (0..).step_by(width).zip(rhs.chunks(width * width)) {
        let shape = [rhs.len() / width, width];
        copy_block(
            Strided::row_major(rhs, width),
            Strided::column_major(&mut *panel, width),
            shape,
        );
        for (lhs, grad_rows) in lhs.chunks(ROWS * width).zip(grad_weights.chunks_mut(ROWS * n)) {
            let m = lhs.len() / width;
            prefetcher.prefetch_next_chunk();
            let values =
                matmul::<S, ROWS>(simd, Strided::row_major(lhs, width), [m, width], panel, width);
            for (row, value) in values.into_iter().enumerate() {
                if row < m {
                    let target = &mut grad_rows[row * n..][column..n];
                    (value + Lanes::load_partial(simd, target)).store_partial(target);
                }
            }
        }
    }
}
