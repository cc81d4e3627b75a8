//! A labelled set of square images, in memory or on disk.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use cssr_vision::data::{
    Listing, crop_center_square, crop_random_square, generate_blank_images, open_image,
};
use image::RgbImage;
use md5::{Digest, Md5};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use super::digest::{find_common_directory, hash_file_metadata};
use super::error::DatasetError;

/// The maximum width and height of [`Images`], in pixels.
pub const MAX_IMAGE_SIZE: usize = 4096;

/// Labelled square RGB images of one size. Clones and selections share their storage.
///
/// A method that takes an index panics if it is not below [`len`](Self::len), as slices do.
#[derive(Clone)]
pub struct Images {
    image_size: usize,
    storage: Arc<Storage>,
    samples: Arc<[Sample]>,
    class_names: Arc<[String]>,
}

enum Storage {
    Memory { pixels: Vec<u8>, names: Vec<String> },
    Files(Vec<PathBuf>),
}

#[derive(Clone, Copy)]
struct Sample {
    storage_index: usize,
    label: usize,
}

impl Images {
    /// Creates images in memory.
    ///
    /// # Shapes
    ///
    /// - `pixels`: `[labels.len(), image_size, image_size, 3]`
    ///
    /// # Errors
    ///
    /// If `image_size` is not 1 to [`MAX_IMAGE_SIZE`], the length of `pixels` does not match its
    /// shape, or a label is not an index into `class_names`.
    pub fn from_pixels(
        image_size: usize,
        pixels: Vec<u8>,
        labels: Vec<usize>,
        class_names: Vec<String>,
    ) -> Result<Self, DatasetError> {
        let byte_count = pixels.len();
        let image_count = labels.len();
        let names = (0..image_count).map(|index| index.to_string()).collect();
        let images = Self::new(image_size, Storage::Memory { pixels, names }, labels, class_names)?;
        if image_count.checked_mul(images.bytes_per_image()) != Some(byte_count) {
            let cause = format!(
                "expected {image_count} RGB images of {image_size} × {image_size} pixels, \
                 got {byte_count} bytes"
            );
            return Err(DatasetError::Inconsistent { cause });
        }
        Ok(images)
    }

    /// Flat colours and noise, as negatives for a recognizer.
    ///
    /// # Errors
    ///
    /// If `image_size` is not 1 to [`MAX_IMAGE_SIZE`].
    pub fn generate_blank(image_size: usize) -> Result<Self, DatasetError> {
        const NOISE_IMAGE_COUNT: usize = 64;
        let images =
            generate_blank_images(image_size.min(MAX_IMAGE_SIZE) as u32, NOISE_IMAGE_COUNT);
        let labels = vec![0; images.len()];
        let pixels = images.into_iter().flat_map(RgbImage::into_raw).collect();
        Self::from_pixels(image_size, pixels, labels, vec!["blank".into()])
    }

    /// Creates streamed images: each access decodes a file and resizes it to `image_size`.
    ///
    /// # Errors
    ///
    /// If `image_size` is not 1 to [`MAX_IMAGE_SIZE`], or a label has no class name.
    pub fn from_listing(listing: Listing, image_size: usize) -> Result<Self, DatasetError> {
        let (files, labels): (Vec<_>, Vec<_>) = listing.files.into_iter().unzip();
        Self::new(image_size, Storage::Files(files), labels, listing.class_names)
    }

    fn new(
        image_size: usize,
        storage: Storage,
        labels: Vec<usize>,
        class_names: Vec<String>,
    ) -> Result<Self, DatasetError> {
        if !(1..=MAX_IMAGE_SIZE).contains(&image_size) {
            return Err(DatasetError::InvalidImageSize { image_size, limit: MAX_IMAGE_SIZE });
        }
        if let Some(label) = labels.iter().find(|&&label| label >= class_names.len()) {
            let cause = format!("expected labels below {}, got {label}", class_names.len());
            return Err(DatasetError::Inconsistent { cause });
        }
        let samples = labels
            .into_iter()
            .enumerate()
            .map(|(storage_index, label)| Sample { storage_index, label });
        Ok(Self {
            image_size,
            storage: Arc::new(storage),
            samples: samples.collect(),
            class_names: class_names.into(),
        })
    }

