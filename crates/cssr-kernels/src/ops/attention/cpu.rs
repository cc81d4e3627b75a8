//! Each lane holds one query, so that the softmax over the keys needs no horizontal reduction.

use burn::backend::Flex;
use burn::tensor::Tensor;

use super::{RelativeBias, Sequences};
use crate::cpu::{
    self, Buffer, Contiguous, Kernel, Lanes, Simd, Strided, copy_block, for_each_row,
};
use crate::tensor::split_range;

pub fn self_attention(qkv: Tensor<2>, head_count: usize, sequences: Sequences) -> Tensor<2> {
    let [_, qkv_size] = qkv.dims();
    let hidden_size = qkv_size / 3;
    let lane_count = cpu::lane_count();
    let lengths = || sequences.lengths.iter().copied();
    let query_count: usize = lengths().map(|length| sequences.count_queries(length)).sum();
    let max_length = lengths().max().unwrap_or(1);
    let qkv = Contiguous::new(cpu::into_flex(qkv));
    let mut output = Buffer::scratch(query_count * hidden_size);
    let mut remaining_input = qkv.values::<f32>();
    let mut remaining_output = &mut output[..];
    let mut jobs = Vec::new();
    for length in lengths() {
        let sequence;
        (sequence, remaining_input) = remaining_input.split_at(length * qkv_size);
        for queries in split_range(sequences.count_queries(length), lane_count) {
            let block = cpu::split_off_front(&mut remaining_output, queries.len() * hidden_size);
            jobs.push((sequence, queries.start, block));
        }
    }
    cpu::for_each(
        cpu::choose_thread_count(2 * query_count * max_length * hidden_size),
        jobs.into_iter(),
        || {
            [hidden_size / head_count, max_length]
                .map(|row_count| Buffer::zeros(row_count * lane_count))
        },
        |[head_tile, weights], (sequence, first_query, output)| {
            cpu::dispatch(AttentionKernel {
                sequence,
                hidden_size,
                first_query,
                bias: sequences.bias,
                head_tile,
                weights: &mut weights[..sequence.len() / qkv_size * lane_count],
                output,
            });
        },
    );
    Tensor::from_primitive::<Flex>(output.into_tensor([query_count, hidden_size]))
}

/// Computes every head for up to [`Lanes::COUNT`] queries of one sequence.
struct AttentionKernel<'a> {
    /// `[token][3 · hidden_size]`.
    sequence: &'a [f32],
    hidden_size: usize,
    first_query: usize,
    bias: Option<&'a RelativeBias>,
    /// `[head_dim][lane]`: one head's queries, and then its output.
    head_tile: &'a mut [f32],
    /// `[key][lane]`: the logits, and then the unnormalised attention weights.
    weights: &'a mut [f32],
    output: &'a mut [f32],
}

impl Kernel for AttentionKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { sequence, hidden_size, first_query, bias, head_tile, weights, output } = self;
        let lane_count = Lanes::<S>::COUNT;
        let token_stride = 3 * hidden_size;
        let head_dim = head_tile.len() / lane_count;
        let block_shape = [output.len() / hidden_size, head_dim];
        for head_offset in (0..hidden_size).step_by(head_dim) {
            let query_offset = first_query * token_stride + head_offset;
            let queries = Strided::row_major(&sequence[query_offset..], token_stride);
            copy_block(queries, Strided::column_major(&mut *head_tile, lane_count), block_shape);

            let keys = Strided::row_major(&sequence[hidden_size + head_offset..], token_stride);
            for_each_row!(simd, ROWS, keys, head_tile, weights, |_row, logit, target| {
                logit.store(target)
            });
            if let Some(bias) = bias {
                for (key, logits) in weights.chunks_exact_mut(lane_count).enumerate() {
                    let column = bias.get_column(head_offset / head_dim, key);
                    Lanes::load_partial(simd, &column[first_query..]).add_to(logits);
                }
            }
            let [_, weight_sum] = cpu::exponentiate_tile(simd, weights, 1.0);

            let values =
                Strided::column_major(&sequence[2 * hidden_size + head_offset..], token_stride);
            let inverse_sum = weight_sum.splat_like(1.0) / weight_sum;
            for_each_row!(simd, ROWS, values, weights, head_tile, |_row, accumulator, target| {
                (accumulator * inverse_sum).store(target)
            });
            let target = Strided::row_major(&mut output[head_offset..], hidden_size);
            copy_block(Strided::column_major(&*head_tile, lane_count), target, block_shape);
        }
    }
}
