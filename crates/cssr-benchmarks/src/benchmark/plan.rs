//! The options with their defaults resolved, validated before any training starts.

use std::path::PathBuf;

use burn::tensor::Device;
use cssr_vision::{Architecture, Backbone, BackboneConfig};
use md5::{Digest, Md5};
use serde::Serialize;
use serde_json::{Value, json};

use super::options::{FineTuning, Options, SplitSelection};
use crate::classifier::Classifier;
use crate::error::Error;
use crate::protocol::{Protocol, Task};
use crate::recipe::{Preset, Recipe};

/// The split that runs on the CPU if the protocol has several and `--split` is not passed.
const DEFAULT_CPU_SPLIT: usize = 3;
/// A conservative training throughput of one core, in forward-pass multiply-adds per second.
const MULTIPLY_ADDS_PER_CORE_SECOND: f64 = 3e10;
/// The longest estimated CPU run that starts without `--epochs`.
const MAX_UNCONFIRMED_HOURS: f64 = 6.0;
/// As in the paper.
const FINE_TUNING_EPOCHS: usize = 4;

pub struct Plan<'a> {
    pub protocol: &'a Protocol,
    pub options: &'a Options,
    pub preset: Preset,
    pub recipe: Recipe,
    pub splits: Vec<usize>,
    pub devices: Vec<Device>,
    /// The backbone to fine-tune.
    pub trained_backbone: Option<Backbone>,
    fine_tuning: &'a FineTuning,
}

impl<'a> Plan<'a> {
    pub fn new(
        protocol: &'a Protocol,
        options: &'a Options,
        fine_tuning: &'a FineTuning,
    ) -> Result<Self, Error> {
        let devices = open_devices(options)?;
        let runs_on_cpu = is_cpu(&devices[0]);
        let preset =
            options.preset.unwrap_or(if runs_on_cpu { Preset::Small } else { Preset::Fast });
        let mut recipe = preset.create_recipe(protocol, options.head);
        let mut trained_backbone = None;
        if let Some(directory) = &fine_tuning.model_directory {
            let backbone = Classifier::load(directory, &devices[0])?.backbone;
            trained_backbone =
                Some(backbone.with_projection(options.seed).with_frozen_layers(fine_tuning.frozen));
            recipe.epochs = FINE_TUNING_EPOCHS;
        }
        for assignment in &options.overrides {
            recipe = recipe.with_override(assignment)?;
        }
        recipe.epochs = options.epochs.unwrap_or(recipe.epochs);
        if let Some(backbone) = &trained_backbone {
            recipe.architecture = backbone.config().architecture.clone();
        }
        recipe.validate()?;
        let split_count = protocol.split_count(options.split_family);
        let splits = match options.split {
            Some(SplitSelection::One(split)) => vec![split],
            None if runs_on_cpu => vec![DEFAULT_CPU_SPLIT.min(split_count - 1)],
            _ => (0..split_count).collect(),
        };
        Ok(Self {
            protocol,
            options,
            preset,
            recipe,
            splits,
            devices,
            trained_backbone,
            fine_tuning,
        })
    }

    pub fn load_task(&self, split: usize) -> Result<Task, Error> {
        let root = self.options.data_directory.as_deref();
        let family = self.options.split_family;
        let task = if self.options.validation {
            self.protocol.load_validation(root, family, split)?
        } else {
            self.protocol.load(root, family, split)?
        };
        Ok(task)
    }

    /// Creates the backbone that training starts from, and checks the estimated training time.
    pub fn create_backbone(&self, task: &Task) -> Result<Backbone, Error> {
        let image_size = task.train.image_size();
        if image_size < Architecture::MIN_IMAGE_SIZE {
            let remedy = format!("set it to at least {}", Architecture::MIN_IMAGE_SIZE);
            return Err(Error::invalid_setting("side", image_size, remedy));
        }
        let backbone = self.trained_backbone.clone().unwrap_or_else(|| {
            let architecture = self.recipe.architecture.clone();
            BackboneConfig { architecture, image_size, has_projection: false }
                .init(self.options.seed, &self.devices[0])
        });
        let expected = backbone.config().image_size;
        if expected != image_size {
            return Err(Error::ImageSizeMismatch { expected, actual: image_size });
        }
        let total_image_count = (task.train.len() * self.recipe.epochs * self.splits.len()) as f64;
        let hours = total_image_count * backbone.count_multiply_adds() as f64
            / (3600.0 * MULTIPLY_ADDS_PER_CORE_SECOND * rayon::current_num_threads() as f64);
        if is_cpu(&self.devices[0])
            && self.options.epochs.is_none()
            && hours > MAX_UNCONFIRMED_HOURS
        {
            return Err(Error::UnconfirmedLongRun { hours });
        }
        Ok(backbone)
    }

    /// Collects everything that the trained model depends on. A run is resumed only if the result
    /// is unchanged, so its keys are part of the stored format.
    pub fn collect_settings(&self, split: usize, task: &Task) -> Result<Value, Error> {
        let model_directory = self.fine_tuning.model_directory.as_deref();
        let backbone_checksum = model_directory.map(Classifier::read_checksum).transpose()?;
        let mut settings = json!({
        "recipe": self.recipe,
            "seed": self.options.seed,
            "gpus": self.options.gpu_count,
            "splits": self.options.split_family,
            "split": split,
            "classes": task.train.class_names(),
            "training_images": task.train.len(),
            // The calibration images are held out from `task.train`, so this covers them too.
            "images_md5": task.train.compute_digest()?,
            "backbone": backbone_checksum,
            "frozen": self.fine_tuning.frozen,
        });
        if self.options.uses_f32 {
            settings["f32"] = true.into();
        }
        Ok(settings)
    }

    /// The name ends in a digest of `settings`, so runs that differ in any setting do not collide.
    pub fn get_run_directory(&self, split: usize, settings: &Value) -> PathBuf {
        let protocol_name = self.protocol.name().to_lowercase();
        let protocol_slug = protocol_name
            .split(|character: char| !character.is_alphanumeric() && character != '+')
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("-");
        let head = format_option_value(&self.recipe.head);
        let preset = format_option_value(&self.preset);
        let family = format_option_value(&self.options.split_family);
        let digest = hex::encode(Md5::digest(settings.to_string()));
        let name = format!("{protocol_slug}-{head}-{preset}-{family}{split}-{}", &digest[..8]);
        self.options.output_directory.join(name)
    }
}

/// Formats an enum value as it is spelt on the command line.
pub fn format_option_value(value: &impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

/// A software WGPU adapter counts as the CPU too.
fn is_cpu(device: &Device) -> bool {
    #[cfg(feature = "wgpu")]
    if *device == Device::wgpu(burn::tensor::DeviceKind::Cpu) {
        return true;
    }
    *device == Device::flex()
}

fn open_devices(options: &Options) -> Result<Vec<Device>, Error> {
    if options.uses_f32 {
        cssr::Kernels::Float32.set_default();
    }
    let available = Vec::from([options.device.open()?]);
    #[cfg(feature = "cuda")]
    let available = {
        let cuda_devices = Device::enumerate(burn::tensor::DeviceType::Cuda).into_vec();
        if cuda_devices.contains(&available[0]) { cuda_devices } else { available }
    };
    if !(1..=available.len()).contains(&options.gpu_count) {
        let remedy =
            format!("pass 1 to {}; multi-GPU training requires CUDA devices", available.len());
        return Err(Error::invalid_setting("--gpus", options.gpu_count, remedy));
    }
    Ok(available[..options.gpu_count].to_vec())
}
