//! The training loop, on top of `burn-train`.

mod checkpoints;
mod loader;
mod optimizer;
mod progress;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use burn::module::Module;
use burn::tensor::{Device, ExecutionError, Tensor};
use burn::train::logger::InMemoryMetricLogger;
use burn::train::metric::{Adaptor, ItemLazy, LossInput, LossMetric};
use burn::train::{
    ExecutionStrategy, InferenceStep, Learner, MultiDeviceOptim, SupervisedTraining, TrainOutput,
    TrainStep,
};
use cssr::CssrLossConfig;
use serde_json::json;

use crate::batches::Batch;
use crate::data::Images;
use crate::error::Error;
use crate::network::Network;
use crate::recipe::Recipe;
use checkpoints::{AtomicCheckpointer, IntervalCheckpointStrategy};
use loader::ImageLoader;
use optimizer::{create_optimizer, create_scheduler};
use progress::ProgressRenderer;

/// The configuration of a training run.
#[derive(Debug, Clone)]
pub struct Training {
    /// The hyperparameters.
    pub recipe: Recipe,
    /// Seeds the shuffling and the augmentation.
    pub seed: u64,
    /// The devices. Each gets an equal shard of every batch.
    pub devices: Vec<Device>,
    /// The directory of the checkpoints. Training resumes from the last complete one in it.
    pub checkpoint_directory: PathBuf,
    /// The minimum interval between checkpoints, which are written at the end of an epoch.
    pub checkpoint_interval: Duration,
    /// Whether to show Burn's dashboard instead of a progress bar on stderr. It requires the `tui`
    /// feature.
    pub show_dashboard: bool,
}

impl Training {
    /// Trains `network` on `images`, and returns it in inference mode on the first device.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, an image cannot be read, a checkpoint cannot be read or
    /// written or is of other images or settings, or the device fails.
    pub fn run(&self, network: Network, images: &Images) -> Result<Network, Error> {
        self.validate(&network, images)?;
        let recipe = &self.recipe;
        let checkpointer = AtomicCheckpointer::new(&self.checkpoint_directory)?;
        let model = TrainableModel {
            network: network.train().fork(&self.devices[0].clone().autodiff()),
            device_count: self.devices.len(),
        };
        let resumed_epoch = checkpointer.find_last_epoch(&model)?;
        let inputs = json!({
            "images_md5": images.compute_digest()?,
            "recipe": recipe,
            "seed": self.seed,
            "device_count": self.devices.len(),
        });
        if resumed_epoch.is_some() {
            checkpointer.check_inputs(&inputs)?;
        } else {
            checkpointer.write_inputs(&inputs)?;
        }
        let train_loader =
            ImageLoader::new(images, recipe, self.seed, &self.devices, resumed_epoch.unwrap_or(0));
        // The learner requires a validation loader, but the recipes do not validate.
        let validation_loader = train_loader.with_shard(0..0);
        let learner = Learner::new(
            model,
            create_optimizer(recipe),
            create_scheduler(recipe, train_loader.steps_per_epoch()),
        );
        let mut training = SupervisedTraining::new(
            &self.checkpoint_directory,
            Arc::new(train_loader),
            Arc::new(validation_loader),
        )
        .with_training_strategy(
            ExecutionStrategy::MultiDevice(self.devices.clone(), MultiDeviceOptim::OptimMainDevice)
                .into(),
        )
        .with_custom_checkpointers(checkpointer.clone(), checkpointer.clone(), checkpointer)
        .with_checkpointing_strategy(IntervalCheckpointStrategy::new(
            self.checkpoint_interval,
            resumed_epoch,
        ))
        .with_metric_logger(InMemoryMetricLogger::new())
        .with_application_logger(None)
        .metric_train_numeric(LossMetric::new())
        .num_epochs(recipe.epochs);
        if let Some(epoch) = resumed_epoch {
            eprintln!("Resuming after epoch {epoch}.");
            training = training.checkpoint(epoch);
        }
        if !self.show_dashboard {
            training = training.renderer(Box::new(ProgressRenderer::new()));
        }
        let result = training.launch(learner);
        if let Some(error) = result.error {
            return Err(Error::TrainingStopped { cause: error.to_string() });
        }
        if result.interrupted.is_some() {
            return Err(Error::TrainingStopped { cause: "it was interrupted".to_owned() });
        }
        Ok(result.model.network.valid())
    }

    fn validate(&self, network: &Network, images: &Images) -> Result<(), Error> {
        self.recipe.validate()?;
        let batch_size = self.recipe.batch_size.min(images.len());
        if !(1..=batch_size).contains(&self.devices.len()) {
            let remedy =
                format!("pass at least 1 device, and at most the batch size, {batch_size}");
            return Err(Error::invalid_setting("devices", self.devices.len(), remedy));
        }
        let head = network.head.config();
        let channels = network.backbone.channels();
        let class_count = images.class_names().len() * self.recipe.count_rotations();
        if head.channels() != channels || head.class_count() != class_count {
            let actual = format!(
                "configured for {} channels and {} classes",
                head.channels(),
                head.class_count()
            );
            let remedy = format!("configure it for {channels} channels and {class_count} classes");
            return Err(Error::invalid_setting("head", actual, remedy));
        }
        Ok(())
    }
}

#[derive(Module, Debug)]
struct TrainableModel {
    network: Network,
    /// The gradients of all devices are summed, so each device's loss is divided by this count.
    device_count: usize,
}

impl TrainableModel {
    fn compute_loss(&self, batch: Batch) -> Tensor<1> {
        CssrLossConfig::new().init().forward(self.network.forward(batch.images), batch.labels)
    }
}

impl TrainStep for TrainableModel {
    type Input = Batch;
    type Output = Loss;

    fn step(&self, batch: Batch) -> TrainOutput<Loss> {
        let loss = self.compute_loss(Batch { images: batch.images.autodiff(), ..batch });
        let gradients = (loss.clone() / self.device_count as f64).backward();
        TrainOutput::new(self, gradients, Loss(loss.without_autodiff()))
    }
}

impl InferenceStep for TrainableModel {
    type Input = Batch;
    type Output = Loss;

    fn step(&self, batch: Batch) -> Loss {
        Loss(self.compute_loss(batch))
    }
}

struct Loss(Tensor<1>);

impl ItemLazy for Loss {
    fn sync(self) -> Result<Self, ExecutionError> {
        Ok(Self(Tensor::from_data(self.0.try_into_data()?, &Device::flex())))
    }
}

impl Adaptor<LossInput> for Loss {
    fn adapt(&self) -> LossInput {
        LossInput::new(self.0.clone())
    }
}
