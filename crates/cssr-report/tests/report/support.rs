use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cssr_metrics::{Evaluation, Sample};
use cssr_report::{Report, RgbImage, Thumbnail};

/// A label, a prediction and a score.
pub type SampleTuple = (Option<usize>, usize, f64);

pub const THRESHOLD: f64 = 0.5;

pub fn create_evaluation(samples: impl IntoIterator<Item = SampleTuple>) -> Evaluation {
    let samples =
        samples.into_iter().map(|(label, predicted, score)| Sample { label, predicted, score });
    Evaluation::from_samples(samples).unwrap()
}

/// Two classes, with one misprediction of each kind: samples 2, 3 and 4.
pub fn create_small_evaluation() -> Evaluation {
    create_evaluation([
        (Some(0), 0, 0.9),
        (Some(1), 1, 0.8),
        (Some(1), 0, 0.7),
        (Some(1), 1, 0.2),
        (None, 1, 0.6),
        (None, 0, 0.1),
    ])
}

pub fn create_class_names(class_count: usize) -> Vec<String> {
    (0..class_count).map(|class| format!("c{class}")).collect()
}

/// Renders a page without optional sections.
pub fn render_minimal_page(class_count: usize, evaluation: &Evaluation, threshold: f64) -> String {
    Report::new("Test", &create_class_names(class_count), evaluation, threshold).render().unwrap()
}

/// A deterministic pseudorandom value in `0..1`.
pub fn generate_noise(seed: usize) -> f64 {
    let hash = (seed as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let hash = (hash ^ (hash >> 31)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    (hash >> 11) as f64 / (1_u64 << 53) as f64
}

pub fn create_thumbnail(width: u32, height: u32, caption: &str) -> Thumbnail {
    let bytes =
        (0..3 * width * height).map(|i| (256.0 * generate_noise(i as usize)) as u8).collect();
    Thumbnail { image: RgbImage::from_raw(width, height, bytes).unwrap(), caption: caption.into() }
}

/// Each substring of `html` between a `start` and the next `end`.
pub fn extract_between<'a>(html: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    html.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
}

pub fn extract_section<'a>(html: &'a str, id: &str) -> &'a str {
    extract_between(html, &format!("<section id=\"{id}\">"), "</section>")[0]
}

/// The text of each table body row, with the cells separated by spaces.
pub fn extract_table_rows(html: &str) -> Vec<String> {
    let strip_tags = |row: &str| {
        let fragments = row.split('<').map(|fragment| fragment.rsplit('>').next().unwrap());
        fragments.filter(|fragment| !fragment.is_empty()).collect::<Vec<_>>().join(" ")
    };
    extract_between(html, "<tr><th scope=\"row\">", "</tr>").into_iter().map(strip_tags).collect()
}

pub fn decode_images(html: &str) -> Vec<RgbImage> {
    let files = extract_between(html, ";base64,", "\"")
        .into_iter()
        .map(|data| STANDARD.decode(data).unwrap());
    files.map(|bytes| image::load_from_memory(&bytes).unwrap().to_rgb8()).collect()
}

/// The points of each SVG polyline with `css_class`.
pub fn extract_polylines<'a>(html: &'a str, css_class: &str) -> Vec<Vec<&'a str>> {
    let attributes =
        extract_between(html, &format!("<polyline class=\"{css_class}\" points=\""), "\"");
    attributes.into_iter().map(|points| points.split(' ').collect()).collect()
}
