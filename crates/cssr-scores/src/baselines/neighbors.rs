//! The distance to the k-th nearest training sample.

use std::collections::BinaryHeap;

use burn::tensor::{AllocationProperty, DType, Device, Tensor, TensorData};
use cssr_core::{Error, FileErrorKind};
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::map_row_blocks;

use crate::record::{RecordReader, RecordWriter};
use crate::row_hash::RowHasher;
use crate::scores::as_f32_slice;

const BANK_KEY: &str = "neighbors.bank";

/// A uniform sample of a stream. It keeps the rows with the lowest hashes, so the result depends
/// neither on their order nor on how they were sharded.
#[derive(Debug, Clone)]
pub struct Reservoir {
    capacity: usize,
    channels: usize,
    hasher: RowHasher,
    /// The kept rows in their original batches, so that nothing is copied below capacity.
    batches: Vec<TensorData>,
    row_count: usize,
    /// Each kept row's hash, batch index and row index. Empty until the capacity is exceeded.
    hashes: BinaryHeap<(u64, usize, usize)>,
}

impl Reservoir {
    pub fn new(capacity: usize, channels: usize) -> Self {
        Self {
            capacity,
            channels,
            hasher: RowHasher::new(channels),
            batches: Vec::new(),
            row_count: 0,
            hashes: BinaryHeap::new(),
        }
    }

    /// Adds a batch of shape `[samples, channels]`.
    pub fn add(&mut self, batch: TensorData) {
        let channels = self.channels;
        let batch_size = batch.shape()[0];
        let appended_count = batch_size.min(self.capacity - self.row_count);
        self.row_count += appended_count;
        // A batch read from a GPU is in pinned staging memory, which must not be retained.
        if appended_count == batch_size && batch.bytes().property() != AllocationProperty::Pinned {
            return self.batches.push(batch);
        }
        let (appended, overflow) = as_f32_slice(&batch).split_at(appended_count * channels);
        if appended_count > 0 {
            self.batches.push(TensorData::new(appended.to_vec(), [appended_count, channels]));
        }
        if self.hashes.is_empty() && !overflow.is_empty() {
            for (batch_index, batch) in self.batches.iter().enumerate() {
                let rows = as_f32_slice(batch).chunks(channels).enumerate();
                self.hashes.extend(
                    rows.map(|(row_index, row)| (self.hasher.hash(row), batch_index, row_index)),
                );
            }
        }
        for row in overflow.chunks(channels) {
            let hash = self.hasher.hash(row);
            if let Some(mut evicted) = self.hashes.peek_mut().filter(|max| hash < max.0) {
                let (_, batch_index, row_index) = *evicted;
                let batch = self.batches[batch_index].as_mut_slice().expect("embeddings are f32");
                batch[row_index * channels..][..channels].copy_from_slice(row);
                evicted.0 = hash;
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.batches.iter().for_each(|batch| self.add(batch.clone()));
    }

    /// At least one row must have been added.
    pub fn finish(self, device: &Device) -> NeighborBank {
        let bank = match <[_; 1]>::try_from(self.batches) {
            Ok([batch]) => batch,
            Err(batches) => {
                let values = batches.iter().map(as_f32_slice).collect::<Vec<_>>().concat();
                TensorData::new(values, [self.row_count, self.channels])
            }
        };
        NeighborBank::new(Tensor::from_data(bank, (device, DType::F32)))
    }
}

#[derive(Debug, Clone)]
pub struct NeighborBank {
    cosine_similarity: FrozenLinear,
}

impl NeighborBank {
    /// From L2-normalised embeddings `[samples, channels]`.
    fn new(embeddings: Tensor<2>) -> Self {
        Self { cosine_similarity: FrozenLinear::without_bias(embeddings.transpose()) }
    }

    /// The distance to the `k`-th nearest stored sample, or to the farthest if there are fewer.
    pub fn compute_kth_distance(&self, embeddings: &Tensor<2>, k: usize) -> Tensor<1> {
        let [_, bank_size] = self.cosine_similarity.weights().dims();
        let similarity = map_row_blocks(embeddings, bank_size, |block| {
            let similarities = self.cosine_similarity.forward(block, Activation::Identity);
            rows::top_k(similarities, None, k.min(bank_size)).min_dim(1).squeeze_dim(1)
        });
        (similarity * -2.0 + 2.0).clamp_min(0.0).sqrt()
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.write_matrix(BANK_KEY, self.cosine_similarity.weights().clone().transpose())
    }

    pub fn read(reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        reader.read_matrix(BANK_KEY, None, reader.channels).map(Self::new)
    }
}
