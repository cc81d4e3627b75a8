//! Labelled embeddings: validated, L2-normalised and deduplicated once.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use burn::tensor::{DType, Device, Tensor};
use cssr_core::Error;
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::classes::{Class, Sample, group_by_label, shuffle_interleaved};
use super::duplicates::{project_randomly, remove_duplicates};
use crate::config::MAX_EMBEDDING_CHANNELS;
use crate::frozen::hyperparameters::SCALE_SAMPLE_COUNT;
use crate::frozen::{Samples, fit_channel_scales, rescale_channels};
use crate::sample_table::Grouping;

/// The data of a fit on frozen embeddings.
///
/// # Example: frames of videos, which are not independent samples
///
/// ```
/// # use burn::tensor::Tensor;
/// # use cssr_scores::embeddings::LabeledEmbeddings;
/// fn load(frames: Tensor<2>, species: &[&str], video_ids: &[u32]) -> Result<LabeledEmbeddings, cssr_core::Error> {
///     LabeledEmbeddings::new(frames, species)?.with_groups(video_ids)
/// }
/// ```
#[derive(Debug)]
pub struct LabeledEmbeddings {
    /// As the baselines take them.
    pub(super) normalized: Matrix,
    /// The factors `[1, channels]` that scale down outlier channels, and the embeddings after them.
    rescaled: Option<(Tensor<2>, Matrix)>,
    pub(super) classes: Vec<Class>,
    /// Whether the features are so discrete that independent samples are often equal.
    pub(super) is_discrete: bool,
    /// The stated group of each row.
    pub(super) groups: Option<Vec<usize>>,
    /// The id that was stated for each row's group; empty where none was.
    pub(super) group_ids: Vec<String>,
    /// The L2-normalised calibration set, and its class indices.
    pub(super) calibration: Option<(Matrix, Vec<usize>)>,
    pub(super) negatives: Option<Tensor<2>>,
    ids: Option<Vec<String>>,
    pub(super) prior: Option<PriorGroups>,
}

/// In an update, the grouping of the earlier fit.
#[derive(Debug)]
pub(super) struct PriorGroups {
    /// For each row, whether its group is inferred instead of taken as stated.
    pub needs_inference: Vec<bool>,
    pub grouping: Grouping,
    pub buffer_size: f64,
}

/// Row-major embeddings on the host.
#[derive(Debug)]
pub(super) struct Matrix {
    pub values: Vec<f32>,
    pub channels: usize,
}

/// The rows and labels of selected samples.
pub(super) struct Selection {
    values: Vec<f32>,
    labels: Vec<i64>,
    class_count: usize,
}

impl LabeledEmbeddings {
    /// Copies `embeddings` `[samples, channels]` to the host. Duplicates within a class, at any
    /// scale, count once.
    ///
    /// Class indices follow the ascending order of the unique labels: by value if all are integers,
    /// also as text.
    ///
    /// # Errors
    ///
    /// If there is not one label per sample, a label is -1, an embedding is all zeros or not finite,
    /// or the dimension is not 2 to [`MAX_EMBEDDING_CHANNELS`].
    pub fn new(embeddings: Tensor<2>, labels: &[impl Ord + Display]) -> Result<Self, Error> {
        check_label_count(&embeddings, labels.len())?;
        let mut classes = group_by_label(labels)?;
        let (normalized, projections) = Matrix::normalize(embeddings)?;
        let mut is_discrete = false;
        if !classes.is_empty() {
            match remove_duplicates(&classes, &normalized.values, &projections) {
                Some(unique) => classes = unique,
                None => is_discrete = true,
            }
        }
        let mut dataset = Self {
            normalized,
            rescaled: None,
            classes,
            is_discrete,
            groups: None,
            group_ids: Vec::new(),
            calibration: None,
            negatives: None,
            ids: None,
            prior: None,
        };
        dataset.rescale_outlier_channels()?;
        Ok(dataset)
    }

    /// States which samples depend on each other, such as the frames of a video, with one id per
    /// sample. The threshold then accepts samples of new groups. Without it, groups are inferred.
    /// The model stores the ids, so that an update can add to a group.
    ///
    /// # Errors
    ///
    /// [`Error::GroupCountMismatch`].
    pub fn with_groups(mut self, groups: &[impl Ord + Display]) -> Result<Self, Error> {
        let sample_count = self.normalized.row_count();
        if groups.len() != sample_count {
            return Err(Error::GroupCountMismatch { group_count: groups.len(), sample_count });
        }
        self.group_ids = groups.iter().map(ToString::to_string).collect();
        let mut first_rows = BTreeMap::new();
        self.groups = Some(
            groups
                .iter()
                .enumerate()
                .map(|(row, id)| *first_rows.entry(id).or_insert(row))
                .collect(),
        );
        Ok(self)
    }

    /// Names each sample, for the search for neighbours. The model stores these ids; without them,
    /// a sample's id is its row index.
    ///
    /// # Errors
    ///
    /// [`Error::IdCountMismatch`].
    pub fn with_ids(mut self, ids: &[impl Display]) -> Result<Self, Error> {
        let sample_count = self.normalized.row_count();
        if ids.len() != sample_count {
            return Err(Error::IdCountMismatch { id_count: ids.len(), sample_count });
        }
        self.ids = Some(ids.iter().map(ToString::to_string).collect());
        Ok(self)
    }

    pub(super) fn get_id(&self, row: usize) -> String {
        self.ids.as_ref().map_or_else(|| row.to_string(), |ids| ids[row].clone())
    }

