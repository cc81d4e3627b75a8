//! Fine-tunes a pretrained ResNet together with the head, on a directory with one subdirectory per
//! class. The last classes by name are treated as unknown.

use std::error::Error;
use std::path::PathBuf;

use burn::module::Module;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::{Device, Int, Tensor, TensorData};
use clap::Parser;
use cssr::{CssrHeadConfig, CssrLossConfig, DeviceChoice, Recognizer, UNKNOWN};
use cssr_benchmarks::Network;
use cssr_vision::Backbone;
use cssr_vision::data::{DataError, Listing, open_image};
use cssr_vision::pretrained::{Preprocessing, Pretrained};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

const BATCH_SIZE: usize = 32;
const ACCEPT_RATE: f64 = 0.95;

#[derive(Parser)]
struct Args {
    /// A directory of images, with one subdirectory per class
    data_directory: PathBuf,
    /// resnet18, resnet50, a Hugging Face model name or a directory
    #[arg(long, default_value = "resnet18")]
    backbone: PathBuf,
    /// The number of classes that are excluded from training
    #[arg(long = "unknown", value_name = "UNKNOWN", default_value_t = 2)]
    unknown_class_count: usize,
    /// The number of passes over the training images
    #[arg(long, default_value_t = 3)]
    epochs: usize,
    /// auto, cpu, wgpu or cuda
    #[arg(long, default_value_t)]
    device: DeviceChoice,
}

/// An image file and its label.
type Sample = (PathBuf, i64);
/// Images or feature maps, and their labels.
type Batch = (Tensor<4>, Tensor<1, Int>);

fn load_batch(
    samples: &[Sample],
    preprocessing: &Preprocessing,
    device: &Device,
) -> Result<Batch, DataError> {
    let mut pixels = Vec::new();
    for (path, _) in samples {
        pixels.extend(preprocessing.apply(&open_image(path)?));
    }
    let image_size = preprocessing.crop_size as usize;
    let images = TensorData::new(pixels, [samples.len(), 3, image_size, image_size]);
    let labels: Vec<_> = samples.iter().map(|&(_, label)| label).collect();
    Ok((Tensor::from_data(images, device), Tensor::from_data(&labels[..], device)))
}

/// Streams the feature maps of `samples`, so that only one batch is in memory at a time.
fn extract_features(
    backbone: &Backbone,
    samples: &[Sample],
    preprocessing: &Preprocessing,
    device: &Device,
) -> impl Iterator<Item = Result<Batch, DataError>> {
    samples.chunks(BATCH_SIZE).map(move |batch_samples| {
        load_batch(batch_samples, preprocessing, device)
            .map(|(images, labels)| (backbone.forward(images), labels))
    })
}

fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let device = args.device.open()?;
    let mut rng = SmallRng::seed_from_u64(0);
    let Listing { class_names, mut files } = Listing::from_class_directories(&args.data_directory)?;
    let known_class_count = class_names.len().saturating_sub(args.unknown_class_count);
    let mut train = Vec::new();
    let mut held_out = Vec::new();
    let mut test = Vec::new();
    files.shuffle(&mut rng);
    for (index, (path, class)) in files.into_iter().enumerate() {
        let is_known = class < known_class_count;
        let sample = (path, if is_known { class as i64 } else { UNKNOWN });
        match index % 8 {
            0 | 1 => test.push(sample),
            2 if is_known => held_out.push(sample),
            _ if is_known => train.push(sample),
            _ => {}
        }
    }
    // Fails before the training if too few images are held out.
    cssr::scores::Threshold::calibrate(vec![0.0; held_out.len()], ACCEPT_RATE)?;

    // 1. Replace the pooling and the last layer of the pretrained network with the head.
    let pretrained = Pretrained::load(&args.backbone, &device)?;
    let preprocessing = pretrained.identity().preprocessing.clone();
    let head = CssrHeadConfig::new(pretrained.channels(), known_class_count).with_seed(Some(0));
    let head = head.init(&device)?.into();
    let mut network = Network { backbone: pretrained.into_backbone()?, head }.train();

    // 2. Train the backbone and the head, with a learning rate that decays linearly to zero.
    let loss = CssrLossConfig::new().init();
    let mut optimizer = AdamWConfig::new().init();
    let step_count = args.epochs * train.len().div_ceil(BATCH_SIZE);
    let mut learning_rates =
        (0..step_count).map(|step| 1e-3 * (1.0 - step as f64 / step_count as f64));
    for epoch in 1..=args.epochs {
        train.shuffle(&mut rng);
        for (samples, learning_rate) in train.chunks(BATCH_SIZE).zip(&mut learning_rates) {
            let (images, labels) = load_batch(samples, &preprocessing, &device)?;
            let images = if rng.random() { images.flip([3]) } else { images };
            let gradients = loss.forward(network.forward(images.autodiff()), labels).backward();
            let gradients = GradientsParams::from_grads(gradients, &network);
            network = optimizer.step(learning_rate, network, gradients);
        }
        eprintln!("epoch {epoch} of {}", args.epochs);
    }

    // 3. Fit the recognizer on the features of the trained backbone.
    let Network { backbone, head } = network.valid();
    let train_batches = || extract_features(&backbone, &train, &preprocessing, &device);
    let held_out_batches = extract_features(&backbone, &held_out, &preprocessing, &device);
    let drop_labels = |batch: Result<Batch, DataError>| batch.map(|(features, _)| features);
    let recognizer = Recognizer::fit(head, train_batches())?
        .normalize(train_batches().map(drop_labels))?
        .calibrate(held_out_batches.map(drop_labels), ACCEPT_RATE)?;

    let evaluation =
        recognizer.evaluate(extract_features(&backbone, &test, &preprocessing, &device))?;
    evaluation.check_has_unknowns()?;
    let metrics = evaluation.metrics();
    println!("unknown: {}", class_names[known_class_count..].join(", "));
    println!("accuracy {:.1}, AUROC {:.1}", 100.0 * metrics.closed_accuracy, 100.0 * metrics.auroc);
    Ok(())
}

fn main() {
    if let Err(error) = run(Args::parse()) {
        eprintln!("error: {error}");
        if matches!(error.downcast_ref::<cssr::Error>(), Some(cssr::Error::ChanceAccuracy { .. })) {
            eprintln!("hint: train for more epochs with --epochs");
        }
        std::process::exit(1);
    }
}
