//! Small synthetic datasets in the published file layouts.
//!
//! Each class is one colour with seeded noise, so a network learns it in a few steps. A writer
//! creates the dataset's directory inside `root`, with `images_per_class` training images and as
//! many test images per class, and returns that directory.
//!
//! A class id is unique across the datasets that a protocol combines. It is the class index, plus
//! an offset for CIFAR-100 and SVHN.

#![allow(dead_code, reason = "each test binary uses some of the writers")]

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use image::{DynamicImage, Rgb, RgbImage};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// The class id of class 0 of CIFAR-100.
pub const CIFAR100_ID_OFFSET: usize = 10;
/// The class id of the digit 0 of SVHN.
pub const SVHN_ID_OFFSET: usize = 110;
/// The class id of the images of [`write_unlabeled_directory`].
pub const UNLABELED_CLASS_ID: usize = 215;

const NOISE_AMPLITUDE: u8 = 20;

/// Maps class ids to colours.
#[derive(Clone, Copy)]
pub enum Palette<'a> {
    /// The colours of the class ids 0 to 215 are at least 40 apart in some channel.
    Distinct,
    /// The known classes, at most 26, lie on the surface of a cube in RGB space, and every other
    /// class at its centre. The unknown colour is thus at least 100 from each known colour in some
    /// channel, and a classifier has no reason to prefer any class for it.
    Separable {
        /// The class ids of the known classes.
        known_ids: &'a [usize],
    },
}

impl Palette<'_> {
    /// Returns the mean colour of the images of `class_id`.
    pub fn get_color(self, class_id: usize) -> [u8; 3] {
        match self {
            Self::Distinct => {
                let code = class_id * 47 % 216;
                [code / 36, code / 6 % 6, code % 6].map(|level| 28 + 40 * level as u8)
            }
            Self::Separable { known_ids } => {
                let mut grid: Vec<[u8; 3]> =
                    (0..27).map(|code| [code / 9, code / 3 % 3, code % 3]).collect();
                // The corners come first, then the edges, the faces and the centre. Opposite points
                // are adjacent, so that the known colours surround the centre.
                grid.sort_by_key(|&levels| {
                    let centered_count = levels.iter().filter(|&&level| level == 1).count();
                    (centered_count, levels.min(levels.map(|level| 2 - level)))
                });
                let index = known_ids.iter().position(|&id| id == class_id).unwrap_or(26);
                grid[index].map(|level| 28 + 100 * level)
            }
        }
    }
}

/// Generates image `index` of a class. Training indices start at 0, and test indices at
/// `images_per_class`.
pub fn generate_image(class_id: usize, index: usize, size: u32, palette: Palette) -> RgbImage {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(((class_id as u64) << 32) | index as u64);
    let min_color = palette.get_color(class_id).map(|value| value - NOISE_AMPLITUDE);
    RgbImage::from_fn(size, size, |_, _| {
        Rgb(min_color.map(|value| value + rng.random_range(0..=2 * NOISE_AMPLITUDE)))
    })
}

/// Writes `cifar-10-batches-bin`.
pub fn write_cifar10(root: &Path, images_per_class: usize, palette: Palette) -> PathBuf {
    let directory = root.join("cifar-10-batches-bin");
    let encode_records = |indices| -> Vec<Vec<u8>> {
        let encode_record = |(class, index): (usize, usize)| {
            let image = generate_image(class, index, 32, palette);
            [vec![class as u8], encode_planes(&image, PlaneOrder::RowMajor)].concat()
        };
        enumerate_samples(10, indices).map(encode_record).collect()
    };
    let train_records = encode_records(0..images_per_class);
    for (index, records) in train_records.chunks(2 * images_per_class).enumerate() {
        write_file(&directory.join(format!("data_batch_{}.bin", index + 1)), records.concat());
    }
    let test_records = encode_records(images_per_class..2 * images_per_class);
    write_file(&directory.join("test_batch.bin"), test_records.concat());
    let names = "airplane automobile bird cat deer dog frog horse ship truck".replace(' ', "\n");
    write_file(&directory.join("batches.meta.txt"), format!("{names}\n\n"));
    directory
}

