//! Computing the embeddings of image files.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use burn::tensor::Device;
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};
use cssr_kernels::{ExecutionError, KernelBackend, parallel};
use cssr_pretrained::{CacheEntry, EmbeddingCache};
use rayon::prelude::*;

use super::model::Pretrained;
use crate::data::{decode_image, generate_blank_images, read_image_file};
use crate::error::Error;

/// Decodes images in parallel and runs a backbone on them, in constant memory.
#[derive(Debug, Clone)]
pub struct Embedder {
    backbone: Pretrained,
    cache_directory: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum ImageSource<'a> {
    File(&'a Path),
    /// The encoded bytes of a generated image.
    Blank(&'a [u8]),
}

impl<'a> ImageSource<'a> {
    /// What error messages call the image.
    fn name(self) -> &'a Path {
        match self {
            Self::File(path) => path,
            Self::Blank(_) => Path::new("a generated blank image"),
        }
    }
}

enum LoadedImage {
    Cached(Vec<f32>),
    Decoded { pixels: Vec<f32>, cache_entry: Option<CacheEntry> },
}

impl Embedder {
    /// Creates an embedder without a cache.
    pub fn new(backbone: Pretrained) -> Self {
        Self { backbone, cache_directory: None }
    }

    /// Caches embeddings under `directory`, keyed by file content, so that an image is embedded
    /// once regardless of its path. Several processes and backbones may share `directory`.
    /// Devices differ in precision, so each has its own entries.
    ///
    /// An entry that is corrupt or cannot be written is recomputed.
    #[must_use]
    pub fn with_cache(self, directory: &Path) -> Self {
        Self { cache_directory: Some(directory.into()), ..self }
    }

    /// The backbone.
    pub fn backbone(&self) -> &Pretrained {
        &self.backbone
    }

