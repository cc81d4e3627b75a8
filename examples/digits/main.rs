//! Trains a tiny network on the handwritten digits 0 to 5, and tests it with 6 to 9 as unknowns.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::{Device, Int, Tensor, TensorData, activation::relu};
use clap::Parser;
use cssr::{
    CssrHeadConfig, CssrLossConfig, DeviceChoice, Head, HeadConfig, LinearHeadConfig, Recognizer,
    UNKNOWN, Variant,
};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

const KNOWN_CLASS_COUNT: usize = 6;
const CHANNELS: usize = 64;
const BATCH_SIZE: usize = 64;
const TEST_COUNT: usize = 600;
const HELD_OUT_COUNT: usize = 200;

/// The digit, followed by its 8×8 pixels. `README.md` credits the data.
type Record = [u8; 65];

#[derive(Parser)]
struct Args {
    /// auto, cpu, wgpu or cuda
    #[arg(long, default_value_t)]
    device: DeviceChoice,
    /// The number of training steps per head
    #[arg(long, default_value_t = 400)]
    steps: usize,
}

#[derive(Module, Debug)]
struct Network {
    layers: Vec<(Conv2d, BatchNorm)>,
    head: Head,
}

impl Network {
    fn extract_features(&self, records: &[Record]) -> Tensor<4> {
        let pixels =
            records.iter().flat_map(|record| &record[1..]).map(|&pixel| f32::from(pixel) / 16.0);
        let images = TensorData::new(pixels.collect(), [records.len(), 1, 8, 8]);
        let images = Tensor::from_data(images, &self.head.device());
        self.layers
            .iter()
            .fold(images, |maps, (convolution, norm)| relu(norm.forward(convolution.forward(maps))))
    }
}

fn train_network(
    head_config: &HeadConfig,
    records: &[Record],
    step_count: usize,
    device: &Device,
) -> Result<Network, cssr::Error> {
    let device = device.clone().autodiff();
    device.seed(0);
    let mut rng = SmallRng::seed_from_u64(0);
    let create_layer = |[channels_in, channels_out]: [usize; 2]| {
        let convolution = Conv2dConfig::new([channels_in, channels_out], [3, 3]).with_bias(false);
        (convolution.init(&device), BatchNormConfig::new(channels_out).init(&device))
    };
    let layers = [[1, 16], [16, 32], [32, CHANNELS]].map(create_layer).into();
    let mut network = Network { layers, head: head_config.init(&device)? };
    let loss = CssrLossConfig::new().init();
    let mut optimizer = AdamWConfig::new().init();
    for step in 0..step_count {
        let batch: Vec<_> = records
            .sample(&mut rng, BATCH_SIZE)
            .map(|record| add_noise(record, &mut rng))
            .collect();
        let output = network.head.forward(network.extract_features(&batch));
        let gradients = loss.forward(output, create_labels(&batch, &device)).backward();
        let gradients = GradientsParams::from_grads(gradients, &network);
        let learning_rate = 0.01 * (1.0 - step as f64 / step_count as f64);
        network = optimizer.step(learning_rate, network, gradients);
    }
    Ok(network.valid())
}

fn add_noise(record: &Record, rng: &mut SmallRng) -> Record {
    let mut noisy_record = *record;
    for pixel in &mut noisy_record[1..] {
        *pixel = pixel.saturating_add_signed(rng.random_range(-2..=2));
    }
    noisy_record
}

fn is_known(record: &Record) -> bool {
    usize::from(record[0]) < KNOWN_CLASS_COUNT
}

fn create_labels(records: &[Record], device: &Device) -> Tensor<1, Int> {
    let labels =
        records.iter().map(|record| if is_known(record) { record[0].into() } else { UNKNOWN });
    Tensor::from_data(labels.collect::<Vec<_>>().as_slice(), device)
}

fn run(args: &Args) -> Result<(), cssr::Error> {
    let device = args.device.open()?;
    let mut rng = SmallRng::seed_from_u64(0);
    let mut records: Vec<Record> = include_bytes!("digits.bin").as_chunks().0.to_vec();
    records.shuffle(&mut rng);
    let (test, remaining) = records.split_at(TEST_COUNT);
    let known: Vec<_> = remaining.iter().copied().filter(is_known).collect();
    let (held_out, train) = known.split_at(HELD_OUT_COUNT);
    let augmented: Vec<_> = train.iter().map(|record| add_noise(record, &mut rng)).collect();

    let cssr_config = CssrHeadConfig::new(CHANNELS, KNOWN_CLASS_COUNT).with_latent(16);
    let heads = [
        ("CSSR", HeadConfig::Cssr(cssr_config.clone())),
        ("RCSSR", HeadConfig::Cssr(cssr_config.with_variant(Variant::Rcssr))),
        ("linear", HeadConfig::Linear(LinearHeadConfig::new(CHANNELS, KNOWN_CLASS_COUNT))),
    ];
    println!(
        "Known: 0 to 5. Unknown: 6 to 9. {} training, {HELD_OUT_COUNT} held-out and {TEST_COUNT} test images.\n",
        train.len()
    );
    println!("head    accuracy  AUROC   OSCR  known accepted  unknown rejected");
    let mut cssr_predictions = None;
    for (name, head_config) in heads {
        let network = train_network(&head_config, train, args.steps, &device)?;
        let create_batches =
            |records| [(network.extract_features(records), create_labels(records, &device))];
        let recognizer = Recognizer::build(
            network.head.clone(),
            create_batches(train),
            [network.extract_features(&augmented)],
            [network.extract_features(held_out)],
            0.95,
        )?;
        let evaluation = recognizer.evaluate(create_batches(test))?;
        let metrics = evaluation.metrics();
        let operating_point = evaluation.at(recognizer.threshold().value());
        let [accuracy, auroc, oscr, accepted, rejected] = [
            metrics.closed_accuracy,
            metrics.auroc,
            metrics.oscr,
            operating_point.known_accepted,
            operating_point.unknown_rejected,
        ]
        .map(|fraction| 100.0 * fraction);
        println!(
            "{name:<7} {accuracy:>8.1} {auroc:>6.1} {oscr:>6.1} {accepted:>15.1} {rejected:>17.1}"
        );
        cssr_predictions.get_or_insert(recognizer.predict(network.extract_features(&test[..8]))?);
    }

    println!("\nCSSR on the first test images:");
    for (record, prediction) in test.iter().zip(cssr_predictions.unwrap_or_default()) {
        let label = match prediction.class {
            Some(class) => class.to_string(),
            None => format!("unknown, nearest to {}", prediction.nearest),
        };
        println!("  a {} is {label} (p = {:.3})", record[0], prediction.p_value);
    }
    Ok(())
}

fn main() {
    if let Err(error) = run(&Args::parse()) {
        eprintln!("error: {error}");
        if matches!(error, cssr::Error::ChanceAccuracy { .. }) {
            eprintln!("hint: train for more steps with --steps");
        }
        std::process::exit(1);
    }
}
