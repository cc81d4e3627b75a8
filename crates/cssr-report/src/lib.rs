//! A self-contained HTML report of an open-set evaluation, and a [`Gallery`] of samples.
//!
//! The page is one file with no script and no external request. It follows the browser's light or
//! dark colour scheme, and its size does not grow with the sample count.
//!
//! # Example: report on a classifier's predictions
//!
//! ```
//! use cssr_metrics::Evaluation;
//! use cssr_report::{Report, RgbImage, Thumbnail};
//!
//! let class_names = ["cat".to_owned(), "dog".to_owned()];
//! let labels = [Some(0), Some(1), Some(1), None];
//! let predicted = [0, 1, 0, 1];
//! let evaluation = Evaluation::new(&labels, &predicted, &[0.9, 0.8, 0.4, 0.1])?;
//! let baseline = Evaluation::new(&labels, &predicted, &[0.9, 0.3, 0.4, 0.5])?;
//!
//! let html = Report::new("Pets", &class_names, &evaluation, 0.5)
//!     .with_property("Recipe", "small")
//!     .with_comparison("Max softmax", baseline.metrics())
//!     .with_activations(&[vec![0.9, 0.1, 0.3], vec![0.2, 0.8, 0.4]])
//!     .with_thumbnails(|index| {
//!         Some(Thumbnail { image: RgbImage::new(32, 32), caption: format!("{index}.png") })
//!     })
//!     .render()?;
//!
//! assert!(html.contains("2.png"), "the rejected dog is shown");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod context;
mod error;
mod format;
mod gallery;
mod heat_map;
mod html;
mod overlay;
mod plot;
mod report;
mod sections;
mod thumbnail;

pub use error::Error;
pub use gallery::Gallery;
pub use image::RgbImage;
pub use overlay::draw_overlay;
pub use report::Report;
pub use thumbnail::Thumbnail;
