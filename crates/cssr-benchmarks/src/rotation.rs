//! Rotations as auxiliary classes. Telling them apart makes a backbone learn the shapes of the
//! known classes, where colour and texture would otherwise suffice.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::data::Images;

/// Class `c` after `turns` quarter turns has the index `turns · class_count + c`.
pub const ROTATION_COUNT: usize = 4;

/// Rotates each image of `pixels` `[batch, 3, size, size]` with `probability`, and relabels it.
/// The choice depends only on `seed` and the image's entry in `indices`.
pub fn rotate_random_images(
    pixels: &mut [f32],
    labels: &mut [i32],
    images: &Images,
    indices: &[usize],
    probability: f64,
    seed: u64,
) {
    let size = images.image_size();
    for ((planes, label), &index) in pixels.chunks_mut(3 * size * size).zip(labels).zip(indices) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(17) ^ index as u64);
        let turns =
            if rng.random_bool(probability) { rng.random_range(1..ROTATION_COUNT) } else { 0 };
        *label += (turns * images.class_names().len()) as i32;
        for _ in 0..turns {
            planes.chunks_mut(size * size).for_each(|plane| rotate_plane(plane, size));
        }
    }
}

/// One quarter turn anticlockwise.
fn rotate_plane(plane: &mut [f32], size: usize) {
    let source = plane.to_vec();
    for (index, value) in plane.iter_mut().enumerate() {
        *value = source[index % size * size + size - 1 - index / size];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_counts_the_quarter_turns() {
        let images =
            Images::from_pixels(2, vec![0; 12], vec![1], vec!["a".into(), "b".into()]).unwrap();
        let mut pixels = [0.0, 1.0, 2.0, 3.0].repeat(3 * 400);
        let mut labels = [1; 400];
        let indices: Vec<_> = (0..400).collect();
        rotate_random_images(&mut pixels, &mut labels, &images, &indices, 0.75, 0);
        let expected = [
            [0.0, 1.0, 2.0, 3.0],
            [1.0, 3.0, 0.0, 2.0],
            [3.0, 2.0, 1.0, 0.0],
            [2.0, 0.0, 3.0, 1.0],
        ];
        let mut counts = [0; ROTATION_COUNT];
        for (planes, label) in pixels.chunks(12).zip(labels) {
            assert_eq!((planes, label % 2), (&expected[label as usize / 2].repeat(3)[..], 1));
            counts[label as usize / 2] += 1;
        }
        assert!(counts.iter().all(|count| (70..130).contains(count)), "{counts:?}");
    }
}