/// Writes `cifar-100-binary`, with the classes `fine00` to `fine99`.
pub fn write_cifar100(root: &Path, images_per_class: usize, palette: Palette) -> PathBuf {
    let directory = root.join("cifar-100-binary");
    for (subset, indices) in enumerate_subsets(images_per_class) {
        let mut records = Vec::new();
        for (class, index) in enumerate_samples(100, indices) {
            let image = generate_image(CIFAR100_ID_OFFSET + class, index, 32, palette);
            records.extend([class as u8 / 5, class as u8]);
            records.extend(encode_planes(&image, PlaneOrder::RowMajor));
        }
        write_file(&directory.join(format!("{subset}.bin")), records);
    }
    let names: Vec<String> = (0..100).map(|class| format!("fine{class:02}\n")).collect();
    write_file(&directory.join("fine_label_names.txt"), names.concat());
    directory
}

/// Writes `svhn`.
pub fn write_svhn(root: &Path, images_per_class: usize, palette: Palette) -> PathBuf {
    let directory = root.join("svhn");
    for (subset, indices) in enumerate_subsets(images_per_class) {
        let mut pixels = Vec::new();
        let mut labels = Vec::new();
        for (digit, index) in enumerate_samples(10, indices) {
            let image = generate_image(SVHN_ID_OFFSET + digit, index, 32, palette);
            pixels.extend(encode_planes(&image, PlaneOrder::ColumnMajor));
            labels.push(if digit == 0 { 10 } else { digit as u8 });
        }
        let variables = [
            encode_mat_variable("X", MatClass::Uint8, &[32, 32, 3, labels.len()], &pixels),
            encode_mat_variable("y", MatClass::Double, &[labels.len(), 1], &labels),
        ];
        write_mat_file(&directory.join(format!("{subset}_32x32.mat")), &variables);
    }
    directory
}

/// Writes `tiny-imagenet-200`, with the WordNet ids `n000` to `n199`. The classes 7 and 8 are
/// stored in greyscale.
pub fn write_tiny_imagenet(root: &Path, images_per_class: usize, palette: Palette) -> PathBuf {
    let directory = root.join("tiny-imagenet-200");
    let mut annotations = Vec::new();
    for (class, index) in enumerate_samples(200, 0..2 * images_per_class) {
        let id = format!("n{class:03}");
        let relative_path = if index < images_per_class {
            write_file(&directory.join(format!("train/{id}/{id}_boxes.txt")), "");
            format!("train/{id}/images/{id}_{index}.JPEG")
        } else {
            let file_name = format!("val_{}.JPEG", annotations.len());
            annotations.push(format!("{file_name}\t{id}\t0\t0\t63\t63\n"));
            format!("val/images/{file_name}")
        };
        let image = DynamicImage::from(generate_image(class, index, 64, palette));
        let image = if class == 7 || class == 8 { image.grayscale() } else { image };
        save_image(&directory.join(relative_path), image);
    }
    write_file(&directory.join("val/val_annotations.txt"), annotations.concat());
    // The published list is not sorted either.
    let ids: Vec<String> = (0..200).rev().map(|class| format!("n{class:03}\n")).collect();
    write_file(&directory.join("wnids.txt"), ids.concat());
    directory
}

/// Writes `imagenet`, with PNG files of the classes `n000`, `n001`, … in `train` and `val`.
pub fn write_imagenet(
    root: &Path,
    class_count: usize,
    images_per_class: usize,
    image_size: u32,
    palette: Palette,
) -> PathBuf {
    let directory = root.join("imagenet");
    for (class, index) in enumerate_samples(class_count, 0..2 * images_per_class) {
        let subset = if index < images_per_class { "train" } else { "val" };
        let path = directory.join(format!("{subset}/n{class:03}/{index:04}.png"));
        save_image(&path, generate_image(class, index, image_size, palette));
    }
    directory
}

