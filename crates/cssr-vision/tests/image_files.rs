//! Decoding image files and listing directories.

use std::assert_matches;
use std::fs::{self, File};
use std::path::Path;

use cssr_vision::data::{DataError, Listing, Split, find_class_root, list_images, open_image};
use image::codecs::jpeg::JpegEncoder;
use image::{
    DynamicImage, ExtendedColorType, ImageBuffer, ImageEncoder, Luma, Rgb, RgbImage, Rgba,
    RgbaImage,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

/// Returns the same noise for the same `size`.
fn generate_image(size: u32) -> RgbImage {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    RgbImage::from_fn(size, size, |_, _| {
        Rgb([48_u8, 128, 208].map(|base| base + rng.random_range(0..=40_u8)))
    })
}

/// Creates the parent directories too.
fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Uses the format of the extension, and creates the parent directories.
fn save_image(path: &Path, image: impl Into<DynamicImage>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let image: DynamicImage = image.into();
    image.save(path).unwrap();
}

fn create_images(root: &Path, relative_paths: &[&str]) {
    for relative_path in relative_paths {
        save_image(&root.join(relative_path), generate_image(4));
    }
}

#[test]
fn format_is_detected_from_content() {
    let root = tempdir().unwrap();
    let misnamed_path = root.path().join("misnamed.jpg");
    for name in ["a.PNG", "a.webp", "a.gif", "a.Bmp", "a.tiff", "a.ppm"] {
        save_image(&root.path().join(name), generate_image(5));
        fs::copy(root.path().join(name), &misnamed_path).unwrap();
        assert_eq!(open_image(&misnamed_path).unwrap(), generate_image(5), "{name}");
    }
}

#[test]
fn high_bit_depth_grayscale_and_alpha_are_converted_to_rgb8() {
    let root = tempdir().unwrap();
    let path = root.path().join("a.png");
    save_image(&path, ImageBuffer::<Luma<u16>, Vec<u16>>::from_pixel(1, 1, Luma([100 * 257])));
    assert_eq!(open_image(&path).unwrap().into_raw(), [100; 3]);
    write_file(&path, "P2\n# 10-bit camera\n3 1\n1023\n0 341 1023\n");
    assert_eq!(open_image(&path).unwrap().into_raw(), [[0; 3], [85; 3], [255; 3]].concat());
    let rgba = RgbaImage::from_fn(3, 1, |x, _| Rgba([0, 55, 255, [0, 51, 255][x as usize]]));
    save_image(&path, rgba);
    assert_eq!(open_image(&path).unwrap().into_raw(), [255, 255, 255, 204, 215, 255, 0, 55, 255]);
}

#[test]
fn exif_orientation_is_applied() {
    let root = tempdir().unwrap();
    let path = root.path().join("phone.jpg");
    let left_half_white = RgbImage::from_fn(32, 16, |x, _| Rgb([if x < 16 { 255 } else { 0 }; 3]));
    // One entry: the orientation (0x0112) is 6, a rotation by 90° clockwise.
    let exif = b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut encoder = JpegEncoder::new(File::create(&path).unwrap());
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    encoder.write_image(left_half_white.as_raw(), 32, 16, ExtendedColorType::Rgb8).unwrap();

    let upright = open_image(&path).unwrap();
    assert_eq!(upright.dimensions(), (16, 32));
    assert!(upright.get_pixel(8, 4).0[0] > 200 && upright.get_pixel(8, 28).0[0] < 50);
}

#[test]
fn truncated_image_error_names_file() {
    let root = tempdir().unwrap();
    for extension in ["jpg", "png", "webp", "gif", "bmp", "tif", "ppm"] {
        let name = format!("truncated.{extension}");
        let path = root.path().join(&name);
        save_image(&path, generate_image(64));
        assert!(open_image(&path).is_ok());
        let bytes = fs::read(&path).unwrap();
        for length in [bytes.len() * 3 / 4, 0] {
            write_file(&path, &bytes[..length]);
            assert!(open_image(&path).unwrap_err().to_string().contains(&name));
        }
    }
}

#[test]
fn oversized_image_is_rejected_from_header() {
    let root = tempdir().unwrap();
    let path = root.path().join("oversized.bmp");
    save_image(&path, generate_image(2));
    let mut bytes = fs::read(&path).unwrap();
    bytes[18..26].copy_from_slice([12_000_u32.to_le_bytes(); 2].as_flattened());
    write_file(&path, bytes);
    assert_matches!(
        open_image(&path),
        Err(DataError::ImageSize { width: 12_000, height: 12_000, .. })
    );
}

#[test]
fn listing_sorts_classes_and_skips_non_images() {
    let root = tempdir().unwrap();
    let root = root.path();
    create_images(root, &["Ölbaum/x.JPG", "blue tit/z.png", "blue tit/2024/y.png", ".cache/a.png"]);
    fs::copy(root.join("Ölbaum/x.JPG"), root.join("Ölbaum/no_extension")).unwrap();
    for ignored_path in [
        ".DS_Store",
        "Thumbs.db",
        "blue tit/._z.png",
        "blue tit/@eaDir/z.png/SYNOPHOTO_THUMB_M.jpg",
        "#recycle/a.jpg",
        "empty/notes.txt",
        "__MACOSX/._a",
        "Ölbaum/notes.txt",
        "Ölbaum/folder.ico",
    ] {
        write_file(&root.join(ignored_path), "BM starts this text file");
    }
    let listing = Listing::from_class_directories(root).unwrap();
    assert_eq!(listing.class_names, ["blue tit", "Ölbaum"]);
    let expected_files = [
        ("blue tit/2024/y.png", 0_usize),
        ("blue tit/z.png", 0),
        ("Ölbaum/no_extension", 1),
        ("Ölbaum/x.JPG", 1),
    ];
    assert_eq!(listing.files, expected_files.map(|(file, label)| (root.join(file), label)));
    assert_eq!(Listing::from_unlabeled_directory(root).unwrap(), listing);
}

#[test]
fn flat_directory_is_accepted_only_as_unlabeled() {
    let root = tempdir().unwrap();
    let directory = root.path().join("outliers");
    create_images(&directory, &["0.png", "1.png", "2.png"]);
    assert_matches!(
        Listing::from_class_directories(&directory),
        Err(DataError::ImageOutsideClass { .. })
    );
    let listing = Listing::from_unlabeled_directory(&directory).unwrap();
    assert_eq!(listing.class_names, ["outliers"]);
    assert_eq!(listing.files.len(), 3);
}

#[test]
fn empty_and_missing_directory_errors_name_path() {
    let root = tempdir().unwrap();
    let directory = root.path().join("empty");
    assert_matches!(list_images(&directory), Err(DataError::Missing { path }) if path == directory);
    fs::create_dir(&directory).unwrap();
    assert_matches!(Listing::from_class_directories(root.path()), Err(DataError::NoImages { .. }));
}

#[test]
fn class_root_is_found_under_wrappers_and_splits() {
    for (paths, split, expected) in [
        (["cat/a.png", "dog/a.png"], Split::Train, ""),
        (["train/a.png", "bus/a.png"], Split::Train, ""),
        (["v1/pets/cat/a.png", "v1/pets/dog/a.png"], Split::Train, "v1/pets"),
        (["x/train/cat/a.png", "x/test/cat/a.png"], Split::Train, "x/train"),
        (["seg_train/cat/a.png", "Val/Val/cat/a.png"], Split::Test, "Val/Val"),
        (["known/2024/a.png", "known/2025/a.png"], Split::Test, ""),
    ] {
        let root = tempdir().unwrap();
        create_images(root.path(), &paths);
        let actual = find_class_root(root.path(), split, |name| name == "known").unwrap();
        assert_eq!(actual, root.path().join(expected), "{paths:?}");
    }
    let root = tempdir().unwrap();
    create_images(root.path(), &["train/a.png", "test/a.png"]);
    assert_matches!(
        find_class_root(root.path(), Split::Train, |_| false),
        Err(DataError::SplitDirectories { .. })
    );
}

#[cfg(unix)]
#[test]
fn listing_follows_symlinks_and_skips_cycles() {
    use std::os::unix::fs::symlink;

    let root = tempdir().unwrap();
    create_images(root.path(), &["dataset/cat/a.png", "external/b.png"]);
    let dataset = root.path().join("dataset");
    symlink(root.path().join("external"), dataset.join("dog")).unwrap();
    symlink(&dataset, dataset.join("self_link")).unwrap();
    symlink(root.path(), dataset.join("cat/root_link")).unwrap();
    let listing = Listing::from_class_directories(&dataset).unwrap();
    assert_eq!(listing.files, [(dataset.join("cat/a.png"), 0), (dataset.join("dog/b.png"), 1)]);
}

#[cfg(target_os = "linux")]
#[test]
fn non_utf8_class_names_stay_distinct_and_dangling_symlink_fails() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let root = tempdir().unwrap();
    for latin1_name in [b"caf\xe9", b"caf\xe8"] {
        create_images(&root.path().join(OsStr::from_bytes(latin1_name)), &["a.png"]);
    }
    let listing = Listing::from_class_directories(root.path()).unwrap();
    assert_eq!(listing.class_names, ["caf\\xe8", "caf\\xe9"]);
    std::os::unix::fs::symlink("unmounted", root.path().join("owl")).unwrap();
    assert_matches!(Listing::from_class_directories(root.path()), Err(DataError::Missing { .. }));
}
