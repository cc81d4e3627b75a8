//! The layout and seeding of batches, and what each augmentation may change.

mod layouts;

use std::collections::HashSet;

use cssr_benchmarks::augment::Augmentation;
use cssr_benchmarks::data::Images;
use layouts::{Palette, generate_image};

const PAPER: Augmentation = Augmentation::Paper { flip: true };

fn repeat_image(pixels: &[u8], image_size: usize, image_count: usize) -> Images {
    let labels = vec![0; image_count];
    Images::from_pixels(image_size, pixels.repeat(image_count), labels, vec!["a".into()]).unwrap()
}

fn repeat_noise_image(image_size: usize, image_count: usize) -> Images {
    let image = generate_image(3, 0, image_size as u32, Palette::Distinct);
    repeat_image(image.as_raw(), image_size, image_count)
}

fn augment_all(augmentation: Augmentation, images: &Images) -> Vec<f32> {
    augmentation.create_batch(images, &(0..images.len()).collect::<Vec<_>>(), 0).unwrap()
}

/// Counts the distinct outputs of `augmentation` over 400 copies of one image.
fn count_distinct_outputs(augmentation: Augmentation) -> usize {
    let batch = augment_all(augmentation, &repeat_noise_image(8, 400));
    let bits: Vec<u32> = batch.into_iter().map(f32::to_bits).collect();
    bits.chunks(3 * 8 * 8).collect::<HashSet<_>>().len()
}

#[test]
fn batch_is_planar_and_normalized() {
    let images = repeat_image(&[0, 51, 255, 255, 51, 0, 0, 102, 0, 0, 204, 0], 2, 1);
    let expected = [-2.0_f32, 2.0, -2.0, -2.0, -1.2, -1.2, -0.4, 1.2, 2.0, -2.0, -2.0, -2.0];
    let batch = augment_all(Augmentation::None, &images);
    assert_eq!(batch.len(), expected.len());
    assert!(batch.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-6));
}

#[test]
fn output_depends_only_on_seed_and_image_index() {
    let images = repeat_noise_image(32, 8);
    let augment_one =
        |index: usize, seed: u64| PAPER.create_batch(&images, &[index], seed).unwrap();
    let batch = PAPER.create_batch(&images, &[5, 0, 2], 1).unwrap();
    assert_eq!(batch, [augment_one(5, 1), augment_one(0, 1), augment_one(2, 1)].concat());
    assert_ne!(augment_one(0, 1), augment_one(0, 0));
    assert_ne!(augment_one(0, 1), augment_one(1, 1));
    assert_ne!(augment_one(0, 1), augment_one(1, 0));
}

#[test]
fn light_produces_exactly_the_shifts_and_flips() {
    for (shift, flip, expected) in [(0, false, 1), (0, true, 2), (1, false, 9), (1, true, 18)] {
        let augmentation = Augmentation::Light { shift, flip, cutout: None };
        assert_eq!(count_distinct_outputs(augmentation), expected, "{augmentation:?}");
    }
}

#[test]
fn light_cutout_is_one_gray_square() {
    let augmentation = Augmentation::Light { shift: 0, flip: false, cutout: Some(2) };
    for image in augment_all(augmentation, &repeat_image(&[255; 192], 8, 50)).chunks(192) {
        assert_eq!(image.iter().filter(|value| value.abs() < 0.01).count(), 3 * 2 * 2);
    }
}

#[test]
fn paper_gain_is_applied_last_and_spans_its_range() {
    // Black is invariant under every operation, so the minimum value is -2 times the gain.
    let batch = augment_all(PAPER, &repeat_image(&[0; 192], 8, 500));
    let measure_gain = |image: &[f32]| image.iter().copied().fold(0.0, f32::min) / -2.0;
    let mut gains: Vec<f32> = batch.chunks(192).map(measure_gain).collect();
    gains.sort_by(f32::total_cmp);
    assert!((0.1..0.15).contains(&gains[0]) && (1.95..2.0).contains(&gains[499]), "{gains:?}");
}

#[test]
fn tiny_images_and_oversized_settings_give_bounded_values() {
    let oversized = Augmentation::Light { shift: usize::MAX, flip: true, cutout: Some(usize::MAX) };
    for image_size in 1..=4 {
        for augmentation in [PAPER, oversized] {
            let batch = augment_all(augmentation, &repeat_noise_image(image_size, 200));
            assert!(batch.iter().all(|value| value.abs() <= 4.0));
        }
    }
}
