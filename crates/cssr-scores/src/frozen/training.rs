//! Trains a linear head on fixed features.

use burn::lr_scheduler::cosine::CosineAnnealingLrSchedulerConfig;
use burn::lr_scheduler::linear::LinearLrSchedulerConfig;
use burn::lr_scheduler::sequential::SequentialLrSchedulerConfig;
use burn::module::Module;
use burn::optim::decay::WeightDecayConfig;
use burn::optim::{Adam, AdamConfig, AdamState, GradientsParams, ModuleOptimizer, Optimizer};
use burn::tensor::{Device, Tensor};
use cssr_core::{CssrLossConfig, LinearHead};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::samples::Samples;

/// The fraction of the steps over which the learning rate rises to its maximum.
const WARM_UP_FRACTION: f64 = 0.3;
/// The initial learning rate, as a fraction of the maximum.
const INITIAL_RATE_FRACTION: f64 = 0.04;

pub struct TrainingConfig {
    pub step_count: usize,
    pub batch_size: usize,
    pub max_learning_rate: f64,

    /// The weight in the loss of half the squared norm of the weights.
    pub l2_penalty: f32,
    pub seed: u64,
}

impl TrainingConfig {
    pub fn train(&self, head: LinearHead, samples: Samples) -> LinearHead {
        let device = head.weight.lazy_device();
        let mut head = head.train();
        let loss = CssrLossConfig::new().init();
        let adam = AdamConfig::new().with_epsilon(1e-8);
        let weight_decay = Some(WeightDecayConfig::new(self.l2_penalty));
        let mut optimizer = ModuleOptimizer::from(HeadOptimizer {
            biases: adam.build(),
            weights: adam.with_weight_decay(weight_decay).build(),
            bias_rate_factor: (samples.channels() as f64).sqrt(),
        });
        let mut scheduler = self.create_schedule().init().expect("the learning rate is below 1");
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(self.seed);
        for _ in 0..self.step_count {
            let indices: Vec<_> =
                (0..self.batch_size).map(|_| rng.random_range(0..samples.len())).collect();
            let (features, labels) = samples.gather(&indices, &device);
            let gradients = loss.forward(head.forward(features.autodiff()), labels).backward();
            let gradients = GradientsParams::from_grads(gradients, &head);
            head = optimizer.step(scheduler.step(), head, gradients);
        }
        head.valid()
    }

    fn create_schedule(&self) -> SequentialLrSchedulerConfig {
        let max_rate = self.max_learning_rate;
        let warm_up_steps = (WARM_UP_FRACTION * self.step_count as f64) as usize;
        let warm_up =
            LinearLrSchedulerConfig::new(INITIAL_RATE_FRACTION * max_rate, max_rate, warm_up_steps);
        let decay =
            CosineAnnealingLrSchedulerConfig::new(max_rate, self.step_count - warm_up_steps);
        SequentialLrSchedulerConfig::new(vec![warm_up.into(), decay.into()], vec![warm_up_steps])
    }
}

/// Adam, with no penalty and a higher learning rate for a bias: it must move as far as the sum of
/// many weights does.
#[derive(Clone)]
struct HeadOptimizer {
    weights: Adam,
    biases: Adam,
    bias_rate_factor: f64,
}

impl Optimizer for HeadOptimizer {
    type State<const D: usize> = AdamState<D>;

    fn step<const D: usize>(
        &self,
        learning_rate: f64,
        parameter: Tensor<D>,
        gradient: Tensor<D>,
        state: Option<AdamState<D>>,
    ) -> (Tensor<D>, Option<AdamState<D>>) {
        if D == 1 {
            self.biases.step(learning_rate * self.bias_rate_factor, parameter, gradient, state)
        } else {
            self.weights.step(learning_rate, parameter, gradient, state)
        }
    }

    fn to_device<const D: usize>(state: AdamState<D>, device: &Device) -> AdamState<D> {
        Adam::to_device(state, device)
    }
}
