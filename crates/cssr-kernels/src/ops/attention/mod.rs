//! Multi-head self-attention, without gradients. GPUs use Burn's attention.

mod cpu;

use burn::tensor::Tensor;
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;

use crate::KernelBackend;
use crate::tensor::{concat_chunks, create_f32_tensor, narrow_range};

/// How the rows of a matrix of tokens form sequences. There is no padding.
#[derive(Debug, Clone, Copy)]
pub struct Sequences<'a> {
    /// The token count of each consecutive sequence; at least 1.
    pub lengths: &'a [usize],
    /// Whether only the first token of each sequence needs an output.
    pub has_single_query: bool,
    /// A term of the logits that depends on the distance between the tokens.
    pub bias: Option<&'a RelativeBias>,
}

impl Sequences<'_> {
    fn count_queries(&self, length: usize) -> usize {
        if self.has_single_query { 1 } else { length }
    }
}

/// A bias for each head and each offset from a key to a query.
#[derive(Debug, Clone)]
pub struct RelativeBias {
    /// `[head][query − key + max_length − 1]`.
    values: Vec<f32>,
    max_length: usize,
}

impl RelativeBias {
    /// Tabulates `get_bias(head, query − key)` for sequences of up to `max_length` tokens.
    pub fn new(
        head_count: usize,
        max_length: usize,
        get_bias: impl Fn(usize, isize) -> f32,
    ) -> Self {
        let offsets = || 1 - max_length as isize..max_length as isize;
        let indices = (0..head_count).flat_map(|head| offsets().map(move |offset| (head, offset)));
        Self { values: indices.map(|(head, offset)| get_bias(head, offset)).collect(), max_length }
    }

    /// The biases of the queries from index 0 on.
    #[inline(always)]
    fn get_column(&self, head: usize, key: usize) -> &[f32] {
        &self.values[head * (2 * self.max_length - 1) + self.max_length - 1 - key..]
    }
}

/// The attention output of each query.
///
/// A row of `qkv` concatenates a token's queries, keys and values. The queries must already be
/// divided by `√head_dim`, where `head_dim = hidden_size / head_count`.
///
/// # Shapes
///
/// - `qkv`: `[token_count, 3 · hidden_size]`
/// - output: `[query_count, hidden_size]`
pub fn self_attention(qkv: Tensor<2>, head_count: usize, sequences: Sequences) -> Tensor<2> {
    if KernelBackend::runs_on_cpu(&qkv) {
        return cpu::self_attention(qkv, head_count, sequences);
    }
    let hidden_size = qkv.dims()[1] / 3;
    let head_dim = hidden_size / head_count;
    let mut rows = 0..0;
    let outputs = sequences.lengths.chunk_by(PartialEq::eq).map(|lengths| {
        let batch_size = lengths.len();
        let length = lengths[0];
        let query_count = sequences.count_queries(length);
        rows = rows.end..rows.end + batch_size * length;
        let heads =
            narrow_range(&qkv, 0, &rows).reshape([batch_size, length, 3 * head_count, head_dim]);
        let [query, key, value] = [0, 1, 2]
            .map(|index| heads.clone().swap_dims(1, 2).narrow(1, index * head_count, head_count));
        // Cancels Burn's default scale, since a custom scale would rule out its flash kernel.
        let query = query.narrow(2, 0, query_count) * (head_dim as f32).sqrt();
        let bias = sequences.bias.map(|bias| {
            let values = (0..head_count * query_count * length).map(|index| {
                bias.get_column(index / length / query_count, index % length)
                    [index / length % query_count]
            });
            create_f32_tensor(values.collect(), [1, head_count, query_count, length], &qkv.device())
                .expand([batch_size, head_count, query_count, length])
        });
        attention(query, key, value, None, bias, AttentionModuleOptions::default())
            .swap_dims(1, 2)
            .reshape([batch_size * query_count, hidden_size])
    });
    concat_chunks(outputs, 0)
}