    /// Decodes every [evaluation view](Self::image) in parallel, and returns them in memory.
    ///
    /// # Errors
    ///
    /// As [`open_image`].
    pub fn decode_all(&self) -> Result<Self, DatasetError> {
        let mut pixels = vec![0_u8; self.len() * self.bytes_per_image()];
        pixels.par_chunks_mut(self.bytes_per_image()).enumerate().try_for_each(
            |(index, output)| self.image(index).map(|image| output.copy_from_slice(image.as_raw())),
        )?;
        let names = (0..self.len()).map(|index| self.name(index)).collect();
        let storage = Storage::Memory { pixels, names };
        Self::new(self.image_size, storage, self.labels().collect(), self.class_names.to_vec())
    }

    /// The number of images.
    pub fn len(&self) -> usize {
        self.samples.len()
    }

    /// Whether there are no images.
    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    /// The width and height of every image, in pixels.
    pub fn image_size(&self) -> usize {
        self.image_size
    }

    /// The class names, indexed by label.
    pub fn class_names(&self) -> &[String] {
        &self.class_names
    }

    /// The label of the image at `index`.
    pub fn label(&self, index: usize) -> usize {
        self.samples[index].label
    }

    /// The labels of all images, in order.
    pub fn labels(&self) -> impl ExactSizeIterator<Item = usize> {
        self.samples.iter().map(|sample| sample.label)
    }

    /// The file path of the image at `index`, or its index in the original set if it has no file.
    pub fn name(&self, index: usize) -> String {
        let storage_index = self.samples[index].storage_index;
        match &*self.storage {
            Storage::Memory { names, .. } => names[storage_index].clone(),
            Storage::Files(files) => files[storage_index].display().to_string(),
        }
    }

    /// The evaluation view of the image at `index`: for a file, its centre crop, resized.
    ///
    /// # Errors
    ///
    /// As [`open_image`], for streamed images.
    pub fn image(&self, index: usize) -> Result<RgbImage, DatasetError> {
        self.load_image(index, crop_center_square)
    }

    /// The training view of the image at `index`. For a streamed file whose size is not
    /// [`image_size`](Self::image_size), it is a random crop of 8% to 100% of the area, resized.
    /// Otherwise it equals [`image`](Self::image).
    ///
    /// # Errors
    ///
    /// As [`open_image`], for streamed images.
    pub fn training_image(
        &self,
        index: usize,
        rng: &mut impl Rng,
    ) -> Result<RgbImage, DatasetError> {
        self.load_image(index, |image, size| crop_random_square(image, size, rng))
    }

    /// Selects the images at `indices`, in that order. The classes are unchanged.
    pub fn select(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        let samples = indices.into_iter().map(|index| self.samples[index]).collect();
        Self { samples, ..self.clone() }
    }

    /// The first images of each class, in equal counts that sum to about `image_count`.
    #[must_use]
    pub fn subsample_per_class(&self, image_count: usize) -> Self {
        let class_limit = image_count.div_ceil(self.class_names.len().max(1));
        let mut counts = vec![0; self.class_names.len()];
        self.select((0..self.len()).filter(|&index| {
            counts[self.label(index)] += 1;
            counts[self.label(index)] <= class_limit
        }))
    }

    /// Selects the images of `classes`, in their original order, and relabels `classes[i]` as `i`.
    ///
    /// # Panics
    ///
    /// If an element of `classes` is not an index into [`class_names`](Self::class_names).
    pub fn keep_classes(&self, classes: &[usize]) -> Self {
        let mut new_labels = vec![None; self.class_names.len()];
        for (new_label, &old_label) in classes.iter().enumerate() {
            new_labels[old_label] = Some(new_label);
        }
        let relabel =
            |sample: &Sample| Some(Sample { label: new_labels[sample.label]?, ..*sample });
        Self {
            samples: self.samples.iter().filter_map(relabel).collect(),
            class_names: classes.iter().map(|&label| self.class_names[label].clone()).collect(),
            ..self.clone()
        }
    }

