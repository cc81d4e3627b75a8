//! Selections, splits, crops and digests of `Images`.

mod layouts;

use std::assert_matches;
use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use cssr_benchmarks::data::{DatasetError, Images};
use cssr_vision::data::Listing;
use image::{Rgb, RgbImage};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use tempfile::tempdir;

/// Creates 1 × 1 images of the classes a, b and c. Each pixel value is the index of its image.
fn create_single_pixel_images(labels: Vec<usize>) -> Images {
    let pixels = (0..labels.len() as u8).flat_map(|index| [index; 3]).collect();
    Images::from_pixels(1, pixels, labels, ["a", "b", "c"].map(String::from).to_vec()).unwrap()
}

fn read_pixel_values(images: &Images) -> Vec<u8> {
    (0..images.len()).map(|index| images.image(index).unwrap().as_raw()[0]).collect()
}

#[test]
fn keep_classes_relabels_in_argument_order() {
    let images = create_single_pixel_images(vec![0, 1, 2, 0, 2]).keep_classes(&[2, 0]);
    assert_eq!(images.class_names(), ["c", "a"]);
    assert_eq!(images.labels().collect::<Vec<_>>(), [1, 0, 1, 0]);
    assert_eq!(read_pixel_values(&images), [0, 2, 3, 4]);
    let selection = images.select([3, 1]);
    assert_eq!(read_pixel_values(&selection), [4, 2]);
    assert_eq!(selection.name(0), "4");
}

#[test]
fn hold_out_is_stratified_and_seeded() {
    let images = create_single_pixel_images([vec![0; 40], vec![1; 20], vec![2]].concat());
    let (remaining, held_out) = images.hold_out(0.25, 7);
    assert!(held_out.labels().eq([vec![0_usize; 10], vec![1; 5]].concat()));
    let mut all_values = [read_pixel_values(&remaining), read_pixel_values(&held_out)].concat();
    all_values.sort_unstable();
    assert_eq!(all_values, read_pixel_values(&images));
    assert_eq!(read_pixel_values(&images.hold_out(0.25, 7).1), read_pixel_values(&held_out));
    assert_ne!(read_pixel_values(&images.hold_out(0.25, 8).1), read_pixel_values(&held_out));
    assert!(images.hold_out(1.0, 7).0.labels().eq(0..3));
}

#[test]
fn from_pixels_rejects_inconsistent_arguments() {
    let create_images = |image_size: usize, byte_count: usize, label: usize| {
        Images::from_pixels(image_size, vec![0; byte_count], vec![label], vec!["a".into()])
    };
    assert_matches!(create_images(2, 12, 0), Ok(_));
    assert_matches!(create_images(2, 11, 0), Err(DatasetError::Inconsistent { .. }));
    assert_matches!(create_images(2, 12, 1), Err(DatasetError::Inconsistent { .. }));
    assert_matches!(
        create_images(0, 0, 0),
        Err(DatasetError::InvalidImageSize { image_size: 0, .. })
    );
}

#[test]
fn evaluation_uses_center_crop_and_training_uses_random_crop() {
    let root = tempdir().unwrap();
    let white_center =
        RgbImage::from_fn(80, 40, |x, _| Rgb([if (20..60).contains(&x) { 255 } else { 0 }; 3]));
    layouts::save_image(&root.path().join("wide.png"), white_center);
    let listing = Listing::from_unlabeled_directory(root.path()).unwrap();
    let images = Images::from_listing(listing, 8).unwrap();
    // As with a resize before the crop, 1/8 of an edge pixel's filter weight lies outside the crop.
    let expected =
        RgbImage::from_fn(8, 8, |x, _| Rgb([if [0, 7].contains(&x) { 224 } else { 255 }; 3]));
    assert_eq!(images.image(0).unwrap(), expected);

    let sample_crop =
        |seed: u64| images.training_image(0, &mut Xoshiro256PlusPlus::seed_from_u64(seed)).unwrap();
    assert_eq!(sample_crop(1), sample_crop(1));
    assert!((0..20).all(|seed| sample_crop(seed).dimensions() == (8, 8)));
    assert!((0..20).any(|seed| sample_crop(seed) != sample_crop(seed + 1)));
}

#[test]
fn digest_covers_every_pixel_label_and_class_name() {
    const IMAGE_COUNT: usize = 40;
    let compute_digest = |pixels: &[u8], labels: &[usize], class_names: [&str; 2]| {
        let class_names = class_names.map(String::from).to_vec();
        let images = Images::from_pixels(1, pixels.to_vec(), labels.to_vec(), class_names);
        images.unwrap().compute_digest().unwrap()
    };
    let pixels = [0_u8; 3 * IMAGE_COUNT];
    let labels = [0_usize; IMAGE_COUNT];
    let mut digests = HashSet::from([compute_digest(&pixels, &labels, ["a", "bc"])]);
    assert!(digests.contains(&compute_digest(&pixels, &labels, ["a", "bc"])));
    assert!(digests.insert(compute_digest(&pixels, &labels, ["ab", "c"])));
    for index in 0..pixels.len() {
        let mut changed_pixels = pixels;
        changed_pixels[index] = 1;
        assert!(digests.insert(compute_digest(&changed_pixels, &labels, ["a", "bc"])), "{index}");
    }
    for index in 0..labels.len() {
        let mut changed_labels = labels;
        changed_labels[index] = 1;
        assert!(digests.insert(compute_digest(&pixels, &changed_labels, ["a", "bc"])), "{index}");
    }
}

/// The files are not valid images, which shows that the digest does not decode them.
#[test]
fn digest_covers_file_metadata_but_not_the_root_directory() {
    let write_file = |path: &Path, byte_count: usize, modified_seconds: u64| {
        layouts::write_file(path, vec![0_u8; byte_count]);
        let file = File::options().write(true).open(path).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(modified_seconds)).unwrap();
    };
    let compute_digest = |directory: &Path, image_size: usize| {
        let listing = Listing::from_class_directories(directory).unwrap();
        Images::from_listing(listing, image_size).unwrap().compute_digest().unwrap()
    };
    let root = tempdir().unwrap();
    let original_directory = root.path().join("original");
    for name in ["a/0.png", "a/1.png", "b/2.png"] {
        write_file(&original_directory.join(name), 10, 1000);
    }
    let mut digests = HashSet::from([compute_digest(&original_directory, 8)]);
    let directory = root.path().join("moved");
    fs::rename(original_directory, &directory).unwrap();
    assert!(digests.contains(&compute_digest(&directory, 8)));
    assert!(digests.insert(compute_digest(&directory, 9)), "image size");

    write_file(&directory.join("a/1.png"), 11, 1000);
    assert!(digests.insert(compute_digest(&directory, 8)), "file size");
    write_file(&directory.join("a/1.png"), 11, 2000);
    assert!(digests.insert(compute_digest(&directory, 8)), "modification time");
    fs::rename(directory.join("a/1.png"), directory.join("a/9.png")).unwrap();
    assert!(digests.insert(compute_digest(&directory, 8)), "file name");
    fs::rename(directory.join("a/9.png"), directory.join("b/1.png")).unwrap();
    assert!(digests.insert(compute_digest(&directory, 8)), "label");
}
