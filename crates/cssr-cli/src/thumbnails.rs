//! The image or the text with which a page shows a sample.

use std::path::{Path, PathBuf};

use cssr_report::Thumbnail;
use cssr_vision::data::open_image;

use crate::encoder::InputKind;

/// A page may be shared, so an image's caption has only its directory and its file name.
pub fn load_thumbnail(kind: InputKind, id: &str, text: &str) -> Thumbnail {
    if kind != InputKind::Images {
        return Thumbnail::from_text(if text.is_empty() { id } else { text });
    }
    let path = Path::new(id);
    let caption: PathBuf = path.iter().skip(path.iter().count().saturating_sub(2)).collect();
    Thumbnail {
        image: open_image(path).unwrap_or_default(),
        caption: caption.to_string_lossy().into_owned(),
    }
}

pub fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
