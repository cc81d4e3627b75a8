//! The head in your own model and training loop. The images are noisy stripes: four orientations
//! are known classes, and a checkerboard is unknown.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::{Device, Distribution, Int, Tensor, activation::relu};
use clap::Parser;
use cssr::{CssrHead, CssrHeadConfig, CssrLossConfig, DeviceChoice, Recognizer};

#[derive(Parser)]
struct Args {
    /// auto, cpu, wgpu or cuda
    #[arg(long, default_value_t)]
    device: DeviceChoice,
}

#[derive(Module, Debug)]
struct Model {
    convolutions: Vec<Conv2d>,
    head: CssrHead,
}

impl Model {
    fn extract_features(&self, images: Tensor<4>) -> Tensor<4> {
        self.convolutions.iter().fold(images, |maps, convolution| relu(convolution.forward(maps)))
    }
}

/// Generates one image per label, with a random phase and noise. Label 4 is the checkerboard.
fn generate_images(labels: &Tensor<1, Int>) -> Tensor<4> {
    let device = labels.device();
    let frequencies = [[0.0, 1.0], [1.0, 0.0], [1.0, 1.0], [1.0, -1.0], [3.0, 3.0]];
    let frequencies = Tensor::<2>::from_floats(frequencies, &device).select(0, labels.clone());
    let grid =
        Tensor::<2, Int>::cartesian_grid::<_, 3>([10, 10], &device).float().reshape([100, 2]);
    let phases = Tensor::random([labels.dims()[0], 1], Distribution::Uniform(0.0, 6.3), &device);
    let signal = (frequencies.matmul(grid.transpose()) + phases).sin().reshape([-1, 1, 10, 10]);
    signal.random_like(Distribution::Normal(0.0, 0.3)) + signal
}

fn run(device: &Device) -> Result<(), cssr::Error> {
    device.seed(0);
    let labels = Tensor::<1, Int>::arange(0..64, device) % 4;

    // 1. Replace the last linear layer with the head.
    let autodiff_device = device.clone().autodiff();
    let create_convolution = |channels| Conv2dConfig::new(channels, [3, 3]).init(&autodiff_device);
    let mut model = Model {
        convolutions: vec![create_convolution([1, 16]), create_convolution([16, 32])],
        head: CssrHeadConfig::new(32, 4).init(&autodiff_device)?,
    };

    // 2. Train with the head's loss.
    let loss = CssrLossConfig::new().init();
    let mut optimizer = AdamConfig::new().init();
    for _ in 0..100 {
        let features = model.extract_features(generate_images(&labels).autodiff());
        let gradients = loss.forward(model.head.forward(features), labels.clone()).backward();
        let gradients = GradientsParams::from_grads(gradients, &model);
        model = optimizer.step(3e-3, model, gradients);
    }

    // 3. Fit the recognizer on the backbone's features. Every batch is newly sampled.
    let model = model.valid();
    let sample_batches = || (0..4).map(|_| model.extract_features(generate_images(&labels)));
    let recognizer =
        Recognizer::fit(model.head.clone(), sample_batches().map(|batch| (batch, labels.clone())))?
            .normalize(sample_batches())?
            .calibrate(sample_batches(), 0.95)?;

    // 4. Predict one image of each pattern.
    let features = model.extract_features(generate_images(&Tensor::arange(0..5, device)));
    for (pattern, prediction) in recognizer.predict(features)?.iter().enumerate() {
        let label = prediction.class.map_or("unknown".into(), |class| format!("class {class}"));
        println!("pattern {pattern}: {label}, p = {:.3}", prediction.p_value);
    }
    Ok(())
}

fn main() {
    if let Err(error) = Args::parse().device.open().and_then(|device| run(&device)) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
