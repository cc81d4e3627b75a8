//! Generated images without content.

use burn::tensor::{Distribution, TensorData};
use image::{Rgb, RgbImage};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

/// Every RGB combination of these levels is a flat image.
const GRID_LEVELS: [u8; 3] = [0, 128, 255];
/// Common background colours between the grid points: three greys, a beige and a tan.
const BACKGROUND_COLORS: [[u8; 3]; 5] =
    [[64; 3], [192; 3], [224; 3], [235, 225, 200], [200, 170, 130]];
const NOISE_DISTRIBUTIONS: [Distribution; 4] = [
    Distribution::Uniform(0.0, 256.0),
    Distribution::Normal(128.0, 48.0),
    Distribution::Normal(128.0, 24.0),
    Distribution::Normal(128.0, 72.0),
];

/// Square images without content: 32 flat colours, then `noise_count` of uniform and Gaussian noise.
///
/// A recognizer that is given their features as negatives rejects such input. At 32 px,
/// noise varies enough between images to need a `noise_count` of about 64.
pub fn generate_blank_images(image_size: u32, noise_count: usize) -> Vec<RgbImage> {
    let mut colors = Vec::new();
    for red in GRID_LEVELS {
        for green in GRID_LEVELS {
            colors.extend(GRID_LEVELS.map(|blue| [red, green, blue]));
        }
    }
    colors.extend(BACKGROUND_COLORS);
    let flat_images =
        colors.into_iter().map(|color| RgbImage::from_pixel(image_size, image_size, Rgb(color)));
    let noise_images = (0..noise_count).map(|index| generate_noise_image(index, image_size));
    flat_images.chain(noise_images).collect()
}

fn generate_noise_image(index: usize, image_size: u32) -> RgbImage {
    let size = image_size as usize;
    let distribution = NOISE_DISTRIBUTIONS[index % NOISE_DISTRIBUTIONS.len()];
    let mut rng = Xoshiro256PlusPlus::seed_from_u64((index / NOISE_DISTRIBUTIONS.len()) as u64);
    let noise = TensorData::random::<f32, _, _>([size, size, 3], distribution, &mut rng);
    // The cast saturates.
    let bytes = noise.iter::<f32>().map(|value| value as u8).collect();
    RgbImage::from_raw(image_size, image_size, bytes).expect("there are three values per pixel")
}
