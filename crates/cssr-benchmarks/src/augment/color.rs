//! Photometric operations, each with the same arithmetic as its counterpart in PIL.

use super::square_image::SquareImage;

/// The interpolation of PIL's `ImageEnhance`: `degenerate` at factor 0 and `original` at factor 1.
/// A larger `factor` extrapolates, with saturation.
fn blend(degenerate: u8, original: u8, factor: f32) -> u8 {
    (f32::from(degenerate) + factor * (f32::from(original) - f32::from(degenerate))) as u8
}

impl SquareImage {
    /// A `factor` of 0 gives a black image.
    pub fn adjust_brightness(&mut self, factor: f32) {
        let lookup_table: [u8; 256] = std::array::from_fn(|value| blend(0, value as u8, factor));
        self.map_values(|value| lookup_table[usize::from(value)]);
    }

    /// PIL's `ImageEnhance.Color`. A `factor` of 0 gives a greyscale image.
    pub fn adjust_saturation(&mut self, factor: f32) {
        for pixel in &mut self.pixels {
            let [red, green, blue] = pixel.map(u32::from);
            // ITU-R 601 luma, in 16-bit fixed point.
            let luma = ((19_595 * red + 38_470 * green + 7_471 * blue + 0x8000) >> 16) as u8;
            *pixel = pixel.map(|value| blend(luma, value, factor));
        }
    }

    /// Equalises the histogram of each channel.
    pub fn equalize(&mut self) {
        let mut histograms = [[0_u32; 256]; 3];
        for pixel in &self.pixels {
            for (histogram, &value) in histograms.iter_mut().zip(pixel) {
                histogram[usize::from(value)] += 1;
            }
        }
        let lookup_tables = histograms.each_ref().map(build_equalization_table);
        for pixel in &mut self.pixels {
            for (lookup_table, value) in lookup_tables.iter().zip(pixel) {
                *value = lookup_table[usize::from(*value)];
            }
        }
    }

    /// Keeps the `bit_count` most significant bits of each value. `bit_count` is 1 to 8.
    pub fn posterize(&mut self, bit_count: u32) {
        let mask = u8::MAX << (8 - bit_count);
        self.map_values(|value| value & mask);
    }

    /// Inverts the values at or above `threshold`.
    pub fn solarize(&mut self, threshold: u8) {
        self.map_values(|value| if value < threshold { value } else { !value });
    }

    /// A `factor` of 0 smooths with a 3 × 3 kernel of ones with a 5 at its centre. The border
    /// pixels are unchanged.
    pub fn adjust_sharpness(&mut self, factor: f32) {
        let stride = 3 * self.size;
        let original = self.pixels.as_flattened().to_vec();
        let rows = self.pixels.as_flattened_mut().chunks_exact_mut(stride).skip(1);
        let mut column_sums = vec![0_u16; stride];
        for (row, window) in rows.zip(original.windows(3 * stride).step_by(stride)) {
            let columns = window.iter().zip(&window[stride..]).zip(&window[2 * stride..]);
            for (sum, ((&above, &middle), &below)) in column_sums.iter_mut().zip(columns) {
                *sum = u16::from(above) + u16::from(middle) + u16::from(below);
            }
            let sums = column_sums.iter().zip(&column_sums[3..]).zip(&column_sums[6..]);
            for (value, ((&left, &middle), &right)) in row[3..].iter_mut().zip(sums) {
                let smoothed = (left + middle + right + 4 * u16::from(*value) + 6) / 13;
                *value = blend(smoothed as u8, *value, factor);
            }
        }
    }

    fn map_values(&mut self, transform: impl Fn(u8) -> u8) {
        for value in self.pixels.as_flattened_mut() {
            *value = transform(*value);
        }
    }
}

fn build_equalization_table(histogram: &[u32; 256]) -> [u8; 256] {
    let last_nonzero_count = histogram.iter().copied().rfind(|&count| count > 0).unwrap_or(0);
    let step = (histogram.iter().sum::<u32>() - last_nonzero_count) / 255;
    let mut cumulative_count = step / 2;
    std::array::from_fn(|value| {
        // With too few pixels, `step` is 0 and the table is the identity.
        let level = cumulative_count.checked_div(step).unwrap_or(value as u32);
        cumulative_count += histogram[value];
        level.min(255) as u8
    })
}
