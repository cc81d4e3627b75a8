//! The training samples that a frozen model keeps, to be updated and to explain its predictions.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, FileErrorKind};
use cssr_kernels::tensor::read_to_host;

use super::hyperparameters::MIN_DISTANCE;
use super::outliers::rescale_channels;
use crate::nearest::CosineIndex;
use crate::record::{RecordReader, RecordWriter};
use crate::sample_table::SampleTable;
use crate::scores::as_f32_slice;

const EMBEDDINGS_KEY: &str = "samples.embeddings";
/// A sample can be stored under several labels.
const MAX_DUPLICATE_COUNT: usize = 4;
const MIN_ENCODER_CHANNELS: usize = 16;

/// A training sample that is near another sample.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Neighbor {
    /// Its [id](crate::embeddings::LabeledEmbeddings::with_ids).
    pub id: String,
    /// Its class index.
    pub class: usize,
    /// The cosine similarity of the two embeddings.
    pub similarity: f64,
}

#[derive(Debug, Clone)]
pub struct StoredSamples {
    /// L2-normalised, on the CPU. The first rows are the bank, so a file stores those once.
    pub embeddings: Tensor<2>,
    pub table: SampleTable,
    index: CosineIndex,
    channel_scales: Option<Tensor<2>>,
}

impl StoredSamples {
    pub fn new(
        embeddings: Tensor<2>,
        table: SampleTable,
        channel_scales: Option<&Tensor<2>>,
    ) -> Self {
        let index = CosineIndex::new(rescale_channels(embeddings.clone(), channel_scales));
        Self { embeddings, table, index, channel_scales: channel_scales.cloned() }
    }

    /// The similarity and row of the `count` nearest samples to each of the L2-normalised `queries`.
    pub fn search(
        &self,
        queries: Tensor<2>,
        count: usize,
    ) -> Result<Vec<Vec<(f32, usize)>>, Error> {
        let queries =
            rescale_channels(queries.to_device(&Device::flex()), self.channel_scales.as_ref());
        self.index.search(&queries, count)
    }

    /// The rows that equal each of the L2-normalised `queries`, up to the rounding of an encoder.
    pub fn find_duplicates(&self, queries: Tensor<2>) -> Result<Vec<Vec<usize>>, Error> {
        let [_, channels] = queries.dims();
        let variance = read_to_host(self.embeddings.clone().var_bias(0).sum())?[0];
        // In a few dimensions, distinct samples are as close as that rounding.
        let tolerance =
            if channels < MIN_ENCODER_CHANNELS { 0.0 } else { 2.0 * MIN_DISTANCE * variance };
        let stored = self.embeddings.to_data();
        let candidates = self.search(queries.clone(), MAX_DUPLICATE_COUNT)?;
        let queries = read_to_host(queries)?;
        let select_equal = |(query, nearest): (&[f32], Vec<(f32, usize)>)| {
            let is_equal = |&row: &usize| {
                let pairs = query.iter().zip(&as_f32_slice(&stored)[row * channels..]);
                pairs.map(|(a, b)| (a - b).powi(2)).sum::<f32>() <= tolerance.max(1e-12)
            };
            nearest.into_iter().map(|(_, row)| row).filter(is_equal).collect()
        };
        Ok(queries.chunks(channels).zip(candidates).map(select_equal).collect())
    }

    pub fn describe_neighbor(&self, (similarity, row): (f32, usize)) -> Neighbor {
        Neighbor {
            id: self.table.ids[row].clone(),
            class: self.table.classes[row],
            similarity: similarity.into(),
        }
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.sample_table = Some(self.table.clone());
        writer.write_matrix(EMBEDDINGS_KEY, self.embeddings.clone())
    }

    pub fn read(
        channel_scales: Option<&Tensor<2>>,
        reader: &mut RecordReader,
    ) -> Result<Option<Self>, FileErrorKind> {
        let Some(table) = reader.sample_table.take() else { return Ok(None) };
        let row_count = table.ids.len();
        let is_valid = [table.classes.len(), table.groups.len()] == [row_count; 2]
            && table.classes.iter().all(|&class| class < reader.class_count)
            && (0.0..=row_count as f64).contains(&table.buffer_size);
        if !is_valid {
            return Err(FileErrorKind::inconsistent("the table of the stored samples is invalid"));
        }
        let embeddings = reader.read_host_matrix(EMBEDDINGS_KEY, Some(row_count))?;
        Ok(Some(Self::new(embeddings, table, channel_scales)))
    }
}