    /// Sets the threshold on these known samples instead of by cross-validation. They must be like
    /// future samples, and the model that computed the embeddings must not have trained on them.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new), [`Error::ChannelMismatch`], or [`Error::UnseenClass`].
    pub fn with_calibration(
        mut self,
        embeddings: Tensor<2>,
        labels: &[impl Display],
    ) -> Result<Self, Error> {
        check_label_count(&embeddings, labels.len())?;
        self.check_channels(&embeddings)?;
        let indices: HashMap<_, _> =
            self.classes.iter().enumerate().map(|(index, class)| (&class.name, index)).collect();
        let classes = labels.iter().map(|label| {
            let name = label.to_string();
            indices.get(&name).copied().ok_or(Error::UnseenClass { name })
        });
        let classes = classes.collect::<Result<_, _>>()?;
        self.calibration = Some((Matrix::normalize(embeddings)?.0, classes));
        Ok(self)
    }

    /// Adds the embeddings of input without content, such as flat colours. A sample that is nearer
    /// to one of them than to the training samples is rejected, unless training samples are too.
    ///
    /// # Errors
    ///
    /// If an embedding is all zeros or not finite, or [`Error::ChannelMismatch`].
    pub fn with_negatives(mut self, embeddings: Tensor<2>) -> Result<Self, Error> {
        self.check_channels(&embeddings)?;
        let (matrix, _) = Matrix::normalize(embeddings)?;
        self.negatives = (matrix.row_count() > 0).then(|| matrix.to_tensor());
        Ok(self)
    }

    /// The embeddings as the frozen scores take them.
    pub(super) fn rescaled(&self) -> &Matrix {
        self.rescaled.as_ref().map_or(&self.normalized, |(_, matrix)| matrix)
    }

    pub(super) fn channel_scales(&self) -> Option<&Tensor<2>> {
        self.rescaled.as_ref().map(|(scales, _)| scales)
    }

    fn check_channels(&self, embeddings: &Tensor<2>) -> Result<(), Error> {
        let [_, actual] = embeddings.dims();
        let expected = self.normalized.channels;
        if actual == expected { Ok(()) } else { Err(Error::ChannelMismatch { expected, actual }) }
    }

    fn rescale_outlier_channels(&mut self) -> Result<(), Error> {
        let mut samples = list_samples(&self.classes, None);
        if samples.is_empty() {
            return Ok(());
        }
        shuffle_interleaved(&mut samples, &mut Xoshiro256PlusPlus::seed_from_u64(0));
        samples.truncate(SCALE_SAMPLE_COUNT);
        if let Some(scales) =
            fit_channel_scales(self.normalized.select(&samples, self.classes.len()).as_samples())
        {
            let channels = self.normalized.channels;
            let scales = create_f32_tensor(scales, [1, channels], &Device::flex());
            let values =
                read_to_host(rescale_channels(self.normalized.to_tensor(), Some(&scales)))?;
            self.rescaled = Some((scales, Matrix { values, channels }));
        }
        Ok(())
    }
}

/// The samples of `classes`. Without `groups`, each is its own group.
pub(super) fn list_samples(classes: &[Class], groups: Option<&[usize]>) -> Vec<Sample> {
    let create_sample =
        |row, class| Sample { row, class, group: groups.map_or(row, |groups| groups[row]) };
    classes
        .iter()
        .enumerate()
        .flat_map(|(class, Class { rows, .. })| {
            rows.iter().map(move |&row| create_sample(row, class))
        })
        .collect()
}

fn check_label_count(embeddings: &Tensor<2>, label_count: usize) -> Result<(), Error> {
    let [sample_count, _] = embeddings.dims();
    if sample_count == label_count {
        Ok(())
    } else {
        Err(Error::LabelCountMismatch { label_count, sample_count })
    }
}

impl Matrix {
    /// Validates and L2-normalises `embeddings`, and also returns their random projections.
    fn normalize(embeddings: Tensor<2>) -> Result<(Self, Vec<f32>), Error> {
        let [row_count, channels] = embeddings.dims();
        if !(2..=MAX_EMBEDDING_CHANNELS).contains(&channels) {
            return Err(Error::UnsupportedDimension {
                dimension: channels,
                limit: MAX_EMBEDDING_CHANNELS,
            });
        }
        if row_count == 0 {
            return Ok((Self { values: Vec::new(), channels }, Vec::new()));
        }
        let normalized = rows::l2_normalize(
            embeddings.without_autodiff().to_device(&Device::flex()).cast(DType::F32),
        );
        let projections = project_randomly(normalized.clone())?;
        let values = read_to_host(normalized)?;
        for (index, row) in values.chunks(channels).enumerate() {
            if !projections[index].is_finite() {
                return Err(Error::NonFiniteFeatures { index });
            }
            if row.iter().all(|&value| value == 0.0) {
                return Err(Error::ZeroEmbedding { index });
            }
        }
        Ok((Self { values, channels }, projections))
    }

    pub fn row_count(&self) -> usize {
        self.values.len() / self.channels
    }

    pub fn select(&self, samples: &[Sample], class_count: usize) -> Selection {
        let labels = samples.iter().map(|sample| sample.class as i64).collect();
        Selection { values: self.gather_rows(samples).values, labels, class_count }
    }

    pub fn gather_rows<'a>(&self, samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let rows: Vec<_> = samples
            .into_iter()
            .map(|sample| &self.values[sample.row * self.channels..][..self.channels])
            .collect();
        Self { values: rows.concat(), channels: self.channels }
    }

    /// A copy on the CPU device.
    pub fn to_tensor(&self) -> Tensor<2> {
        create_f32_tensor(self.values.clone(), [self.row_count(), self.channels], &Device::flex())
    }
}

impl Selection {
    pub fn as_samples(&self) -> Samples<'_> {
        Samples { values: &self.values, labels: &self.labels, class_count: self.class_count }
    }
}
