//! The pixel buffer that the augmentations modify.

use image::RgbImage;

/// A square RGB image in row-major order. The modules `color` and `geometry` add its operations.
pub(super) struct SquareImage {
    /// The width and height, in pixels.
    pub size: usize,
    pub pixels: Vec<[u8; 3]>,
}

impl SquareImage {
    pub fn new(image: &RgbImage) -> Self {
        Self { size: image.width() as usize, pixels: image.as_raw().as_chunks::<3>().0.to_vec() }
    }

    /// Writes `gain * (x - 0.5) / 0.25`, for values `x` in 0 to 1, to the RGB `planes`.
    pub fn write_normalized(&self, gain: f32, planes: &mut [f32]) {
        let scale = gain / (255.0 * 0.25);
        let offset = gain * 0.5 / 0.25;
        let (red_plane, other_planes) = planes.split_at_mut(self.pixels.len());
        let (green_plane, blue_plane) = other_planes.split_at_mut(self.pixels.len());
        for (((pixel, red), green), blue) in
            self.pixels.iter().zip(red_plane).zip(green_plane).zip(blue_plane)
        {
            [*red, *green, *blue] = pixel.map(|value| f32::from(value) * scale - offset);
        }
    }
}