    /// Makes a stratified random split into `(remaining, held_out)`, both in the original order.
    ///
    /// `held_out` has `fraction` of each class, rounded to the nearest count. At least one image of
    /// each class remains.
    pub fn hold_out(&self, fraction: f64, seed: u64) -> (Self, Self) {
        let mut indices_by_class = vec![Vec::new(); self.class_names.len()];
        for (index, label) in self.labels().enumerate() {
            indices_by_class[label].push(index);
        }
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut is_held_out = vec![false; self.len()];
        for mut indices in indices_by_class {
            indices.shuffle(&mut rng);
            let held_out_count = (indices.len() as f64 * fraction).round() as usize;
            for &index in &indices[..held_out_count.min(indices.len().saturating_sub(1))] {
                is_held_out[index] = true;
            }
        }
        let remaining = self.select((0..self.len()).filter(|&index| !is_held_out[index]));
        let held_out = self.select((0..self.len()).filter(|&index| is_held_out[index]));
        (remaining, held_out)
    }

    /// Computes a hexadecimal digest of the image size, the class names, and every label and image
    /// in order. An image in memory contributes its pixels. A file is not read: it contributes its
    /// size, its modification time and its path relative to the common directory of the files.
    ///
    /// # Errors
    ///
    /// If the metadata of a file cannot be read.
    pub fn compute_digest(&self) -> Result<String, DatasetError> {
        let image_digests: Vec<[u8; 16]> = match &*self.storage {
            Storage::Memory { pixels, .. } => {
                let byte_count = self.bytes_per_image();
                let hash_pixels = |sample: &Sample| -> [u8; 16] {
                    Md5::digest(&pixels[sample.storage_index * byte_count..][..byte_count]).into()
                };
                self.samples.par_iter().map(hash_pixels).collect()
            }
            Storage::Files(files) => {
                let get_path = |sample: &Sample| files[sample.storage_index].as_path();
                let root = find_common_directory(self.samples.iter().map(get_path));
                let hash_file = |sample: &Sample| hash_file_metadata(get_path(sample), root);
                self.samples.par_iter().map(hash_file).collect::<Result<_, _>>()?
            }
        };
        let header = serde_json::json!([self.image_size, self.class_names()]);
        let mut hasher = Md5::new_with_prefix(header.to_string());
        for (label, image_digest) in self.labels().zip(image_digests) {
            hasher.update((label as u64).to_le_bytes());
            hasher.update(image_digest);
        }
        Ok(hex::encode(hasher.finalize()))
    }

    /// Returns a copy whose last image is outside the storage, so that loading it panics.
    #[cfg(test)]
    pub(crate) fn with_dangling_last_image(&self) -> Self {
        let mut samples = self.samples.to_vec();
        samples[self.len() - 1].storage_index = self.len() + 1;
        Self { samples: samples.into(), ..self.clone() }
    }

    fn bytes_per_image(&self) -> usize {
        3 * self.image_size * self.image_size
    }

    fn load_image(
        &self,
        index: usize,
        crop_square: impl FnOnce(&RgbImage, u32) -> RgbImage,
    ) -> Result<RgbImage, DatasetError> {
        let storage_index = self.samples[index].storage_index;
        let size = self.image_size as u32;
        match &*self.storage {
            Storage::Memory { pixels, .. } => {
                let byte_count = self.bytes_per_image();
                let bytes = pixels[storage_index * byte_count..][..byte_count].to_vec();
                Ok(RgbImage::from_raw(size, size, bytes)
                    .expect("`bytes` has the length of an image"))
            }
            Storage::Files(files) => {
                let image = open_image(&files[storage_index])?;
                Ok(if image.dimensions() == (size, size) {
                    image
                } else {
                    crop_square(&image, size)
                })
            }
        }
    }
}

impl fmt::Debug for Images {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Images")
            .field("len", &self.len())
            .field("image_size", &self.image_size)
            .field("class_count", &self.class_names.len())
            .finish()
    }
}
