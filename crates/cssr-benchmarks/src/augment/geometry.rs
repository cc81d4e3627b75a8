//! Geometric operations and cutout.

use super::square_image::SquareImage;

const GRAY: [u8; 3] = [127; 3];
const BLACK: [u8; 3] = [0; 3];

impl SquareImage {
    /// Flips horizontally if `flip`, then reads pixel `(x, y)` from `(x + shift_x, y + shift_y)`,
    /// with reflection padding that does not repeat the edge. Both shifts are smaller than `size`.
    pub fn flip_and_shift(&mut self, flip: bool, [shift_x, shift_y]: [i32; 2]) {
        let size = self.size;
        let last_index = size as i32 - 1;
        let reflect = |index: i32| (last_index - (last_index - index.abs()).abs()) as usize;
        let flip_column = |column: usize| if flip { size - 1 - column } else { column };
        let source_columns: Vec<usize> =
            (0..=last_index).map(|x| flip_column(reflect(x + shift_x))).collect();
        let mut output = Vec::with_capacity(self.pixels.len());
        for y in 0..=last_index {
            let source_row = &self.pixels[reflect(y + shift_y) * size..][..size];
            output.extend(source_columns.iter().map(|&column| source_row[column]));
        }
        self.pixels = output;
    }

    /// Fills a square of `cutout_size` pixels around `center` with grey. As in the authors' code,
    /// the square is shifted inwards at the left and top edges, and clipped at the other two.
    pub fn apply_cutout(&mut self, center: [usize; 2], cutout_size: usize) {
        let [left, top] = center.map(|coordinate| coordinate.saturating_sub(cutout_size / 2));
        let width = cutout_size.min(self.size - left);
        for row in self.pixels.chunks_exact_mut(self.size).skip(top).take(cutout_size) {
            row[left..][..width].fill(GRAY);
        }
    }

    /// Rotates anticlockwise about the centre.
    pub fn rotate(&mut self, degrees: f64) {
        let (sin, cos) = degrees.to_radians().sin_cos();
        let center = self.size as f64 / 2.0;
        self.apply_affine([
            [cos, -sin, center * (1.0 - cos + sin)],
            [sin, cos, center * (1.0 - sin - cos)],
        ]);
    }

    /// PIL's affine transform: pixel `(x, y)` is the nearest neighbour of `matrix * (x, y, 1)`, or
    /// black if that is out of bounds. As in PIL, coordinates are in 16-bit fixed point.
    pub fn apply_affine(&mut self, matrix: [[f64; 3]; 2]) {
        let to_fixed_point = |value: f64| (value * 65_536.0 + 0.5).floor() as i64;
        // A pixel's centre is offset by 0.5 along both axes.
        let [u, v] =
            matrix.map(|[x, y, offset]| [x, y, offset + (x + y) / 2.0].map(to_fixed_point));
        let size = self.size;
        let mut output = Vec::with_capacity(self.pixels.len());
        for y in 0..size as i64 {
            output.extend((0..size as i64).map(|x| {
                // A negative coordinate wraps to a large `usize`, which is out of bounds too.
                let column = ((u[0] * x + u[1] * y + u[2]) >> 16) as usize;
                let row = ((v[0] * x + v[1] * y + v[2]) >> 16) as usize;
                if column < size && row < size { self.pixels[row * size + column] } else { BLACK }
            }));
        }
        self.pixels = output;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Applies `transform` to a 4 × 4 image of the values 0 to 15, and returns the red channel.
    fn transform_ramp(transform: impl FnOnce(&mut SquareImage)) -> Vec<u8> {
        let mut image = SquareImage { size: 4, pixels: (0..16).map(|value| [value; 3]).collect() };
        transform(&mut image);
        image.pixels.iter().map(|pixel| pixel[0]).collect()
    }

    #[test]
    fn shift_reflects_without_repeating_the_edge() {
        let actual = transform_ramp(|image| image.flip_and_shift(false, [2, -1]));
        assert_eq!(actual, [6, 7, 6, 5, 2, 3, 2, 1, 6, 7, 6, 5, 10, 11, 10, 9]);
    }

    #[test]
    fn flip_precedes_shift() {
        let actual = transform_ramp(|image| image.flip_and_shift(true, [1, 0]));
        assert_eq!(actual[..4], [2, 1, 0, 1]);
    }

    #[test]
    fn cutout_stays_in_bounds() {
        let actual = transform_ramp(|image| image.apply_cutout([0, 3], 2));
        assert_eq!(actual, [0, 1, 2, 3, 4, 5, 6, 7, 127, 127, 10, 11, 127, 127, 14, 15]);
        assert_eq!(transform_ramp(|image| image.apply_cutout([3, 3], 99)), [127; 16]);
    }
}
