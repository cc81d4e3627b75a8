//! Listing, decoding and cropping image files.
//!
//! # Example: read a directory with one subdirectory per class
//!
//! ```no_run
//! use cssr_vision::data::{Listing, crop_center_square, open_image};
//!
//! let listing = Listing::from_class_directories("photos".as_ref())?;
//! for (path, label) in &listing.files {
//!     let thumbnail = crop_center_square(&open_image(path)?, 64);
//!     println!("{}: {:?}", listing.class_names[*label], thumbnail.dimensions());
//! }
//! # Ok::<(), cssr_vision::data::DataError>(())
//! ```

mod blank;
mod crop;
mod decode;
mod error;
mod limits;
mod listing;
mod root;

pub use blank::generate_blank_images;
pub(crate) use crop::crop_and_resize;
pub use crop::{crop_center_square, crop_random_square};
pub use decode::open_image;
pub(crate) use decode::{DecodeOptions, decode_image, read_image_file};
pub use error::DataError;
pub use limits::MAX_PIXELS;
pub use listing::{Listing, list_images};
pub use root::{Split, find_class_root};
