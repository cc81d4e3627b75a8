//! The published backbones against PyTorch. The first run downloads 240 MB of weights.
//! `scripts/expected_embeddings.py` generates the expected embeddings.

use std::assert_matches;

use burn::tensor::{Device, Tensor, TensorData};
use cssr::{DeviceChoice, Kernels};
use cssr_vision::Error;
use cssr_vision::data::DataError;
use cssr_vision::pretrained::{Embedder, Pretrained};
use image::RgbImage;
use image::imageops::{FilterType, resize};
use safetensors::SafeTensors;

fn open_device() -> Device {
    std::env::var("CSSR_DEVICE")
        .map_or(DeviceChoice::Cpu, |name| name.parse().unwrap())
        .open()
        .unwrap()
}

fn generate_pattern(height: u32, width: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| {
        let base = (x * x + 2 * y * y) / 97 + 40 * ((x / 23 + y / 31) % 3);
        [0, 1, 2].map(|channel| (base + 85 * channel) as u8).into()
    })
}

fn compute_max_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    assert!(actual.iter().all(|value| value.is_finite()));
    let errors = actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).abs());
    errors.fold(0.0, f32::max)
}

fn compute_relative_l2_error(actual: &[f32], expected: &[f32]) -> f32 {
    let errors = actual.iter().zip(expected).map(|(actual, expected)| actual - expected);
    errors.fold(0.0, f32::hypot) / expected.iter().copied().fold(0.0, f32::hypot)
}

fn assert_matches_pytorch(name: &str) {
    let file = SafeTensors::deserialize(include_bytes!("fixtures/embeddings.safetensors")).unwrap();
    let view = file.tensor(name).unwrap();
    let expected: Vec<f32> =
        view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let [expected_for_tensor, expected_for_crop, expected_for_whole] =
        [0, 1, 2].map(|row| expected.chunks(expected.len() / 3).nth(row).unwrap());
    let device = open_device();
    let backbone = Pretrained::load(name, &device).unwrap();

    let pixels: Vec<_> =
        generate_pattern(224, 224).iter().map(|&byte| f32::from(byte) / 64.0 - 2.0).collect();
    let image = Tensor::<4>::from_data(TensorData::new(pixels, [1, 224, 224, 3]), &device);
    let image = image.permute([0, 3, 1, 2]);
    // The other image in the batch must not affect the result.
    let batch = Tensor::cat(vec![image.clone().neg(), image], 0);
    for (kernels, tolerance) in
        [(Kernels::Float32, 1e-3), (Kernels::Portable, 1e-3), (Kernels::Fastest, 3e-2)]
    {
        let embeddings =
            kernels.scope(|| backbone.forward(batch.clone())).try_into_vec_as::<f32>().unwrap();
        let error = compute_max_error(&embeddings[backbone.channels()..], expected_for_tensor);
        println!("{name}, {kernels:?}: {error:e}");
        assert!(error < tolerance, "{name}, {kernels:?}: {error}");
    }

    // Pillow resizes horizontally first and this crate vertically first, so the overshoot at the
    // pattern's sharp edges is clipped differently. In Pillow, that order alone changes ResNet-50's
    // embedding by 2%, and shifting the crop by one pixel changes it by 16%.
    let directory = tempfile::tempdir().unwrap();
    let paths = [directory.path().join("image.png")];
    generate_pattern(301, 417).save(&paths[0]).unwrap();
    let mut cropping_identity = backbone.identity().clone();
    cropping_identity.preprocessing.keeps_whole_image = false;
    let cropping_backbone = Pretrained::load_recorded(&cropping_identity, None, &device).unwrap();
    for (backbone, expected) in
        [(backbone, expected_for_whole), (cropping_backbone, expected_for_crop)]
    {
        let embedding = Embedder::new(backbone).embed(&paths).next().unwrap().unwrap();
        let error = compute_relative_l2_error(&embedding, expected);
        println!("{name}, image file: {error:e}");
        assert!(error < 0.03, "{name}, image file: {error}");
    }
}

#[test]
fn dinov2_small_matches_pytorch() {
    assert_matches_pytorch("facebook/dinov2-small");
}

#[test]
fn resnet18_matches_pytorch() {
    assert_matches_pytorch("timm/resnet18.a1_in1k");
}

#[test]
fn resnet50_matches_pytorch() {
    assert_matches_pytorch("timm/resnet50.a1_in1k");
}

#[test]
fn embed_accepts_any_aspect_ratio_and_continues_after_error() {
    let directory = tempfile::tempdir().unwrap();
    let mut paths = Vec::new();
    for [height, width] in [[1, 1], [1, 9000], [7001, 2], [224, 225]] {
        let path = directory.path().join(format!("{height}x{width}.png"));
        generate_pattern(height, width).save(&path).unwrap();
        paths.push(path);
    }
    paths.insert(2, directory.path().join("missing.png"));
    let embedder = Embedder::new(Pretrained::load("resnet18", &open_device()).unwrap());
    let mut results: Vec<_> = embedder.embed(&paths).collect();
    assert_matches!(results.remove(2), Err(Error::Data(DataError::Missing { .. })));
    let unbatched = embedder.embed(&paths[4..]).next().unwrap().unwrap();
    let embeddings: Vec<_> = results.into_iter().map(Result::unwrap).collect();
    assert!(compute_max_error(&embeddings[3], &unbatched) < 1e-4);
    assert!(compute_max_error(&embeddings[0], &unbatched) > 0.1);
}

#[test]
fn blank_images_are_embedded_like_files_and_cached() {
    let directory = tempfile::tempdir().unwrap();
    let paths = [directory.path().join("black.png")];
    RgbImage::new(150, 100).save(&paths[0]).unwrap();
    let embedder = Embedder::new(Pretrained::load("resnet18", &open_device()).unwrap());
    let expected_black = embedder.embed(&paths).next().unwrap().unwrap();

    let cache_directory = directory.path().join("cache");
    let embedder = embedder.with_cache(&cache_directory);
    let embeddings = embedder.embed_blank_images().unwrap();
    assert_eq!(embeddings.len(), 34);
    assert!(compute_max_error(&embeddings[0], &expected_black) < 1e-3);
    assert!(compute_max_error(&embeddings[32], &embeddings[33]) > 0.01);

    assert_eq!(embedder.embed_blank_images().unwrap(), embeddings);
    let mut entry_paths = vec![cache_directory];
    for _depth in 0..3 {
        let entries = entry_paths.iter().flat_map(|path| path.read_dir().unwrap());
        entry_paths = entries.map(|entry| entry.unwrap().path()).collect();
    }
    assert_eq!(entry_paths.len(), 34);
}

#[test]
fn reduced_jpeg_is_embedded_like_its_full_size_pixels() {
    let directory = tempfile::tempdir().unwrap();
    let paths = ["a.jpg", "a.png"].map(|name| directory.path().join(name));
    let image = resize(&generate_pattern(60, 80), 2400, 1800, FilterType::Triangle);
    image.save(&paths[0]).unwrap();
    image::open(&paths[0]).unwrap().save(&paths[1]).unwrap();
    let embedder = Embedder::new(Pretrained::load("resnet18", &open_device()).unwrap());
    let embeddings: Vec<_> = embedder.embed(&paths).map(Result::unwrap).collect();
    let error = compute_relative_l2_error(&embeddings[0], &embeddings[1]);
    assert!(error > 0.0 && error < 0.1, "{error}");
}
