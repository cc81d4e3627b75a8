//! Images, embedded in the page as data URIs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::{RgbImage, imageops};

use crate::error::Error;
use crate::html::Escaped;

const MAX_THUMBNAIL_SIZE: u32 = 128;
/// Images up to this size are displayed upscaled, which would magnify JPEG artefacts.
const MAX_LOSSLESS_SIZE: u32 = 64;
const MAX_CAPTION_CHARS: usize = 300;
const JPEG_QUALITY: u8 = 85;

/// The image and the caption of a sample.
#[derive(Debug, Clone)]
pub struct Thumbnail {
    /// An image of any size. The report downscales it to fit 128 × 128 pixels, and omits it if
    /// it is empty.
    pub image: RgbImage,
    /// The text under the image, such as its file name; or the sample itself, if that is text. The
    /// report shows its first 300 characters.
    pub caption: String,
}

impl Thumbnail {
    /// A sample that is text.
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { image: RgbImage::default(), caption: text.into() }
    }

    /// The caption as markup.
    pub(crate) fn render_caption(&self) -> String {
        match self.caption.char_indices().nth(MAX_CAPTION_CHARS) {
            Some((end, _)) => format!("{}…", Escaped(&self.caption[..end])),
            None => Escaped(&self.caption).to_string(),
        }
    }
}

/// Loads the thumbnail of a sample, by its index in the evaluation.
pub(crate) type ThumbnailLoader<'a> = dyn FnMut(usize) -> Option<Thumbnail> + 'a;

/// Renders an `img` element of bounded size, or an empty string if `image` has no pixels.
pub(crate) fn render_thumbnail(image: &RgbImage, alt: &str) -> Result<String, Error> {
    let (width, height) = image.dimensions();
    if width == 0 || height == 0 {
        return Ok(String::new());
    }
    let max_dimension = width.max(height);
    if max_dimension <= MAX_LOSSLESS_SIZE {
        return render_pixelated_image(image, alt);
    }
    let scale = (f64::from(MAX_THUMBNAIL_SIZE) / f64::from(max_dimension)).min(1.0);
    let scale_dimension = |dimension: u32| (f64::from(dimension) * scale).round().max(1.0) as u32;
    let resized = imageops::thumbnail(image, scale_dimension(width), scale_dimension(height));
    let mut bytes: Vec<u8> = Vec::new();
    resized.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
    Ok(render_img_element("smooth", "jpeg", &bytes, alt))
}

/// Renders a lossless `img` element that is upscaled without interpolation.
pub(crate) fn render_pixelated_image(image: &RgbImage, alt: &str) -> Result<String, Error> {
    let mut bytes: Vec<u8> = Vec::new();
    // Unfiltered rows compress best when there are few colours, as in a heat map.
    let encoder =
        PngEncoder::new_with_quality(&mut bytes, CompressionType::Default, FilterType::NoFilter);
    image.write_with_encoder(encoder)?;
    Ok(render_img_element("pixelated", "png", &bytes, alt))
}

fn render_img_element(css_class: &str, format: &str, bytes: &[u8], alt: &str) -> String {
    let data = STANDARD.encode(bytes);
    format!(r#"<img class="{css_class}" alt="{alt}" src="data:image/{format};base64,{data}">"#)
}
