//! Conversion of any sample type, colour space and transparency to opaque 8-bit sRGB.

use image::{DynamicImage, RgbImage, RgbaImage};
use moxcms::{ColorProfile, DataColorSpace, Layout, TransformOptions};

/// 16-bit samples that span at most this fraction of their range come from a sensor of up to 14 bits.
const MAX_NARROW_SPAN: f32 = 0.25;
/// Floating-point samples are on the scale `[0, 1]` if nearly all are within these bounds.
const UNIT_BOUNDS: [f32; 2] = [-0.25, 2.0];
/// The fraction of samples at each end that is clipped, so that defective pixels set no range.
const CLIPPED_FRACTION: f64 = 0.001;
const MAX_RANGE_SAMPLE_COUNT: usize = 1 << 18;

pub fn convert_to_srgb(
    image: DynamicImage,
    icc_profile: Option<&[u8]>,
    normalizes_colors: bool,
) -> RgbImage {
    let is_float = image.as_flat_samples_f32().is_some();
    let image = match find_stretch_range(&image) {
        Some(range) if normalizes_colors || is_float => stretch_range(image, range).into(),
        _ => image,
    };
    let image = composite_over_white(image);
    // A corrupt or unsupported profile is ignored, as viewers do.
    icc_profile
        .filter(|_| normalizes_colors)
        .and_then(|profile| apply_profile(&image, profile))
        .unwrap_or(image)
}

/// The values, on the scale of [`DynamicImage::into_rgba32f`], that should become black and white.
fn find_stretch_range(image: &DynamicImage) -> Option<[f32; 2]> {
    if let Some(floats) = image.as_flat_samples_f32() {
        let [low, high] = find_quantiles(floats.samples, image, |value| value)?;
        return (low < UNIT_BOUNDS[0] || high > UNIT_BOUNDS[1]).then_some([low, high]);
    }
    let samples = image.as_flat_samples_u16()?.samples;
    // An 8-bit image in a 16-bit file keeps its contrast.
    if samples.iter().all(|value| value % 257 == 0) {
        return None;
    }
    let [low, high] = find_quantiles(samples, image, |value| f32::from(value) / 65_535.0)?;
    (high - low <= MAX_NARROW_SPAN).then_some([low, high])
}

/// The extreme quantiles of the finite colour samples; `None` if they are equal.
fn find_quantiles<T: Copy>(
    samples: &[T],
    image: &DynamicImage,
    convert: impl Fn(T) -> f32,
) -> Option<[f32; 2]> {
    let channel_count = usize::from(image.color().channel_count());
    let color_count = channel_count - usize::from(image.color().has_alpha());
    let pixels =
        samples.chunks(channel_count).step_by(samples.len().div_ceil(MAX_RANGE_SAMPLE_COUNT));
    let values = pixels.flat_map(|pixel| &pixel[..color_count]).map(|&value| convert(value));
    let mut values: Vec<_> = values.filter(|value| value.is_finite()).collect();
    let last_rank = values.len().checked_sub(1)?;
    let rank = (CLIPPED_FRACTION * last_rank as f64) as usize;
    let [low, high] =
        [rank, last_rank - rank].map(|rank| *values.select_nth_unstable_by(rank, f32::total_cmp).1);
    (low < high).then_some([low, high])
}

fn stretch_range(image: DynamicImage, [low, high]: [f32; 2]) -> RgbaImage {
    let image = image.into_rgba32f();
    RgbaImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image[(x, y)].0;
        let [red, green, blue] = [red, green, blue].map(|value| (value - low) / (high - low));
        // The cast saturates, and maps NaN to 0.
        [red, green, blue, alpha].map(|value| (255.0 * value + 0.5) as u8).into()
    })
}

fn composite_over_white(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let rgba = image.into_rgba8();
    let mut rgb = RgbImage::new(rgba.width(), rgba.height());
    for (target, source) in rgb.pixels_mut().zip(rgba.pixels()) {
        let [red, green, blue, alpha] = source.0.map(u32::from);
        target.0 =
            [red, green, blue].map(|value| (255 - ((255 - value) * alpha + 127) / 255) as u8);
    }
    rgb
}

fn apply_profile(image: &RgbImage, profile: &[u8]) -> Option<RgbImage> {
    let profile = ColorProfile::new_from_slice(profile).ok()?;
    let gray_samples: Vec<u8>;
    let (samples, layout) = match profile.color_space {
        DataColorSpace::Rgb => (&image.as_raw()[..], Layout::Rgb),
        DataColorSpace::Gray if image.pixels().all(|pixel| pixel.0 == [pixel[0]; 3]) => {
            gray_samples = image.iter().step_by(3).copied().collect();
            (&gray_samples[..], Layout::Gray)
        }
        _ => return None,
    };
    let transform = profile.create_transform_8bit(
        layout,
        &ColorProfile::new_srgb(),
        Layout::Rgb,
        TransformOptions::default(),
    );
    let mut output = RgbImage::new(image.width(), image.height());
    transform.ok()?.transform(samples, &mut output).ok()?;
    Some(output)
}
