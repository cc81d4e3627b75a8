//! The heat map image of activations, with classes as rows and channels as columns.

use image::{Rgb, RgbImage};

use crate::error::Error;

const MAX_WIDTH: usize = 512;
const MAX_HEIGHT: usize = 256;
/// Quantising the colours keeps the PNG small.
const COLOR_LEVELS: u32 = 32;
/// Navy to yellow. Lightness is monotonic, so the scale is readable with colour blindness.
const COLOR_STOPS: [[f64; 3]; 4] =
    [[12.0, 28.0, 68.0], [44.0, 94.0, 140.0], [132.0, 164.0, 150.0], [252.0, 230.0, 96.0]];

/// The statistics of one channel over all classes.
struct ChannelStats {
    index: usize,
    argmax_class: usize,
    /// Zero, or the minimum activation if that is negative.
    lower_bound: f64,
    max: f64,
    /// The sum of the normalised activations: lowest if the channel responds to one class only.
    normalized_sum: f64,
}

impl ChannelStats {
    fn new(rows: &[Vec<f32>], index: usize) -> Self {
        let iter_values = || rows.iter().map(|row| f64::from(row[index]));
        let max = iter_values().fold(f64::NEG_INFINITY, f64::max);
        let lower_bound = iter_values().fold(0.0, f64::min);
        let argmax_class = iter_values().position(|value| value == max).unwrap_or(0);
        let stats = Self { index, argmax_class, lower_bound, max, normalized_sum: 0.0 };
        let normalized_sum = rows.iter().map(|row| stats.normalize_activation(row)).sum();
        Self { normalized_sum, ..stats }
    }

    /// Maps this channel's activation in `row` from `lower_bound..=max` to `0..=1`.
    fn normalize_activation(&self, row: &[f32]) -> f64 {
        let range = self.max - self.lower_bound;
        if range > 0.0 { (f64::from(row[self.index]) - self.lower_bound) / range } else { 0.0 }
    }
}

/// Draws the heat map, with the channels grouped by the class of their maximum activation.
pub(crate) fn draw_heat_map(rows: &[Vec<f32>], class_count: usize) -> Result<RgbImage, Error> {
    let channel_count = validate_activations(rows, class_count)?;
    let mut channels: Vec<_> =
        (0..channel_count).map(|index| ChannelStats::new(rows, index)).collect();
    channels.sort_by(|a, b| {
        a.argmax_class.cmp(&b.argmax_class).then(a.normalized_sum.total_cmp(&b.normalized_sum))
    });

    let width = channel_count.min(MAX_WIDTH);
    let height = class_count.min(MAX_HEIGHT);
    Ok(RgbImage::from_fn(width as u32, height as u32, |x, y| {
        let columns = get_chunk(&channels, x as usize, width);
        let intensities = get_chunk(rows, y as usize, height)
            .iter()
            .flat_map(|row| columns.iter().map(move |channel| channel.normalize_activation(row)));
        // Max pooling: a mean would hide the channels that respond to one class of many.
        interpolate_color(intensities.fold(0.0, f64::max))
    }))
}

/// Draws the colour scale, from minimum to maximum.
pub(crate) fn draw_legend() -> RgbImage {
    RgbImage::from_fn(COLOR_LEVELS + 1, 1, |level, _| {
        interpolate_color(f64::from(level) / f64::from(COLOR_LEVELS))
    })
}

/// Validates the shape and the values of `rows`, and returns the channel count.
fn validate_activations(rows: &[Vec<f32>], class_count: usize) -> Result<usize, Error> {
    if rows.len() != class_count {
        return Err(Error::ActivationRowCount { row_count: rows.len(), class_count });
    }
    let expected = rows.first().map_or(0, Vec::len);
    for (class, row) in rows.iter().enumerate() {
        if row.len() != expected {
            return Err(Error::RaggedActivations { class, channel_count: row.len(), expected });
        }
        if let Some(channel) = row.iter().position(|value| !value.is_finite()) {
            return Err(Error::NonFiniteActivation { class, channel, value: row[channel] });
        }
    }
    if expected == 0 { Err(Error::NoChannels) } else { Ok(expected) }
}

/// Chunk `index` of `items`, split into `chunk_count` chunks of nearly equal length.
fn get_chunk<T>(items: &[T], index: usize, chunk_count: usize) -> &[T] {
    &items[index * items.len() / chunk_count..(index + 1) * items.len() / chunk_count]
}

/// The quantised colour of an `intensity` in `0..=1`.
fn interpolate_color(intensity: f64) -> Rgb<u8> {
    let level_count = f64::from(COLOR_LEVELS);
    let position = (intensity * level_count).round() / level_count * (COLOR_STOPS.len() - 1) as f64;
    let stop_index = (position as usize).min(COLOR_STOPS.len() - 2);
    let start = COLOR_STOPS[stop_index];
    let end = COLOR_STOPS[stop_index + 1];
    let weight = position - stop_index as f64;
    Rgb(std::array::from_fn(|i| (start[i] + (end[i] - start[i]) * weight).round() as u8))
}
