//! Exact nearest neighbours by cosine similarity.

use burn::tensor::Tensor;
use cssr_core::Error;
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::parallel;
use cssr_kernels::tensor::{read_to_host, split_range};

const QUERY_BLOCK_SIZE: usize = 96;

/// L2-normalised vectors on the CPU, to be searched.
#[derive(Debug, Clone)]
pub struct CosineIndex(FrozenLinear);

impl CosineIndex {
    /// From `[vectors, channels]`.
    pub fn new(vectors: Tensor<2>) -> Self {
        Self(FrozenLinear::without_bias(vectors.transpose()))
    }

    /// The similarity and the index of the `count` nearest vectors to each of the L2-normalised
    /// `queries`, nearest first.
    pub fn search(
        &self,
        queries: &Tensor<2>,
        count: usize,
    ) -> Result<Vec<Vec<(f32, usize)>>, Error> {
        let [_, vector_count] = self.0.weights().dims();
        let blocks = parallel::map(split_range(queries.dims()[0], QUERY_BLOCK_SIZE), |rows| {
            let block = queries.clone().narrow(0, rows.start, rows.len());
            let similarities = read_to_host(self.0.forward(block, Activation::Identity))?;
            Ok::<Vec<_>, Error>(
                similarities.chunks(vector_count).map(|row| select_largest(row, count)).collect(),
            )
        });
        Ok(blocks.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }
}

/// The `count` largest of `values` with their indices, in descending order; of equal ones, the first.
pub fn select_largest(values: &[f32], count: usize) -> Vec<(f32, usize)> {
    let mut largest = Vec::<(f32, usize)>::new();
    let mut limit = f32::NEG_INFINITY;
    for (index, &value) in values.iter().enumerate() {
        if value > limit {
            largest.insert(largest.partition_point(|&(other, _)| other >= value), (value, index));
            largest.truncate(count);
            limit = largest.get(count.saturating_sub(1)).map_or(limit, |&(last, _)| last);
        }
    }
    largest
}