    /// Yields the embedding or the error of each file, in order. An error does not end the
    /// iteration.
    pub fn embed<'a>(
        &'a self,
        paths: &'a [impl AsRef<Path> + Sync],
    ) -> impl Iterator<Item = Result<Vec<f32>, Error>> + 'a {
        paths.chunks(self.choose_window_size()).flat_map(|paths| {
            let sources: Vec<_> =
                paths.iter().map(|path| ImageSource::File(path.as_ref())).collect();
            self.embed_window(&sources)
        })
    }

    /// Returns the embeddings of 34 images without content: flat colours and seeded noise. They are
    /// cached like those of files.
    ///
    /// # Errors
    ///
    /// If the device fails, or an embedding is not finite.
    pub fn embed_blank_images(&self) -> Result<Vec<Vec<f32>>, Error> {
        let files = encode_blank_images();
        let sources: Vec<_> = files.iter().map(|bytes| ImageSource::Blank(bytes)).collect();
        self.embed_window(&sources).into_iter().collect()
    }

    fn is_on_cpu(&self) -> bool {
        self.backbone.device == Device::flex()
    }

    /// The number of images that are processed before any of their results is yielded.
    fn choose_window_size(&self) -> usize {
        if self.is_on_cpu() { 32 * rayon::current_num_threads() } else { 256 }
    }

    /// Called per window, because the precision depends on the calling thread's `Kernels`.
    fn open_cache(&self) -> Option<EmbeddingCache> {
        let device = &self.backbone.device;
        let backend = KernelBackend::for_device(device);
        let description = format!("{device:?} {backend:?} {}", backend.uses_quantization());
        Some(self.backbone.identity().open_cache(self.cache_directory.as_deref()?, &description))
    }

    fn embed_window(&self, sources: &[ImageSource<'_>]) -> Vec<Result<Vec<f32>, Error>> {
        let cache = self.open_cache();
        let load_image = |&source: &ImageSource<'_>| self.load_image(source, cache.as_ref());
        if self.is_on_cpu() {
            // Each thread decodes and embeds its own images, so no step waits for another thread.
            let job_count = 4 * rayon::current_num_threads();
            let batch_size =
                (sources.len() / job_count).clamp(1, self.backbone.max_cpu_batch_size());
            let batches = parallel::map(sources.chunks(batch_size), |batch| {
                self.embed_batch(batch.iter().map(load_image).collect(), batch)
            });
            return batches.into_iter().flatten().collect();
        }
        // WGPU may limit a buffer to 128 MiB, which a ResNet exceeds with 32 images.
        let uses_tensor_cores =
            KernelBackend::for_device(&self.backbone.device).uses_tensor_cores();
        let batches = sources.chunks(if uses_tensor_cores { 32 } else { 8 });
        // The next batches are decoded while the device works.
        let (sender, receiver) = mpsc::sync_channel(2);
        std::thread::scope(|scope| {
            let mut pending = batches.clone();
            scope.spawn(move || {
                pending
                    .try_for_each(|batch| sender.send(batch.par_iter().map(load_image).collect()))
                    .is_ok()
            });
            receiver
                .into_iter()
                .zip(batches)
                .flat_map(|(images, batch)| self.embed_batch(images, batch))
                .collect()
        })
    }

    fn embed_batch(
        &self,
        images: Vec<Result<LoadedImage, Error>>,
        sources: &[ImageSource<'_>],
    ) -> Vec<Result<Vec<f32>, Error>> {
        let inputs = images.iter().filter_map(|image| match image {
            Ok(LoadedImage::Decoded { pixels, .. }) => Some(&pixels[..]),
            _ => None,
        });
        let output = self.run_backbone(&inputs.collect::<Vec<_>>());
        let mut rows = output.as_ref().map(|values| values.chunks(self.backbone.channels()));
        let mut take_embedding = |image: LoadedImage, name: &Path| match (image, &mut rows) {
            (LoadedImage::Cached(embedding), _) => Ok(embedding),
            (LoadedImage::Decoded { .. }, Err(cause)) => {
                Err(Error::Execution(ExecutionError::clone(cause)))
            }
            (LoadedImage::Decoded { cache_entry, .. }, Ok(rows)) => {
                let embedding = rows.next().expect("the output has one row per decoded image");
                if let Some(&value) = embedding.iter().find(|value| !value.is_finite()) {
                    let image = name.display().to_string();
                    return Err(Error::NonFiniteEmbedding { image, value });
                }
                if let Some(entry) = cache_entry {
                    // A failed write only causes a cache miss later.
                    entry.write(embedding).ok();
                }
                Ok(embedding.to_vec())
            }
        };
        let results = images.into_iter().zip(sources);
        results.map(|(image, source)| take_embedding(image?, source.name())).collect()
    }

    fn load_image(
        &self,
        source: ImageSource<'_>,
        cache: Option<&EmbeddingCache>,
    ) -> Result<LoadedImage, Error> {
        let bytes: Cow<'_, [u8]> = match source {
            ImageSource::File(path) => read_image_file(path)?.into(),
            ImageSource::Blank(bytes) => bytes.into(),
        };
        let cache_entry = cache.map(|cache| cache.get_entry(&bytes));
        if let Some(embedding) = cache_entry.as_ref().and_then(CacheEntry::read) {
            return Ok(LoadedImage::Cached(embedding));
        }
        let preprocessing = &self.backbone.identity().preprocessing;
        let pixels = preprocessing.apply(&decode_image(
            &bytes,
            source.name(),
            preprocessing.decode_options(),
        )?);
        Ok(LoadedImage::Decoded { pixels, cache_entry })
    }

    fn run_backbone(&self, images: &[&[f32]]) -> Result<Vec<f32>, ExecutionError> {
        if images.is_empty() {
            return Ok(Vec::new());
        }
        let crop_size = self.backbone.identity().preprocessing.crop_size as usize;
        let shape = [images.len(), 3, crop_size, crop_size];
        let batch = create_f32_tensor(images.concat(), shape, &self.backbone.device);
        read_to_host(self.backbone.forward(batch))
    }
}

/// The bytes of a BMP file for each blank image, so that they are decoded and cached as files are.
fn encode_blank_images() -> Vec<Vec<u8>> {
    // Close to the backbones' resize size, so that resizing does not smooth the noise.
    const IMAGE_SIZE: u32 = 256;
    let encode_bmp = |image: image::RgbImage| {
        let mut writer = std::io::Cursor::new(Vec::new());
        image.write_to(&mut writer, image::ImageFormat::Bmp).expect("BMP supports 8-bit RGB");
        writer.into_inner()
    };
    generate_blank_images(IMAGE_SIZE, 2).into_iter().map(encode_bmp).collect()
}
