//! The tiled forward pass.

use std::ops::Range;

use super::problem::{Prefetcher, Problem, SIGN_MASK};
use crate::Distance;
use crate::cpu::{self, Buffer, Kernel, Lanes, Simd, Strided, for_each_row, matmul};
use crate::tensor::split_range;

/// Returns the errors, then the latent values and the sign bits if the backward pass needs them.
pub fn compute_errors(problem: &Problem) -> [Buffer; 3] {
    let &Problem { class_count, channels, latent_dim, options, .. } = problem;
    let &Problem { width, tile_count, tiles_per_block, .. } = problem;
    let saves_signs = options.save_for_backward && options.distance == Distance::L1;
    let latents_per_slot = usize::from(options.save_for_backward) * latent_dim * width;
    let signs_per_slot = usize::from(saves_signs) * problem.sign_row_count * width;
    let [mut errors, mut latents, mut signs] = [width, latents_per_slot, signs_per_slot]
        .map(|slot_len| Buffer::scratch(class_count * tile_count * slot_len));

    let thread_count = cpu::choose_thread_count(2 * problem.count_multiply_adds());
    let class_group_count = (8 * thread_count).div_ceil(tile_count.div_ceil(tiles_per_block));
    let mut remaining_errors = &mut errors[..];
    let mut remaining_latents = &mut latents[..];
    let mut remaining_signs = &mut signs[..];
    let mut jobs = Vec::new();
    for tiles in split_range(tile_count, tiles_per_block) {
        for classes in split_range(class_count, class_count.div_ceil(class_group_count)) {
            let slot_count = classes.len() * tiles.len();
            jobs.push(Job {
                errors: cpu::split_off_front(&mut remaining_errors, slot_count * width),
                latents: cpu::split_off_front(
                    &mut remaining_latents,
                    slot_count * latents_per_slot,
                ),
                signs: cpu::split_off_front(&mut remaining_signs, slot_count * signs_per_slot),
                tiles: tiles.clone(),
                classes,
            });
        }
    }
    cpu::for_each(
        thread_count,
        jobs.into_iter(),
        || Scratch {
            packed_features: Buffer::scratch(tiles_per_block * channels * width),
            packed_tiles: 0..0,
            latent: Buffer::scratch(latent_dim * width),
        },
        |Scratch { packed_features, packed_tiles, latent }, job| {
            let is_packed = std::mem::replace(packed_tiles, job.tiles.clone()) == job.tiles;
            cpu::dispatch(ForwardKernel { problem, job, packed_features, is_packed, latent });
        },
    );

    let [batch_size, _, pixel_count] = problem.features.dims;
    let mut unpacked_errors = Buffer::scratch(batch_size * class_count * pixel_count);
    let get_tile = |tile: usize| {
        let first_slot = problem.get_slot_index(0, tile);
        let class_stride = problem.get_slot_index(1, tile) - first_slot;
        Strided::row_major(&errors[first_slot * width..], class_stride * width)
    };
    cpu::unpack_tiles(get_tile, [0, class_count, pixel_count], width, &mut unpacked_errors);
    [unpacked_errors, latents, signs]
}

/// A range of classes on one block of tiles. `latents` and `signs` are empty if they are not saved.
struct Job<'a> {
    tiles: Range<usize>,
    classes: Range<usize>,
    errors: &'a mut [f32],
    latents: &'a mut [f32],
    signs: &'a mut [f32],
}

/// The scratch space of one thread.
struct Scratch {
    packed_features: Buffer,
    /// The tiles that `packed_features` holds.
    packed_tiles: Range<usize>,
    latent: Buffer,
}

struct ForwardKernel<'a> {
    problem: &'a Problem<'a>,
    job: Job<'a>,
    packed_features: &'a mut [f32],
    /// Whether `packed_features` already holds the tiles of `job`.
    is_packed: bool,
    latent: &'a mut [f32],
}

