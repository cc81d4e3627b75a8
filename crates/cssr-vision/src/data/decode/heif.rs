//! HEIC and AVIF, which share a container. Both decoders apply its rotation and mirroring.

use image::RgbaImage;
use image::metadata::Orientation;
use oxideav_heif::HeifFile;
use oxideav_heif::derived::build_primary_graph;

use super::raw::{DecodeError, RawImage, check_size};

pub fn decode_heif(bytes: &[u8]) -> Result<RawImage, DecodeError> {
    let file = HeifFile::parse_borrowed(bytes)?;
    let info = oxideav_heif::info_of(&file)?;
    check_size(info.width, info.height)?;
    let primary = build_primary_graph(&file)?;
    let coded_items = primary.coded_items();
    let first_tile = coded_items.first().ok_or("it has no coded image")?;
    let mut icc_profile = primary.properties.icc_profile().or(first_tile.properties.icc_profile());
    let pixels = if first_tile.properties.hvcc().is_some() {
        let image = heif_oxide::decode_bytes(bytes)?;
        // The decoder has converted BT.2020 and Display P3 primaries already.
        icc_profile = icc_profile
            .filter(|_| !image.color.nclx.is_some_and(|nclx| matches!(nclx.primaries, 9 | 12)));
        RgbaImage::from_raw(image.width, image.height, image.to_rgba8())
    } else {
        let image = oxideav_avif::decode(bytes)?;
        RgbaImage::from_raw(image.width, image.height, image.to_rgba8())
    };
    Ok(RawImage {
        pixels: pixels.ok_or("its pixels do not match its size")?.into(),
        orientation: Orientation::NoTransforms,
        icc_profile: icc_profile.map(Vec::from),
    })
}
