//! Square crops of an image with any aspect ratio.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::RgbImage;
use rand::{Rng, RngExt};

/// Resizes the largest centred square of `image` to `size` × `size`, with an antialiased bilinear
/// filter.
pub fn crop_center_square(image: &RgbImage, size: u32) -> RgbImage {
    let (width, height) = image.dimensions();
    let edge = width.min(height);
    let region = [(width - edge) / 2, (height - edge) / 2, edge, edge];
    crop_and_resize(image, region.map(f64::from), size, FilterType::Bilinear)
}

/// ImageNet's random resized crop: resizes a region with 8% to 100% of the area, and an aspect
/// ratio of 3:4 to 4:3, to `size` × `size`. Falls back to [`crop_center_square`].
pub fn crop_random_square(image: &RgbImage, size: u32, rng: &mut impl Rng) -> RgbImage {
    const MAX_ATTEMPTS: usize = 10;
    let (image_width, image_height) = image.dimensions();
    for _ in 0..MAX_ATTEMPTS {
        let area_fraction: f64 = rng.random_range(0.08..1.0);
        let area = area_fraction * f64::from(image_width) * f64::from(image_height);
        let aspect_ratio = (4.0_f64 / 3.0).powf(rng.random_range(-1.0..1.0));
        let width = (area * aspect_ratio).sqrt().round() as u32;
        let height = (area / aspect_ratio).sqrt().round() as u32;
        if (1..=image_width).contains(&width) && (1..=image_height).contains(&height) {
            let left = rng.random_range(0..=image_width - width);
            let top = rng.random_range(0..=image_height - height);
            let region = [left, top, width, height].map(f64::from);
            return crop_and_resize(image, region, size, FilterType::Bilinear);
        }
    }
    crop_center_square(image, size)
}

/// Resizes `region`, which is `[left, top, width, height]`, to `size` × `size`. Cropping first
/// avoids upscaling the whole of an image with an extreme aspect ratio.
pub fn crop_and_resize(
    image: &RgbImage,
    region: [f64; 4],
    size: u32,
    filter: FilterType,
) -> RgbImage {
    const BUFFER_INVARIANT: &str = "the buffer of an RgbImage matches its dimensions";
    let [left, top, width, height] = region;
    // Rounding errors must not move the region out of bounds.
    let width = width.min(f64::from(image.width()) - left);
    let height = height.min(f64::from(image.height()) - top);
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(filter))
        .crop(left, top, width, height);
    let source = TypedImageRef::<U8x3>::from_buffer(image.width(), image.height(), image)
        .expect(BUFFER_INVARIANT);
    let mut output = RgbImage::new(size, size);
    let mut target = TypedImage::from_buffer(size, size, &mut output).expect(BUFFER_INVARIANT);
    Resizer::new()
        .resize_typed(&source, &mut target, &options)
        .expect("the region is inside the image");
    output
}
