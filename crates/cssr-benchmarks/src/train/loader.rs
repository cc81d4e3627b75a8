//! The learner's data loader. An epoch's shuffling and augmentation depend only on the seed and the
//! epoch index, so a resumed run gets the same batches as an uninterrupted one.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn::data::dataloader::{DataLoader, DataLoaderIterator, Progress};
use burn::data::dataset::DatasetError;
use burn::tensor::Device;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::augment::Augmentation;
use crate::batches::{Batch, Batches};
use crate::data::Images;
use crate::recipe::Recipe;

#[derive(Clone)]
pub struct ImageLoader {
    images: Images,
    augmentation: Augmentation,
    rotation_probability: f64,
    seed: u64,
    device_batch_size: usize,
    steps_per_epoch: usize,
    /// This device's range of each epoch's permutation. An incomplete last batch is dropped.
    shard: Range<usize>,
    next_epoch: Arc<AtomicU64>,
    device: Device,
}

impl ImageLoader {
    pub fn new(
        images: &Images,
        recipe: &Recipe,
        seed: u64,
        devices: &[Device],
        completed_epochs: usize,
    ) -> Self {
        let device_batch_size = recipe.batch_size.min(images.len()) / devices.len();
        let global_batch_size = device_batch_size * devices.len();
        let steps_per_epoch = images.len() / global_batch_size;
        Self {
            images: images.clone(),
            augmentation: recipe.augmentation,
            rotation_probability: recipe.rotation_probability,
            seed,
            device_batch_size,
            steps_per_epoch,
            shard: 0..steps_per_epoch * global_batch_size,
            next_epoch: Arc::new(AtomicU64::new(completed_epochs as u64)),
            device: devices[0].clone(),
        }
    }

    pub fn steps_per_epoch(&self) -> usize {
        self.steps_per_epoch
    }

    /// Returns a loader over `shard`, with its own epoch counter.
    pub fn with_shard(&self, shard: Range<usize>) -> Self {
        Self {
            shard,
            next_epoch: Arc::new(self.next_epoch.load(Ordering::Relaxed).into()),
            ..self.clone()
        }
    }
}

impl DataLoader<Batch> for ImageLoader {
    fn iter<'a>(&'a self) -> Box<dyn DataLoaderIterator<Batch> + 'a> {
        let epoch = self.next_epoch.fetch_add(1, Ordering::Relaxed);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(self.seed.rotate_left(32) ^ epoch);
        let mut permutation: Vec<_> = (0..self.images.len()).collect();
        permutation.shuffle(&mut rng);
        Box::new(EpochIterator {
            batches: Batches::with_rotations(
                &self.images,
                permutation[self.shard.clone()].to_vec(),
                self.device_batch_size,
                (self.augmentation, self.rotation_probability),
                rng.next_u64(),
                &self.device,
            ),
            batch_size: self.device_batch_size,
            progress: Progress::new(0, self.shard.len(), Some("images".to_owned())),
        })
    }

    fn num_items(&self) -> usize {
        self.shard.len()
    }

    fn to_device(&self, device: &Device) -> Arc<dyn DataLoader<Batch>> {
        Arc::new(Self { device: device.clone(), ..self.clone() })
    }

    fn slice(&self, start: usize, end: usize) -> Arc<dyn DataLoader<Batch>> {
        Arc::new(self.with_shard(self.shard.start + start..self.shard.start + end))
    }
}

struct EpochIterator {
    batches: Batches,
    batch_size: usize,
    progress: Progress,
}

impl Iterator for EpochIterator {
    type Item = Result<Batch, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.batches.next()?;
        self.progress.items_processed += self.batch_size;
        Some(batch.map_err(DatasetError::new))
    }
}

impl DataLoaderIterator<Batch> for EpochIterator {
    fn progress(&self) -> Progress {
        self.progress.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Protocol;
    use crate::recipe::{HeadKind, Preset};

    #[test]
    fn loader_panic_ends_the_epoch_with_an_error() {
        let images = Images::from_pixels(2, vec![0; 8 * 12], vec![0; 8], vec!["a".into()]).unwrap();
        let recipe = Recipe {
            batch_size: 2,
            ..Preset::Small.create_recipe(&Protocol::Cifar10, HeadKind::Cssr)
        };
        let load_epoch = |images: &Images| -> Result<Vec<Batch>, DatasetError> {
            let loader = ImageLoader::new(images, &recipe, 0, &[Device::flex()], 0);
            loader.iter().collect()
        };
        assert_eq!(load_epoch(&images).unwrap().len(), 4);
        let message = load_epoch(&images.with_dangling_last_image()).unwrap_err().to_string();
        assert!(message.contains("the image loader panicked"), "{message}");
    }
}
