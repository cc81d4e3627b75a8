//! The ten operations that the paper samples from, and their magnitudes.

use rand::{Rng, RngExt};

use super::square_image::SquareImage;

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Brightness { factor: f32 },
    Saturation { factor: f32 },
    Equalize,
    Identity,
    Posterize { bit_count: u32 },
    Rotate { degrees: f64 },
    Sharpness { factor: f32 },
    ShearX { slope: f64 },
    ShearY { slope: f64 },
    Solarize { threshold: u8 },
}

impl Operation {
    /// Samples an operation at a magnitude of 1 to 9 tenths of its range, as in the authors' code.
    pub fn sample(rng: &mut impl Rng) -> Self {
        let level: u32 = rng.random_range(1..=9);
        let sign = if rng.random_bool(0.5) { 1.0 } else { -1.0 };
        let magnitude = level as f32 / 10.0;
        let slope = sign * 0.03 * f64::from(level);
        let candidates = [
            Self::Brightness { factor: 0.1 + 1.8 * magnitude },
            Self::Saturation { factor: 0.05 + 0.9 * magnitude },
            Self::Equalize,
            Self::Identity,
            Self::Posterize { bit_count: 4 + 4 * level / 10 },
            Self::Rotate { degrees: sign * f64::from(15 * level / 10) },
            Self::Sharpness { factor: 0.05 + 1.8 * magnitude },
            Self::ShearX { slope },
            Self::ShearY { slope },
            Self::Solarize { threshold: (256 - 256 * level / 10) as u8 },
        ];
        candidates[rng.random_range(0..candidates.len())]
    }

    pub fn apply(self, image: &mut SquareImage) {
        match self {
            Self::Brightness { factor } => image.adjust_brightness(factor),
            Self::Saturation { factor } => image.adjust_saturation(factor),
            Self::Equalize => image.equalize(),
            Self::Identity => {}
            Self::Posterize { bit_count } => image.posterize(bit_count),
            Self::Rotate { degrees } => image.rotate(degrees),
            Self::Sharpness { factor } => image.adjust_sharpness(factor),
            Self::ShearX { slope } => image.apply_affine([[1.0, slope, 0.0], [0.0, 1.0, 0.0]]),
            Self::ShearY { slope } => image.apply_affine([[1.0, 0.0, 0.0], [slope, 1.0, 0.0]]),
            Self::Solarize { threshold } => image.solarize(threshold),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_test_image() -> SquareImage {
        let values: Vec<u8> =
            (0..3 * 32 * 32_u32).map(|i| ((i * i * 7 + i * 13) % 251 * 3 / 4 + 20) as u8).collect();
        SquareImage { size: 32, pixels: values.as_chunks::<3>().0.to_vec() }
    }

    fn hash_pixels(image: &SquareImage) -> u32 {
        let values = image.pixels.as_flattened().iter();
        values.fold(0, |hash: u32, &value| hash.wrapping_mul(31).wrapping_add(u32::from(value)))
    }

    /// The expected hashes are of the output of Pillow 13.0 for the same image, with
    /// `ImageEnhance`, `ImageOps`, `Image.rotate` and `Image.transform`.
    #[test]
    fn every_operation_matches_pil_exactly() {
        let cases = [
            (Operation::Brightness { factor: 0.625 }, 3_894_501_588),
            (Operation::Brightness { factor: 1.5 }, 3_295_998_288),
            (Operation::Saturation { factor: 0.375 }, 323_912_613),
            (Operation::Equalize, 2_751_526_113),
            (Operation::Identity, hash_pixels(&create_test_image())),
            (Operation::Posterize { bit_count: 5 }, 684_799_544),
            (Operation::Rotate { degrees: 13.0 }, 738_945_566),
            (Operation::Rotate { degrees: -7.0 }, 2_003_454_927),
            (Operation::Sharpness { factor: 0.25 }, 680_368_714),
            (Operation::Sharpness { factor: 1.625 }, 1_448_291_630),
            (Operation::ShearX { slope: 0.25 }, 1_022_309_131),
            (Operation::ShearY { slope: -0.1875 }, 1_488_512_304),
            (Operation::Solarize { threshold: 100 }, 3_659_720_172),
        ];
        for (operation, expected) in cases {
            let mut image = create_test_image();
            operation.apply(&mut image);
            assert_eq!(hash_pixels(&image), expected, "{operation:?}");
        }
    }

    #[test]
    fn equalize_leaves_a_constant_image_unchanged() {
        let mut image = SquareImage { size: 32, pixels: vec![[9, 99, 199]; 32 * 32] };
        Operation::Equalize.apply(&mut image);
        assert!(image.pixels.iter().all(|&pixel| pixel == [9, 99, 199]));
    }
}
