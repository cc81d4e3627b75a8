//! One picture as cameras and other programs store it. `scripts/write_image_fixtures.py` writes the files.

use std::path::{Path, PathBuf};
use std::{assert_matches, fs};

use cssr_vision::data::{DataError, list_images, open_image};
use tempfile::tempdir;

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats").join(name)
}

fn assert_matches_png(directory: &str, file_count: usize) {
    let expected = image::open(get_fixture_path(&format!("{directory}.png"))).unwrap().into_rgb8();
    let paths = list_images(&get_fixture_path(directory)).unwrap();
    assert_eq!(paths.len(), file_count);
    for path in paths {
        let actual = open_image(&path).unwrap();
        assert_eq!(actual.dimensions(), expected.dimensions(), "{path:?}");
        let errors = actual.iter().zip(expected.iter()).map(|(a, b)| f64::from(a.abs_diff(*b)));
        let mean_error = errors.sum::<f64>() / expected.len() as f64;
        assert!(mean_error < 5.0, "{path:?}: {mean_error}");
    }
}

#[test]
fn color_models_orientations_and_profiles_yield_the_same_picture() {
    assert_matches_png("color", 15);
}

#[test]
fn narrow_sample_ranges_are_stretched() {
    assert_matches_png("gray", 6);
}

#[test]
fn jpeg_is_accepted_only_if_no_pixel_is_missing() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("a.jpg");
    for name in ["color/profile.jpg", "color/progressive.jpg"] {
        let bytes = fs::read(get_fixture_path(name)).unwrap();
        let expected = open_image(&get_fixture_path(name)).unwrap();
        for content in [&bytes[..bytes.len() - 2], &[&bytes[..], b"trailer"].concat()] {
            fs::write(&path, content).unwrap();
            assert_eq!(open_image(&path).unwrap(), expected, "{name}");
        }
        // The last scan of a progressive file adds only the lowest bit.
        for length in bytes.len() / 2..bytes.len() - 100 {
            fs::write(&path, [&bytes[..length], &[0xff, 0xd9]].concat()).unwrap();
            assert!(open_image(&path).is_err(), "{name} at {length} bytes");
        }
    }
}

#[test]
fn unsupported_formats_are_listed_and_fail() {
    let directory = tempdir().unwrap();
    for name in ["a.jp2", "a.JXL", "a.nef", "a.dng", "a.hif"] {
        fs::write(directory.path().join(name), "not decodable").unwrap();
    }
    let paths = list_images(directory.path()).unwrap();
    assert_eq!(paths.len(), 5);
    for path in paths {
        assert_matches!(open_image(&path), Err(DataError::Undecodable { .. }));
    }
}

#[test]
fn truncated_files_never_panic() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("a.png");
    for source in list_images(&get_fixture_path("")).unwrap() {
        let bytes = fs::read(&source).unwrap();
        for length in (0..bytes.len() / 2).step_by(61) {
            fs::write(&path, &bytes[..length]).unwrap();
            assert!(open_image(&path).is_err(), "{source:?} at {length} bytes");
        }
    }
}
