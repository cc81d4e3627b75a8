use burn::tensor::{DType, Device, Int, Tensor, TensorData};

use cssr_kernels::tensor::create_f32_tensor;

const BATCH_SIZE: usize = 1024;

/// Labelled vectors on the host.
#[derive(Debug, Clone, Copy)]
pub struct Samples<'a> {
    /// Row-major, with one row per label.
    pub values: &'a [f32],
    /// Non-empty, and in `0..class_count`.
    pub labels: &'a [i64],
    pub class_count: usize,
}

impl Samples<'_> {
    pub fn len(self) -> usize {
        self.labels.len()
    }

    pub fn channels(self) -> usize {
        self.values.len() / self.labels.len()
    }

    /// The first `max_count` samples.
    pub fn truncate(self, max_count: usize) -> Self {
        let labels = &self.labels[..max_count.min(self.labels.len())];
        Self { values: &self.values[..labels.len() * self.channels()], labels, ..self }
    }

    pub fn count_by_class(self) -> Vec<usize> {
        let mut counts = vec![0; self.class_count];
        self.labels.iter().for_each(|&label| counts[label as usize] += 1);
        counts
    }

    pub fn batches(self) -> impl Iterator<Item = Self> {
        let batches =
            self.values.chunks(BATCH_SIZE * self.channels()).zip(self.labels.chunks(BATCH_SIZE));
        batches.map(move |(values, labels)| Self { values, labels, ..self })
    }

    pub fn to_data(self) -> TensorData {
        TensorData::new(self.values.to_vec(), [self.labels.len(), self.channels()])
    }

    pub fn to_tensor(self, device: &Device) -> Tensor<2> {
        Tensor::from_data(self.to_data(), (device, DType::F32))
    }

    /// The vectors and labels at `indices`, on `device`.
    pub fn gather(self, indices: &[usize], device: &Device) -> (Tensor<2>, Tensor<1, Int>) {
        let channels = self.channels();
        let rows: Vec<_> =
            indices.iter().map(|index| &self.values[index * channels..][..channels]).collect();
        let labels: Vec<_> = indices.iter().map(|&index| self.labels[index] as i32).collect();
        (
            create_f32_tensor(rows.concat(), [indices.len(), channels], device),
            Tensor::from_data(&labels[..], device),
        )
    }
}
