//! A plain training loop, which is the same for every head.

use burn::module::Module;
use burn::optim::decay::WeightDecayConfig;
use burn::optim::momentum::MomentumConfig;
use burn::optim::{AdamConfig, GradientsParams, ModuleOptimizer, SgdConfig};
use cssr::{CssrLossConfig, Head};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::data::Samples;
use crate::models::Backbone;

const BATCH_SIZE: usize = 64;

#[derive(Debug, Clone, Copy)]
pub enum Optimizer {
    Adam,
    /// With a momentum of 0.9 and a weight decay of 5e-4.
    Sgd,
}

impl Optimizer {
    fn init(self) -> ModuleOptimizer {
        match self {
            Self::Adam => AdamConfig::new().init(),
            Self::Sgd => SgdConfig::new()
                .with_momentum(Some(MomentumConfig::new()))
                .with_weight_decay(Some(WeightDecayConfig::new(5e-4)))
                .init(),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    pub optimizer: Optimizer,
    pub learning_rate: f64,
    pub epochs: usize,
    /// Whether the rate rises over the first tenth of the steps and then falls to zero, or is constant.
    pub has_decay: bool,
}

/// Returns the backbone and the head in inference mode.
pub fn train_network<B: Backbone>(
    backbone: B,
    head: Head,
    samples: &Samples,
    schedule: Schedule,
    seed: u64,
) -> (B, Head) {
    let mut network = (backbone, head);
    let mut optimizer = schedule.optimizer.init();
    let loss = CssrLossConfig::new().init();
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut indices: Vec<_> = (0..samples.len()).collect();
    let steps_per_epoch = samples.len() / BATCH_SIZE;
    for epoch in 0..schedule.epochs {
        indices.shuffle(&mut rng);
        for (step, batch_indices) in indices.as_chunks::<BATCH_SIZE>().0.iter().enumerate() {
            let progress = (epoch as f64 + (step as f64 + 0.5) / steps_per_epoch as f64)
                / schedule.epochs as f64;
            let factor =
                if schedule.has_decay { (progress / 0.1).min((1.0 - progress) / 0.9) } else { 1.0 };
            let batch = samples.select(batch_indices);
            let output = network.1.forward(network.0.extract_features(batch.inputs.autodiff()));
            let gradients = GradientsParams::from_grads(
                loss.forward(output, batch.labels).backward(),
                &network,
            );
            network = optimizer.step(schedule.learning_rate * factor, network, gradients);
        }
    }
    network.valid()
}
