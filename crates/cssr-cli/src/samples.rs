//! Samples that are held in memory, within its limit.

use std::path::Path;

use burn::tensor::{DType, Device, Tensor, TensorData};
use cssr::LabeledEmbeddings;
use cssr_cli::files::Batch;

use crate::encoder::Encoder;
use crate::error::Error;
use crate::input::Input;
use crate::memory::check_memory;
use crate::stderr::{create_progress_bar, print_diagnostic};

/// 8 GiB of `f32`.
const MAX_ELEMENT_COUNT: usize = 1 << 31;
const TEXT_BATCH_SIZE: usize = 1024;

#[derive(Default)]
pub struct Samples(pub Batch);

impl Samples {
    /// Reads all of `input`. Texts are embedded only if there is an `encoder`.
    pub fn read(
        input: Input,
        encoder: Option<&Encoder>,
        channels: usize,
        skip_unreadable: bool,
    ) -> Result<Self, Error> {
        let mut samples = Self::default();
        let path = input.path().to_owned();
        samples
            .reserve_elements(input.count_samples().unwrap_or(0).saturating_mul(channels), &path)?;
        input.stream_readable(encoder, skip_unreadable, |batch| samples.append(batch, &path))?;
        Ok(samples)
    }

    pub fn append(&mut self, batch: Batch, path: &Path) -> Result<(), Error> {
        self.reserve_elements(batch.values.len(), path)?;
        self.0.values.extend(batch.values);
        self.0.texts.extend(batch.texts);
        self.0.labels.extend(batch.labels);
        self.0.groups.extend(batch.groups);
        self.0.ids.extend(batch.ids);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.0.ids.len()
    }

    /// Keeps the samples whose entry in `is_kept` is set.
    pub fn retain(&mut self, is_kept: &[bool]) {
        let Batch { values, texts, labels, groups, ids } = &mut self.0;
        let channels = values.len() / ids.len().max(1);
        let mut flags = is_kept.iter().flat_map(|&flag| std::iter::repeat_n(flag, channels));
        values.retain(|_| flags.next() == Some(true));
        for list in [texts, labels, groups, ids] {
            let mut flags = is_kept.iter();
            list.retain(|_| flags.next() == Some(&true));
        }
    }

    /// A model must not learn that an empty text is of a class.
    pub fn drop_empty_texts(&mut self, path: &Path) {
        let is_kept: Vec<_> = self.0.texts.iter().map(|text| !text.is_empty()).collect();
        if let Some(first_index) = is_kept.iter().position(|is_kept| !is_kept) {
            let count = is_kept.iter().filter(|is_kept| !**is_kept).count();
            let message = format!(
                "{count} empty texts of {} are skipped; the first has the id {}",
                path.display(),
                self.0.ids[first_index]
            );
            print_diagnostic("note", &message);
            self.retain(&is_kept);
        }
    }

    /// Embeds texts that were read without an encoder.
    pub fn embed_texts(&mut self, encoder: Option<&Encoder>, path: &Path) -> Result<(), Error> {
        let Some(Encoder::Text(encoder)) = encoder else { return Ok(()) };
        self.reserve_elements(self.0.texts.len().saturating_mul(encoder.channels()), path)?;
        let progress_bar = create_progress_bar("Embedding texts", Some(self.0.texts.len()));
        for texts in self.0.texts.chunks(TEXT_BATCH_SIZE) {
            self.0.values.extend(encoder.embed(texts)?.into_data().iter::<f32>());
            progress_bar.inc(texts.len() as u64);
        }
        Ok(())
    }

    /// A model may be shared, so the ids of images omit the directories above `data_path`.
    pub fn shorten_paths(&mut self, data_path: &Path) {
        let parent = data_path.parent().unwrap_or(data_path);
        for id in &mut self.0.ids {
            if let Ok(relative) = Path::new(id).strip_prefix(parent) {
                *id = relative.to_string_lossy().into_owned();
            }
        }
    }

    pub fn into_dataset(self, channels: usize) -> Result<LabeledEmbeddings, Error> {
        let Batch { values, labels, groups, ids, .. } = self.0;
        let dataset = LabeledEmbeddings::new(create_embedding_tensor(values, channels), &labels)?
            .with_ids(&ids)?;
        Ok(if groups.is_empty() { dataset } else { dataset.with_groups(&groups)? })
    }

    fn reserve_elements(&mut self, additional: usize, path: &Path) -> Result<(), Error> {
        let values = &mut self.0.values;
        let element_count = values.len().saturating_add(additional);
        if element_count > MAX_ELEMENT_COUNT {
            return Err(Error::TooManyElements { path: path.into(), limit: MAX_ELEMENT_COUNT });
        }
        if element_count > values.capacity() {
            let growth = additional.max(values.len() / 4);
            let byte_count = (growth * size_of::<f32>()) as u64;
            check_memory(byte_count, path)?;
            values
                .try_reserve_exact(growth)
                .map_err(|_| Error::OutOfMemory { path: path.into(), byte_count })?;
        }
        Ok(())
    }
}

/// Wraps row-major `values` in a CPU tensor, which the library copies to a GPU in batches.
pub fn create_embedding_tensor(values: Vec<f32>, channels: usize) -> Tensor<2> {
    let shape = [values.len() / channels, channels];
    Tensor::from_data(TensorData::new(values, shape), (&Device::flex(), DType::F32))
}
