//! Seeded augmentation, from [`Images`] to a normalised batch.

mod color;
mod geometry;
mod operation;
mod square_image;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::data::{DatasetError, Images};
use operation::Operation;
use square_image::SquareImage;

/// An augmentation pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Augmentation {
    /// The evaluation view, unchanged.
    None,
    /// A flip, a shift and a cutout, for short schedules.
    Light {
        /// The maximum shift along each axis, in pixels, with reflection padding.
        shift: usize,
        /// Whether to flip horizontally with probability 0.5.
        flip: bool,
        /// The size of a grey square at a random position, in pixels.
        cutout: Option<usize>,
    },
    /// The first two steps of [`Paper`](Self::Paper), then a cutout, for tens of epochs.
    Strong {
        /// Whether to flip horizontally with probability 0.5.
        flip: bool,
        /// The size of the cutout, in pixels.
        cutout: usize,
    },
    /// The paper's pipeline, in this order:
    ///
    /// 1. a flip, and a shift of up to 1/8 of the image size with reflection padding;
    /// 2. two operations sampled from brightness, saturation (PIL's "color"), equalise, identity,
    ///    posterise, rotate, sharpness, shear x, shear y and solarise, each applied with
    ///    probability 0.5 at a random magnitude;
    /// 3. a grey cutout of half the image size;
    /// 4. after the normalisation, a gain sampled uniformly from 0.1 to 2.
    Paper {
        /// Whether to flip horizontally with probability 0.5.
        flip: bool,
    },
}

impl Augmentation {
    /// Augments the images at `indices`, and normalises values `x` in 0 to 1 as `(x - 0.5) / 0.25`.
    ///
    /// An image's result depends only on `seed` and its index, not on the batch or the thread
    /// count, so pass a different `seed` for each epoch.
    ///
    /// # Shapes
    ///
    /// - output: `[indices.len(), 3, image_size, image_size]`
    ///
    /// # Errors
    ///
    /// If a streamed image cannot be read.
    ///
    /// # Panics
    ///
    /// If an index is not below `images.len()`.
    pub fn create_batch(
        &self,
        images: &Images,
        indices: &[usize],
        seed: u64,
    ) -> Result<Vec<f32>, DatasetError> {
        let values_per_image = 3 * images.image_size() * images.image_size();
        // Without hashing, adjacent seeds would give adjacent images the same random stream.
        let hashed_seed = Xoshiro256PlusPlus::seed_from_u64(seed).next_u64();
        let mut batch = vec![0.0_f32; indices.len() * values_per_image];
        batch.par_chunks_mut(values_per_image).zip(indices).try_for_each(|(planes, &index)| {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(hashed_seed ^ index as u64);
            self.augment_image(images, index, &mut rng, planes)
        })?;
        Ok(batch)
    }

    fn augment_image(
        &self,
        images: &Images,
        index: usize,
        rng: &mut impl Rng,
        planes: &mut [f32],
    ) -> Result<(), DatasetError> {
        let mut image = SquareImage::new(&match self {
            Self::None => images.image(index)?,
            _ => images.training_image(index, rng)?,
        });
        let mut gain = 1.0;
        match *self {
            Self::None => {}
            Self::Light { shift, flip, cutout } => {
                apply_random_flip_and_shift(&mut image, flip, shift, rng);
                if let Some(cutout_size) = cutout {
                    apply_random_cutout(&mut image, cutout_size, rng);
                }
            }
            Self::Strong { flip, cutout } => apply_strong_pipeline(&mut image, flip, cutout, rng),
            Self::Paper { flip } => {
                apply_strong_pipeline(&mut image, flip, images.image_size() / 2, rng);
                gain = rng.random_range(0.1_f32..2.0);
            }
        }
        image.write_normalized(gain, planes);
        Ok(())
    }
}

fn apply_strong_pipeline(
    image: &mut SquareImage,
    allow_flip: bool,
    cutout_size: usize,
    rng: &mut impl Rng,
) {
    apply_random_flip_and_shift(image, allow_flip, image.size / 8, rng);
    for _ in 0..2 {
        if rng.random_bool(0.5) {
            Operation::sample(rng).apply(image);
        }
    }
    apply_random_cutout(image, cutout_size, rng);
}

fn apply_random_flip_and_shift(
    image: &mut SquareImage,
    allow_flip: bool,
    max_shift: usize,
    rng: &mut impl Rng,
) {
    // A single reflection pads by at most `size - 1` pixels.
    let max_shift = max_shift.min(image.size - 1) as i32;
    let flip = allow_flip && rng.random_bool(0.5);
    let shift_x = rng.random_range(-max_shift..=max_shift);
    let shift_y = rng.random_range(-max_shift..=max_shift);
    image.flip_and_shift(flip, [shift_x, shift_y]);
}

fn apply_random_cutout(image: &mut SquareImage, cutout_size: usize, rng: &mut impl Rng) {
    let center = [rng.random_range(0..image.size), rng.random_range(0..image.size)];
    image.apply_cutout(center, cutout_size);
}