impl Kernel for ForwardKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { problem, job, packed_features, is_packed, latent } = self;
        let width = Lanes::<S>::COUNT;
        if !is_packed {
            let rows = 0..problem.channels;
            cpu::pack_tiles(&problem.features, rows, job.tiles.clone(), width, packed_features);
        }
        let mut error_slots = job.errors.chunks_exact_mut(width);
        let mut latent_slots = job.latents.chunks_exact_mut(latent.len());
        let mut sign_slots = job.signs.chunks_exact_mut(problem.sign_row_count * width);
        for class in job.classes {
            let encoder = problem.encoder.matrix_at([class, 0, 0]).transposed();
            let decoder = problem.decoder.matrix_at([class, 0, 0]).transposed();
            let tiles =
                packed_features.chunks_exact(problem.channels * width).take(job.tiles.len());
            let prefetcher = &mut problem.create_prefetcher(class, ROWS);
            for (features, error_slot) in tiles.zip(&mut error_slots) {
                encode_tile::<S, ROWS>(simd, encoder, features, latent);
                if let Some(latent_slot) = latent_slots.next() {
                    latent_slot.copy_from_slice(latent);
                }
                let signs = sign_slots.next().unwrap_or_default();
                let error = match problem.options.distance {
                    Distance::SquaredL2 => compute_tile_error::<S, ROWS, true, false>(
                        simd, decoder, latent, features, signs, prefetcher,
                    ),
                    Distance::L1 if signs.is_empty() => {
                        compute_tile_error::<S, ROWS, false, false>(
                            simd, decoder, latent, features, signs, prefetcher,
                        )
                    }
                    Distance::L1 => compute_tile_error::<S, ROWS, false, true>(
                        simd, decoder, latent, features, signs, prefetcher,
                    ),
                };
                error.store(error_slot);
            }
        }
    }
}

/// `latent = tanh(encoder · features)`.
#[inline(always)]
fn encode_tile<S: Simd, const ROWS: usize>(
    simd: S,
    encoder: Strided<&[f32]>,
    features: &[f32],
    latent: &mut [f32],
) {
    for_each_row!(simd, ROWS, encoder, features, latent, |_row, value, target| value.store(target));
    for row in latent.chunks_exact_mut(Lanes::<S>::COUNT) {
        Lanes::load(simd, row).tanh().store(row);
    }
}

/// The distance between `decoder · latent` and `features`, for each pixel of a tile.
#[inline(always)]
fn compute_tile_error<S: Simd, const ROWS: usize, const SQUARED: bool, const SAVE_SIGNS: bool>(
    simd: S,
    decoder: Strided<&[f32]>,
    latent: &[f32],
    features: &[f32],
    signs: &mut [f32],
    prefetcher: &mut Prefetcher,
) -> Lanes<S> {
    let width = Lanes::<S>::COUNT;
    let channels_per_word = 32 / ROWS * ROWS;
    let zero = Lanes::splat(simd, 0.0);
    let mut error = zero;
    let mut min_magnitude = zero + 1.0;
    for (word, features) in features.chunks(channels_per_word * width).enumerate() {
        let mut partial_error = zero;
        let mut sign_bits = zero;
        for (block, features) in features.chunks(ROWS * width).enumerate() {
            let row_count = features.len() / width;
            prefetcher.prefetch_next_chunk();
            let decoder = decoder.skip_rows(word * channels_per_word + block * ROWS);
            let reconstructions =
                matmul::<S, ROWS>(simd, decoder, [row_count, latent.len() / width], latent, width);
            for (row, reconstruction) in reconstructions.into_iter().enumerate() {
                if row < row_count {
                    let residual = reconstruction - Lanes::load(simd, &features[row * width..]);
                    partial_error = if SQUARED {
                        residual.mul_add(residual, partial_error)
                    } else {
                        partial_error + residual.abs()
                    };
                    if SAVE_SIGNS {
                        sign_bits = sign_bits | ((residual & SIGN_MASK) >> (block * ROWS + row));
                        min_magnitude = min_magnitude.min(residual.abs());
                    }
                }
            }
        }
        error = error + partial_error;
        if SAVE_SIGNS {
            sign_bits.store(&mut signs[word * width..]);
        }
    }
    if SAVE_SIGNS {
        let last_row_start = signs.len() - width;
        min_magnitude.store(&mut signs[last_row_start..]);
    }
    error
}
