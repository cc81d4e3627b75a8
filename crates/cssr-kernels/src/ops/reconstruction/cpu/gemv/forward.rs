//! The GEMV forward pass.

use crate::Distance;
use crate::cpu::{self, Buffer, Kernel, Lanes, Simd, Strided};
use crate::ops::reconstruction::cpu::problem::Problem;

/// The number of weight rows that are accumulated in registers before a store.
const ROWS_PER_GROUP: usize = 8;

/// Returns the errors, then the latent values and the residuals if the backward pass needs them.
/// Those two are `[class][pixel][padded dimension]`.
pub fn compute_errors(problem: &Problem) -> [Buffer; 3] {
    let class_count = problem.class_count;
    let pixel_count = problem.features.dims[2];
    let total_pixels = problem.total_pixels();
    let features = problem.pack_feature_rows();
    let [thread_count, classes_per_job] = problem.partition_classes(2);
    let saved_lens =
        problem.padded_dims().map(|dim| usize::from(problem.options.save_for_backward) * dim);
    let [mut latents, mut residuals] =
        saved_lens.map(|len| Buffer::scratch(class_count * total_pixels * len));
    let mut class_major_errors = vec![0.0; class_count * total_pixels];
    let mut remaining = [&mut latents[..], &mut residuals[..]];
    let error_chunks = class_major_errors.chunks_mut(classes_per_job * total_pixels);
    let jobs = error_chunks.enumerate().map(|(job_index, errors)| {
        let saved = [0, 1].map(|index| {
            cpu::split_off_front(&mut remaining[index], errors.len() * saved_lens[index])
        });
        (job_index * classes_per_job, errors, saved)
    });
    cpu::for_each(
        thread_count,
        jobs,
        || problem.padded_dims().map(Buffer::scratch),
        |scratch, (first_class, errors, saved)| {
            let features = &features[..];
            cpu::dispatch(ForwardKernel { problem, first_class, features, scratch, errors, saved });
        },
    );
    let mut errors = Buffer::scratch(class_count * total_pixels);
    for (class, class_errors) in class_major_errors.chunks(total_pixels).enumerate() {
        for (sample, sample_errors) in class_errors.chunks(pixel_count).enumerate() {
            let offset = (sample * class_count + class) * pixel_count;
            errors[offset..][..pixel_count].copy_from_slice(sample_errors);
        }
    }
    [errors, latents, residuals]
}

struct ForwardKernel<'a> {
    problem: &'a Problem<'a>,
    first_class: usize,
    /// `[pixel][padded channel]`.
    features: &'a [f32],
    /// One pixel's latent values and residuals, for when they are not saved.
    scratch: &'a mut [Buffer; 2],
    /// `[class][pixel]`.
    errors: &'a mut [f32],
    /// The latent values and the residuals. Empty without a backward pass.
    saved: [&'a mut [f32]; 2],
}

impl Kernel for ForwardKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { problem, first_class, features, scratch, errors, saved } = self;
        let &Problem { encoder, decoder, channels, latent_dim, options, .. } = problem;
        let [latents, residuals] = saved;
        let [scratch_latent, scratch_residual] = scratch;
        let mut latents = latents.chunks_exact_mut(scratch_latent.len());
        let mut residuals = residuals.chunks_exact_mut(scratch_residual.len());
        let total_pixels = problem.total_pixels();
        let width = Lanes::<S>::COUNT;
        let zero = Lanes::splat(simd, 0.0);
        for (index, error) in errors.iter_mut().enumerate() {
            let latent = latents.next().unwrap_or(scratch_latent);
            let residual = residuals.next().unwrap_or(scratch_residual);
            let class = first_class + index / total_pixels;
            let input = &features[index % total_pixels * residual.len()..][..residual.len()];

            latent.fill(0.0);
            let weights = encoder.matrix_at([class, 0, 0]);
            accumulate_gemv(simd, &input[..channels], weights, latent_dim, latent);
            for chunk in latent.chunks_exact_mut(width) {
                Lanes::load(simd, chunk).tanh().store(chunk);
            }

            residual.iter_mut().zip(input).for_each(|(residual, input)| *residual = -input);
            let weights = decoder.matrix_at([class, 0, 0]);
            accumulate_gemv(simd, &latent[..latent_dim], weights, channels, residual);
            let mut total = zero;
            for chunk in residual.chunks_exact(width) {
                let residual = Lanes::load(simd, chunk);
                total = match options.distance {
                    Distance::L1 => total + residual.abs(),
                    Distance::SquaredL2 => residual.mul_add(residual, total),
                };
            }
            *error = total.reduce_sum();
        }
    }
}

/// `output += vector · matrix`, where `matrix` has `column_count` columns and `output` is padded.
#[inline(always)]
fn accumulate_gemv<S: Simd>(
    simd: S,
    vector: &[f32],
    matrix: Strided<&[f32]>,
    column_count: usize,
    output: &mut [f32],
) {
    let (groups, remainder) = vector.as_chunks::<ROWS_PER_GROUP>();
    for (group, factors) in groups.iter().enumerate() {
        let rows = matrix.skip_rows(group * ROWS_PER_GROUP);
        accumulate_row_group(simd, factors, rows, column_count, output);
    }
    for (row, &factor) in (groups.len() * ROWS_PER_GROUP..).zip(remainder) {
        accumulate_row_group(simd, &[factor], matrix.skip_rows(row), column_count, output);
    }
}

/// Adds the first `N` rows of `matrix`, weighted by `factors`, to `output`.
#[inline(always)]
fn accumulate_row_group<S: Simd, const N: usize>(
    simd: S,
    factors: &[f32; N],
    matrix: Strided<&[f32]>,
    column_count: usize,
    output: &mut [f32],
) {
    let width = Lanes::<S>::COUNT;
    let mut rows = [&[][..]; N];
    for (row_index, row) in rows.iter_mut().enumerate() {
        *row = &matrix.skip_rows(row_index).data[..column_count];
    }
    for (column, target) in (0..column_count).step_by(width).zip(output.chunks_exact_mut(width)) {
        let mut sum = Lanes::splat(simd, 0.0);
        for (row, &factor) in rows.iter().zip(factors) {
            sum = Lanes::load_partial(simd, &row[column..]).mul_add(sum.splat_like(factor), sum);
        }
        sum.add_to(target);
    }
}
