use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use cssr_core::{Error, Features, FileErrorKind};
use cssr_kernels::ops::gram;
use cssr_kernels::tensor::{create_f32_tensor, read_to_host, split_range};

use crate::record::{RecordReader, RecordWriter};

const TEMPLATES_KEY: &str = "gram_templates";

/// Each class's mean Gram matrix. A class that was never predicted has a zero template.
#[derive(Debug, Clone)]
pub struct GramTemplates {
    /// Folded, as [`gram::compute_scores`] takes them, in tensors that fit the device.
    shards: Vec<Tensor<3>>,
    power: f64,
}

impl GramTemplates {
    /// From sums of Gram matrices and the reciprocal of each class's sample count.
    pub(crate) fn from_sums(sums: Vec<Tensor<3>>, mut inverse_counts: &[f32], power: f64) -> Self {
        let [_, channels, _] = sums[0].dims();
        let device = sums[0].device();
        let fold_factors = (0..channels * channels)
            .map(|index| get_fold_factor(index / channels, index % channels));
        let fold_factors =
            create_f32_tensor(fold_factors.collect(), [1, channels, channels], &device);
        let shards = sums.into_iter().map(|sums| {
            let class_count = sums.dims()[0];
            let scales = inverse_counts.split_off(..class_count).expect("each class has a count");
            sums * create_f32_tensor(scales.to_vec(), [class_count, 1, 1], &device)
                * fold_factors.clone()
        });
        Self { shards: shards.collect(), power }
    }

    /// The upper triangles of the symmetric templates, with diagonals: by class, then by row.
    ///
    /// # Errors
    ///
    /// If the device fails.
    pub fn upper_triangles(&self) -> Result<Vec<f32>, Error> {
        let mut triangles = Vec::new();
        for shard in &self.shards {
            let [_, channels, _] = shard.dims();
            let folded = read_to_host(shard.clone())?;
            for (values, row) in folded.chunks_exact(channels).zip((0..channels).cycle()) {
                let upper = values[row..].iter().zip(row..);
                triangles.extend(upper.map(|(value, column)| value / get_fold_factor(row, column)));
            }
        }
        Ok(triangles)
    }

    /// The Gram score `[batch]` of each sample against the template of its entry in `classes`.
    /// It stays on the device. A class out of range has no template, and scores 0.
    ///
    /// # Errors
    ///
    /// If the channel count is wrong, or there is not one class per sample.
    pub fn score(
        &self,
        features: impl Into<Features>,
        classes: Tensor<1, Int>,
    ) -> Result<Tensor<1>, Error> {
        let [shard_size, channels, _] = self.shards[0].dims();
        let device = self.shards[0].device();
        let (features, classes) = prepare_batch(features.into(), classes, channels, &device)?;
        if classes.dims() == [0] {
            return Ok(Tensor::zeros([0], (&device, DType::F32)));
        }
        let score_shard = |index: usize| {
            let shard = &self.shards[index];
            gram::compute_scores(
                features.pixels(),
                classes.clone(),
                shard,
                index * shard_size,
                self.power,
            )
        };
        Ok((1..self.shards.len()).fold(score_shard(0), |sum, index| sum + score_shard(index)))
    }

    pub(crate) fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        let triangles = self.upper_triangles()?;
        let triangle_len = count_triangle_elements(self.shards[0].dims()[1]);
        let shape = [triangles.len() / triangle_len, triangle_len];
        (writer.sink)(TEMPLATES_KEY, TensorData::new(triangles, shape));
        Ok(())
    }

    pub(crate) fn read(power: f64, reader: &RecordReader) -> Result<Self, FileErrorKind> {
        let RecordReader { class_count, channels, device, .. } = *reader;
        let shape = [class_count, count_triangle_elements(channels)];
        let triangles = (reader.source)(TEMPLATES_KEY, &shape)?;
        let mut remaining = &triangles[..];
        let shard_size = gram::max_classes_per_shard(channels, device);
        let shards = split_range(class_count, shard_size).map(|classes| {
            let mut folded = Vec::with_capacity(classes.len() * channels * channels);
            for row in classes.clone().flat_map(|_| 0..channels) {
                let values = remaining.split_off(..channels - row).expect("the shape was checked");
                folded.resize(folded.len() + row, 0.0);
                let upper = values.iter().zip(row..);
                folded.extend(upper.map(|(value, column)| value * get_fold_factor(row, column)));
            }
            create_f32_tensor(folded, [classes.len(), channels, channels], device)
        });
        Ok(Self { shards: shards.collect(), power })
    }
}

fn count_triangle_elements(channels: usize) -> usize {
    channels * (channels + 1) / 2
}

/// The multiplicity of an entry when only the upper triangle is summed.
fn get_fold_factor(row: usize, column: usize) -> f32 {
    f32::from(u8::from(row <= column) + u8::from(row < column))
}

/// Checks a batch with one class per sample, and moves it to `device`.
pub fn prepare_batch(
    features: Features,
    classes: Tensor<1, Int>,
    channels: usize,
    device: &Device,
) -> Result<(Features, Tensor<1, Int>), Error> {
    features.check_shape(channels)?;
    let [sample_count, ..] = features.dims();
    let [label_count] = classes.dims();
    if label_count != sample_count {
        return Err(Error::LabelCountMismatch { label_count, sample_count });
    }
    Ok((features.into_inference(device), classes.without_autodiff().to_device(device)))
}
