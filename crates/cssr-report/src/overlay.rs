//! Draws a map of errors over an image.

use image::imageops::{self, FilterType};
use image::{GrayImage, RgbImage};

use crate::error::Error;

const TINT: [f32; 3] = [255.0, 110.0, 0.0];
const MAX_OPACITY: f32 = 0.7;

/// Tints `image` orange where the row-major `values` of a map of `[height, width]` are highest. The
/// map is stretched over the image, and its own minimum and maximum set the scale.
///
/// # Errors
///
/// [`Error::MapSizeMismatch`].
pub fn draw_overlay(image: &RgbImage, values: &[f32], size: [usize; 2]) -> Result<RgbImage, Error> {
    let levels = scale_to_unit(values).map(|fraction| (255.0 * fraction) as u8).collect();
    let [height, width] = size;
    let map = GrayImage::from_raw(width as u32, height as u32, levels)
        .filter(|_| !values.is_empty() && height.checked_mul(width) == Some(values.len()))
        .ok_or(Error::MapSizeMismatch { value_count: values.len(), size })?;
    let map = imageops::resize(&map, image.width(), image.height(), FilterType::Triangle);
    let mut output = image.clone();
    for (pixel, &level) in output.pixels_mut().zip(map.iter()) {
        // A background has errors near the maximum too, which the power leaves readable.
        let opacity = MAX_OPACITY * (f32::from(level) / 255.0).powi(3);
        for (value, tint) in pixel.0.iter_mut().zip(TINT) {
            *value = (f32::from(*value) * (1.0 - opacity) + tint * opacity).round() as u8;
        }
    }
    Ok(output)
}

/// Maps the range of `values` to `[0, 1]`. NaN, and equal values, become 0.
pub(crate) fn scale_to_unit(values: &[f32]) -> impl Iterator<Item = f32> {
    let min = values.iter().copied().fold(f32::INFINITY, f32::min);
    let max = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    values.iter().map(move |value| ((value - min) / (max - min)).max(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_highest_values_are_tinted() {
        let image = RgbImage::new(8, 2);
        let overlay = draw_overlay(&image, &[-3.0, -1.0], [1, 2]).unwrap();
        assert_eq!([overlay[(0, 0)].0, overlay[(7, 1)].0], [[0; 3], [179, 77, 0]]);
        assert!(draw_overlay(&image, &[0.0; 3], [1, 2]).is_err());
    }
}
