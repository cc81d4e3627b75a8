//! Trains with Burn's `Learner`, saves the backbone and the recognizer, and serves from the files.
//! A sample is a noisy sine wave: three frequencies are known classes, and a fourth is unknown.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderBuilder};
use burn::data::dataset::InMemDataset;
use burn::module::Module;
use burn::nn::conv::{Conv1d, Conv1dConfig};
use burn::optim::AdamConfig;
use burn::tensor::{Device, Distribution, Int, Tensor, activation::relu};
use burn::train::metric::AccuracyMetric;
use burn::train::{
    ClassificationOutput, InferenceStep, Learner, SupervisedTraining, TrainOutput, TrainStep,
};
use clap::Parser;
use cssr::{CssrHead, CssrHeadConfig, CssrLossConfig, DeviceChoice, Recognizer};

const CHANNELS: usize = 32;
const CLASS_COUNT: usize = 3;

/// Waves `[batch, 1, length]`, and their labels.
type Batch = (Tensor<3>, Tensor<1, Int>);

#[derive(Parser)]
struct Args {
    /// Receives the training logs and the model
    output_directory: PathBuf,
    /// auto, cpu, wgpu or cuda
    #[arg(long, default_value_t)]
    device: DeviceChoice,
}

#[derive(Module, Debug)]
struct Backbone {
    convolution: Conv1d,
}

impl Backbone {
    fn new(device: &Device) -> Self {
        Self { convolution: Conv1dConfig::new(1, CHANNELS, 15).init(device) }
    }

    /// Returns tokens `[batch, length, channels]`.
    fn forward(&self, waves: Tensor<3>) -> Tensor<3> {
        relu(self.convolution.forward(waves)).swap_dims(1, 2)
    }
}

#[derive(Module, Debug)]
struct Model {
    backbone: Backbone,
    head: CssrHead,
}

impl InferenceStep for Model {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, (waves, labels): Batch) -> ClassificationOutput {
        let output = self.head.forward(self.backbone.forward(waves));
        let log_probs = output.log_probs();
        let loss = CssrLossConfig::new().init().forward(output, labels.clone());
        ClassificationOutput::new(loss, log_probs, labels)
    }
}

impl TrainStep for Model {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

struct WaveBatcher;

impl Batcher<i32, Batch> for WaveBatcher {
    fn batch(&self, labels: Vec<i32>, device: &Device) -> Batch {
        let labels = Tensor::<1, Int>::from_data(&labels[..], device);
        let frequencies = labels.clone().float().reshape([-1, 1, 1]) * 0.6 + 0.4;
        let phases = frequencies.random_like(Distribution::Uniform(0.0, 6.3));
        let waves =
            (frequencies * Tensor::arange(0..40, device).float().unsqueeze() + phases).sin();
        (waves.random_like(Distribution::Normal(0.0, 0.1)) + waves, labels)
    }
}

fn create_loader(sample_count: usize, device: &Device) -> Arc<dyn DataLoader<Batch>> {
    let labels = (0..sample_count).map(|index| (index % CLASS_COUNT) as i32).collect();
    let builder = DataLoaderBuilder::new(WaveBatcher).batch_size(32).set_device(device.clone());
    builder.build(InMemDataset::new(labels))
}

fn train_and_save(directory: &Path, device: &Device) -> Result<(), Box<dyn Error>> {
    let autodiff_device = device.clone().autodiff();
    let model = Model {
        backbone: Backbone::new(&autodiff_device),
        head: CssrHeadConfig::new(CHANNELS, CLASS_COUNT).init(&autodiff_device)?,
    };
    let [train, held_out] = [create_loader(960, device), create_loader(320, device)];
    let result = SupervisedTraining::new(directory, train.clone(), held_out.clone())
        .metric_valid_numeric(AccuracyMetric::new())
        .num_epochs(3)
        .launch(Learner::new(model, AdamConfig::new().init(), 0.01));
    if let Some(error) = result.error {
        return Err(error.to_string().into());
    }

    let Model { backbone, head } = result.model.valid();
    let extract_features = |(waves, labels): Batch| (backbone.forward(waves), labels);
    let drop_labels = |batch| extract_features(batch).0;
    let mut recognizer = Recognizer::build(
        head,
        train.iter().map(|batch| batch.map(extract_features)),
        train.iter().map(|batch| batch.map(drop_labels)),
        held_out.iter().map(|batch| batch.map(drop_labels)),
        0.99,
    )?;
    recognizer.set_class_names((0..CLASS_COUNT).map(|class| format!("class {class}")))?;
    // The recognizer's file contains the head.
    recognizer.save(directory.join("recognizer.cssr"))?;
    Ok(backbone.save_file(directory.join("backbone.bpk"))?)
}

fn load_and_predict(directory: &Path, device: &Device) -> Result<(), Box<dyn Error>> {
    let backbone = Backbone::new(device).try_load_file(directory.join("backbone.bpk"))?;
    let recognizer = Recognizer::load(directory.join("recognizer.cssr"), device)?;
    let (waves, _) = WaveBatcher.batch(vec![0, 1, 2, 3], device);
    for (pattern, prediction) in recognizer.predict(backbone.forward(waves))?.iter().enumerate() {
        let name = prediction.class.map_or("unknown", |class| &recognizer.class_names()[class]);
        println!("pattern {pattern}: {name}");
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let args = Args::parse();
    let device = args.device.open()?;
    device.seed(0);
    train_and_save(&args.output_directory, &device)?;
    load_and_predict(&args.output_directory, &device)
}