/// Writes `outliers`, with `image_count` PNG files and no class directories.
pub fn write_unlabeled_directory(
    root: &Path,
    image_count: usize,
    image_size: u32,
    palette: Palette,
) -> PathBuf {
    let directory = root.join("outliers");
    for index in 0..image_count {
        let image = generate_image(UNLABELED_CLASS_ID, index, image_size, palette);
        save_image(&directory.join(format!("{index:04}.png")), image);
    }
    directory
}

/// MATLAB's array class codes.
#[derive(Clone, Copy)]
pub enum MatClass {
    /// `mxDOUBLE_CLASS`, stored as `uint8`, as MATLAB does for small integers.
    Double = 6,
    /// `mxUINT8_CLASS`.
    Uint8 = 9,
}

/// Encodes one variable of a level 5 MAT-file. `values` are in column-major order.
pub fn encode_mat_variable(name: &str, class: MatClass, shape: &[usize], values: &[u8]) -> Vec<u8> {
    const MI_INT8: u32 = 1;
    const MI_UINT8: u32 = 2;
    const MI_INT32: u32 = 5;
    const MI_UINT32: u32 = 6;
    const MI_MATRIX: u32 = 14;
    let shape: Vec<u8> = shape.iter().flat_map(|&size| (size as i32).to_le_bytes()).collect();
    let subelements = [
        encode_mat_element(MI_UINT32, &(class as u64).to_le_bytes()),
        encode_mat_element(MI_INT32, &shape),
        encode_mat_element(MI_INT8, name.as_bytes()),
        encode_mat_element(MI_UINT8, values),
    ];
    encode_mat_element(MI_MATRIX, &subelements.concat())
}

/// Writes an uncompressed, little-endian level 5 MAT-file of encoded `variables`.
pub fn write_mat_file(path: &Path, variables: &[Vec<u8>]) {
    let header = format!("{:124}\x00\x01IM", "MATLAB 5.0 MAT-file");
    write_file(path, [header.into_bytes(), variables.concat()].concat());
}

/// Writes a file, and creates its parent directories.
pub fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Saves `image` in the format of the extension of `path`, and creates its parent directories.
pub fn save_image(path: &Path, image: impl Into<DynamicImage>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let image: DynamicImage = image.into();
    image.save(path).unwrap();
}

fn encode_mat_element(data_type: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = [data_type.to_le_bytes(), (content.len() as u32).to_le_bytes()].concat();
    bytes.extend_from_slice(content);
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}

/// Returns the name and the image indices of each subset.
fn enumerate_subsets(images_per_class: usize) -> [(&'static str, Range<usize>); 2] {
    [("train", 0..images_per_class), ("test", images_per_class..2 * images_per_class)]
}

/// Yields every `(class, index)`, interleaved round-robin by class.
fn enumerate_samples(
    class_count: usize,
    indices: Range<usize>,
) -> impl Iterator<Item = (usize, usize)> {
    indices.flat_map(move |index| (0..class_count).map(move |class| (class, index)))
}

#[derive(Clone, Copy)]
enum PlaneOrder {
    RowMajor,
    ColumnMajor,
}

/// Encodes a 32 × 32 `image` as a red, a green and a blue plane.
fn encode_planes(image: &RgbImage, order: PlaneOrder) -> Vec<u8> {
    let get_value = |offset: u32| {
        let channel = offset / 1024;
        let outer_index = offset / 32 % 32;
        let inner_index = offset % 32;
        let pixel = match order {
            PlaneOrder::RowMajor => image.get_pixel(inner_index, outer_index),
            PlaneOrder::ColumnMajor => image.get_pixel(outer_index, inner_index),
        };
        pixel.0[channel as usize]
    };
    (0..3 * 1024).map(get_value).collect()
}
