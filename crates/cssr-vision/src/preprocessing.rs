//! The input transform of a pretrained backbone.

use fast_image_resize::FilterType;
use image::RgbImage;
use serde::{Deserialize, Serialize};

use crate::data::{DecodeOptions, crop_and_resize};

/// Converts an image to a backbone's input: a resize to a square, and a normalisation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Preprocessing {
    /// The length, in pixels, that the shorter edge is resized to before a centre crop.
    #[serde(rename = "resize")]
    pub resize_size: u32,
    /// The width and height of the result.
    #[serde(rename = "side")]
    pub crop_size: u32,
    /// Whether a fractional crop margin is rounded to even, as in timm, or down, as in transformers.
    #[serde(rename = "even_margin")]
    pub round_margin_to_even: bool,
    /// The mean of each RGB channel, for pixel values in `[0, 1]`.
    pub mean: [f32; 3],
    /// The standard deviation of each RGB channel, on the same scale.
    #[serde(rename = "deviation")]
    pub std: [f32; 3],
    /// Whether the whole image is resized, whatever its aspect ratio. Otherwise, as in models that
    /// do not record this, its centre is cropped.
    #[serde(default)]
    pub keeps_whole_image: bool,
    /// Whether the filter is bilinear instead of bicubic.
    #[serde(default)]
    pub is_bilinear: bool,
    /// Whether decoding applies an ICC profile, and stretches a narrow 16-bit range.
    #[serde(default)]
    pub normalizes_colors: bool,
    /// Whether a large JPEG is decoded at a half, a quarter or an eighth of its size.
    #[serde(default)]
    pub reduces_jpeg: bool,
}

impl Preprocessing {
    pub(crate) const DINOV2: Self = Self {
        resize_size: 256,
        crop_size: 224,
        round_margin_to_even: false,
        mean: [0.485, 0.456, 0.406],
        std: [0.229, 0.224, 0.225],
        keeps_whole_image: true,
        is_bilinear: false,
        normalizes_colors: true,
        reduces_jpeg: true,
    };

    pub(crate) fn decode_options(&self) -> DecodeOptions {
        DecodeOptions {
            min_size: self.reduces_jpeg.then_some(self.crop_size),
            normalizes_colors: self.normalizes_colors,
        }
    }

    /// Returns the elements of a `[3, crop_size, crop_size]` tensor, in row-major order.
    ///
    /// # Panics
    ///
    /// If `image` has no pixels.
    pub fn apply(&self, image: &RgbImage) -> Vec<f32> {
        let shorter_edge = f64::from(image.width().min(image.height()));
        let crop_size = f64::from(self.crop_size);
        // The source region that the crop would cover if the whole image were resized first.
        let [[left, width], [top, height]] = [image.width(), image.height()].map(|length| {
            let length = f64::from(length);
            if self.keeps_whole_image {
                return [0.0, length];
            }
            let resized_length = (f64::from(self.resize_size) * length / shorter_edge).floor();
            let margin = (resized_length - crop_size) / 2.0;
            let margin =
                if self.round_margin_to_even { margin.round_ties_even() } else { margin.floor() };
            [margin, crop_size].map(|extent| extent * length / resized_length)
        });
        let region = [left, top, width, height];
        let filter = if self.is_bilinear { FilterType::Bilinear } else { FilterType::CatmullRom };
        let crop = crop_and_resize(image, region, self.crop_size, filter);
        let mut planes = Vec::with_capacity(crop.len());
        for (channel, (mean, std)) in self.mean.into_iter().zip(self.std).enumerate() {
            let scale = (255.0 * std).recip();
            let offset = mean / std;
            let pixels = crop.as_chunks::<3>().0.iter();
            planes.extend(pixels.map(|pixel| f32::from(pixel[channel]) * scale - offset));
        }
        planes
    }
}
