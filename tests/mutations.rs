//! A mutated file of any format must load consistently or give an error, and never cause a panic.
//!
//! Each file gets 300 seeded mutations. With `CSSR_FUZZ_SECONDS`, each test then continues until it
//! has run for that many seconds.

#[path = "../crates/cssr-benchmarks/tests/layouts/mod.rs"]
mod layouts;
#[path = "../crates/cssr-cli/tests/command/tiny_backbone.rs"]
mod tiny_backbone;

use std::collections::BTreeMap;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use burn::tensor::{Device, Tensor};
use cssr::Recognizer;
use cssr_benchmarks::Classifier;
use cssr_benchmarks::data::{Subset, read_cifar10, read_svhn, read_tiny_imagenet};
use cssr_cli::files::{FileError, LabelSource, SampleFile, is_sample_file, read_scores};
use cssr_vision::data::open_image;
use cssr_vision::pretrained::Pretrained;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use safetensors::SafeTensors;
use serde_json::{Value, json};
use tempfile::tempdir;

use layouts::Palette;

const MIN_ROUND_COUNT: u64 = 300;

/// Mutates each file in turn, passes its path to `try_load`, and restores it. `try_load` returns
/// whether the file loaded.
///
/// Asserts that each file loads when unmodified and has a mutation that is rejected. For each file
/// extension that is not in `checksummed_extensions`, it also asserts that a mutation loads.
fn fuzz_files(
    paths: &[PathBuf],
    checksummed_extensions: &[&str],
    mutate_content: fn(&[u8], &mut SmallRng) -> Vec<u8>,
    try_load: impl Fn(&Path) -> bool,
) {
    assert!(!paths.is_empty());
    let seconds = std::env::var("CSSR_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let duration_per_file = Duration::from_secs(seconds) / paths.len() as u32;
    let mut loaded_by_extension = BTreeMap::<&str, usize>::new();
    for path in paths {
        let name = path.display();
        assert!(try_load(path), "{name}: the unmodified file was rejected");
        let original = fs::read(path).unwrap();
        let deadline = Instant::now() + duration_per_file;
        let mut loaded_count = 0;
        let mut rejected_count = 0;
        for seed in (0..).take_while(|&seed| seed < MIN_ROUND_COUNT || Instant::now() < deadline) {
            let mutated = mutate_content(&original, &mut SmallRng::seed_from_u64(seed));
            if mutated == original {
                continue;
            }
            fs::write(path, mutated).unwrap();
            match catch_unwind(AssertUnwindSafe(|| try_load(path))) {
                Ok(true) => loaded_count += 1,
                Ok(false) => rejected_count += 1,
                Err(_) => panic!("{name}: the mutation with seed {seed} caused a panic"),
            }
        }
        fs::write(path, original).unwrap();
        println!("{name}: {loaded_count} mutations loaded, {rejected_count} rejected");
        assert!(rejected_count > 0, "{name}: no mutation was rejected");
        let extension = path.extension().unwrap().to_str().unwrap();
        *loaded_by_extension.entry(extension).or_default() += loaded_count;
    }
    for (extension, loaded_count) in loaded_by_extension {
        assert!(
            loaded_count > 0 || checksummed_extensions.contains(&extension),
            "no mutation of a .{extension} file loaded"
        );
    }
}

fn mutate_bytes(original: &[u8], rng: &mut SmallRng) -> Vec<u8> {
    const SYNTAX_BYTES: &[u8] = b"019,;.\"'()[]{}-e \r\n\0\x7f\xff";
    const HEADER_LEN: usize = 300;
    let mut bytes = original.to_vec();
    for _ in 0..rng.random_range(1..=4_u8) {
        // Half of the edits target the header, where most of the parsing happens.
        let end = if rng.random() { bytes.len() } else { bytes.len().min(HEADER_LEN) };
        let index = rng.random_range(0..end);
        match rng.random_range(0..9_u8) {
            0 => bytes.truncate(index + 1),
            1 => bytes.insert(index, rng.random()),
            2 => bytes[index..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
            3..=5 => bytes[index] ^= 1_u8 << rng.random_range(0..8_u8),
            _ => bytes[index] = *SYNTAX_BYTES.choose(rng).unwrap(),
        }
    }
    bytes
}

/// Replaces one value of a JSON document, which stays well formed.
fn mutate_json(original: &[u8], rng: &mut SmallRng) -> Vec<u8> {
    let has_children = |node: &Value| match node {
        Value::Array(array) => !array.is_empty(),
        Value::Object(object) => !object.is_empty(),
        _ => false,
    };
    let mut root: Value = serde_json::from_slice(original).unwrap();
    let mut node = &mut root;
    while rng.random_bool(0.95) && has_children(node) {
        let mut children: Vec<_> = match node {
            Value::Array(array) => array.iter_mut().collect(),
            object => object.as_object_mut().unwrap().values_mut().collect(),
        };
        node = children.swap_remove(rng.random_range(0..children.len()));
    }
    let replacements = json!([
        0,
        1,
        2,
        3,
        7,
        255,
        65535,
        -1,
        1e-320,
        0.999_999_999_999_999_9,
        1e308,
        u64::MAX,
        1_u64 << 32,
        null,
        [],
        {},
        "",
        "gram",
        "first_order",
        "reconstruction",
        "kernel_ridge",
        "mahalanobis",
        "rcssr",
        "resnet18"
    ]);
    *node = replacements.as_array().unwrap().choose(rng).unwrap().clone();
    root.to_string().into()
}

fn mutate_json_or_bytes(original: &[u8], rng: &mut SmallRng) -> Vec<u8> {
    if original.starts_with(b"{\"") && rng.random() {
        mutate_json(original, rng)
    } else {
        mutate_bytes(original, rng)
    }
}

/// Mutates the settings of a model file and recomputes its checksum, so that they are parsed.
fn mutate_model_settings(original: &[u8], rng: &mut SmallRng) -> Vec<u8> {
    let (_, header) = SafeTensors::read_metadata(original).unwrap();
    let mut metadata = header.metadata().clone().unwrap();
    let tensors: BTreeMap<_, _> =
        SafeTensors::deserialize(original).unwrap().tensors().into_iter().collect();
    let settings = mutate_json(metadata["settings"].as_bytes(), rng);
    let mut hasher = crc32fast::Hasher::new();
    let version = &metadata["cssr_format_version"];
    if version.parse::<u32>().unwrap() >= 5 {
        hasher.update(version.as_bytes());
    }
    hasher.update(&settings);
    for (name, view) in &tensors {
        hasher.update(name.as_bytes());
        hasher.update(view.data());
    }
    metadata.insert("settings".into(), String::from_utf8(settings).unwrap());
    metadata.insert("crc32".into(), format!("{:08x}", hasher.finalize()));
    safetensors::serialize(tensors, Some(metadata)).unwrap()
}

fn copy_files(
    sources: impl IntoIterator<Item = impl AsRef<Path>>,
    directory: &Path,
) -> Vec<PathBuf> {
    let copy_file = |source: &Path| {
        let target = directory.join(source.file_name().unwrap());
        fs::copy(source, &target).unwrap();
        target
    };
    sources.into_iter().map(|source| copy_file(source.as_ref())).collect()
}

fn list_files(directory: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path())
}

fn read_embeddings(path: &Path, label_source: LabelSource) -> Result<(), FileError> {
    let mut file = SampleFile::open(path, label_source)?;
    while let Some(batch) = file.read_batch(2)? {
        assert_eq!(batch.values.len(), batch.ids.len() * file.channels().unwrap_or(0));
        assert!(batch.values.iter().all(|value| value.is_finite()));
        assert!(label_source == LabelSource::Ignored || batch.labels.len() == batch.ids.len());
    }
    Ok(())
}

fn read_score_table(path: &Path) -> Result<(), FileError> {
    let table = read_scores(path)?;
    assert_eq!(table.labels.len(), table.scores.len());
    assert!(table.scores.iter().all(|score| score.is_finite()));
    let mut classes = table.labels.iter().flatten().chain(&table.predicted);
    assert!(classes.all(|&class| class < table.class_names.len()));
    Ok(())
}

#[test]
fn fuzz_recognizers() {
    let device = Device::flex();
    let directory = tempdir().unwrap();
    let paths = copy_files(
        [
            "tests/fixtures/model-v1/recognizer.cssr",
            "tests/fixtures/model-v2.cssr",
            "tests/fixtures/model-v3.cssr",
            "tests/fixtures/model-v4.cssr",
            "tests/fixtures/model-v5.cssr",
        ],
        directory.path(),
    );
    let mutate_model = |original: &[u8], rng: &mut SmallRng| {
        if rng.random_bool(0.2) {
            mutate_bytes(original, rng)
        } else {
            mutate_model_settings(original, rng)
        }
    };
    // Some mutations must load, since `mutate_model_settings` recomputes the checksum.
    fuzz_files(&paths, &[], mutate_model, |path| {
        let Ok(recognizer) = Recognizer::load(path, &device) else { return false };
        let features = Tensor::<4>::ones([2, recognizer.scorer().channels(), 2, 3], &device);
        for prediction in recognizer.predict(features.clone()).unwrap() {
            assert!(prediction.nearest < recognizer.class_names().len());
            assert!(prediction.p_value <= 1.0);
        }
        assert!(recognizer.baselines().is_none_or(|baselines| baselines.score(features).is_ok()));
        true
    });
}

#[test]
fn fuzz_classifier_directory() {
    let directory = tempdir().unwrap();
    let paths = copy_files(list_files("tests/fixtures/model-v1"), directory.path());
    // One MD5 covers all three files.
    fuzz_files(&paths, &["bpk", "cssr", "json"], mutate_json_or_bytes, |_| {
        Classifier::load(directory.path(), &Device::flex()).is_ok()
    });
}

#[test]
fn fuzz_pretrained_backbone() {
    let device = Device::flex();
    let directory = tempdir().unwrap();
    let paths = tiny_backbone::write_backbone(directory.path(), 0);
    fuzz_files(&paths, &[], mutate_json_or_bytes, |_| {
        let Ok(backbone) = Pretrained::load(directory.path(), &device) else { return false };
        let embeddings = backbone.forward(Tensor::ones([1, 3, 224, 224], &device));
        assert_eq!(embeddings.dims(), [1, backbone.channels()]);
        true
    });
}

#[test]
fn fuzz_embeddings_labels_and_scores() {
    let directory = tempdir().unwrap();
    // `unnamed.npz` is invalid even when unmodified.
    let fixtures = list_files("crates/cssr-cli/tests/fixtures")
        .filter(|path| is_sample_file(path) && !path.ends_with("unnamed.npz"));
    let mut paths = copy_files(fixtures, directory.path());
    let features_path = directory.path().join("f32.npy");
    let scores_path = directory.path().join("scores.csv");
    fs::write(&scores_path, "label,predicted,score\ncat,cat,0.5\n-1,dog,-2\n3,\"cat\",1e-3\n")
        .unwrap();
    paths.push(scores_path);
    fuzz_files(&paths, &[], mutate_bytes, |path| {
        // No reader may panic on any file, but only the reader for its content must load it.
        let _ = read_embeddings(path, LabelSource::SameFile);
        let features_result = read_embeddings(path, LabelSource::Ignored);
        let labels_result = read_embeddings(&features_path, LabelSource::SeparateFile(path));
        let scores_result = read_score_table(path);
        match path.file_name().unwrap().to_str().unwrap() {
            "scores.csv" => scores_result.is_ok(),
            name if name.starts_with("labels_") => labels_result.is_ok(),
            _ => features_result.is_ok(),
        }
    });
}

#[test]
fn fuzz_images() {
    let directory = tempdir().unwrap();
    let paths = ["jpg", "png", "webp", "gif", "bmp", "tiff", "ppm"]
        .map(|extension| directory.path().join("image").with_extension(extension));
    let original = image::RgbImage::from_fn(19, 9, |x, y| {
        [x * 13, y * 27, x * y].map(|intensity| intensity as u8).into()
    });
    for path in &paths {
        original.save(path).unwrap();
    }
    fuzz_files(&paths, &["png"], mutate_bytes, |path| {
        let Ok(decoded) = open_image(path) else { return false };
        assert!(decoded.width() > 0 && decoded.height() > 0);
        true
    });
}

#[test]
fn fuzz_datasets() {
    let directory = tempdir().unwrap();
    let root = directory.path();
    let cifar_directory = layouts::write_cifar10(root, 1, Palette::Distinct);
    let svhn_directory = layouts::write_svhn(root, 1, Palette::Distinct);
    let tiny_imagenet_directory = layouts::write_tiny_imagenet(root, 1, Palette::Distinct);
    let paths = [
        cifar_directory.join("test_batch.bin"),
        cifar_directory.join("batches.meta.txt"),
        svhn_directory.join("test_32x32.mat"),
        tiny_imagenet_directory.join("wnids.txt"),
        tiny_imagenet_directory.join("val/val_annotations.txt"),
    ];
    fuzz_files(&paths, &[], mutate_bytes, |path| {
        let result = if path.starts_with(&cifar_directory) {
            read_cifar10(root, Subset::Test)
        } else if path.starts_with(&svhn_directory) {
            read_svhn(root, Subset::Test)
        } else {
            read_tiny_imagenet(root, Subset::Test)
        };
        let Ok(images) = result else { return false };
        assert!(images.labels().all(|label| label < images.class_names().len()));
        true
    });
}
