//! Loading and running a pretrained backbone.

use std::path::Path;

use burn::tensor::{DType, Device, Tensor};
use cssr_pretrained::ModelSource;
use cssr_pretrained::weights::Weights;
use sha2::{Digest, Sha256};

use super::config::{ModelConfig, ProcessorConfig};
use super::dinov2::Dinov2;
use super::resnet::ResNet;
use crate::error::Error;
use crate::identity::Identity;
use crate::network::Backbone;
use crate::preprocessing::Preprocessing;

/// Pairs of a short name and a Hugging Face model name.
const SHORT_NAMES: [(&str, &str); 3] = [
    ("dinov2-small", Pretrained::DEFAULT),
    ("resnet18", "timm/resnet18.a1_in1k"),
    ("resnet50", "timm/resnet50.a1_in1k"),
];

const FILE_REMEDY: &str =
    "use an unmodified DINOv2 model of transformers, or ResNet-18, -34 or -50 of timm";

/// A frozen DINOv2 or ResNet.
#[derive(Debug, Clone)]
pub struct Pretrained {
    encoder: Encoder,
    identity: Identity,
    pub(super) device: Device,
}

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "a program has one backbone")]
enum Encoder {
    Dinov2(Dinov2),
    ResNet(ResNet),
}

impl Pretrained {
    /// DINOv2-small.
    pub const DEFAULT: &str = "facebook/dinov2-small";

    /// Loads a directory that contains `config.json` and `model.safetensors`, or else the Hugging
    /// Face model named `source`, through [`Hub::from_env`](cssr_pretrained::Hub::from_env).
    ///
    /// | Name | Short name | Channels |
    /// |---|---|---|
    /// | `facebook/dinov2-small` | `dinov2-small` | 384 |
    /// | `timm/resnet18.a1_in1k` | `resnet18` | 512 |
    /// | `timm/resnet50.a1_in1k` | `resnet50` | 2,048 |
    ///
    /// Other weights for these architectures are supported, with the preprocessing that their
    /// files state.
    ///
    /// # Errors
    ///
    /// If a file cannot be downloaded or read, or belongs to an unsupported architecture.
    pub fn load(source: impl AsRef<Path>, device: &Device) -> Result<Self, Error> {
        Self::load_revision(source.as_ref(), None, None, device)
    }

    /// A `recorded` backbone keeps its preprocessing, whatever the files of `source` state.
    fn load_revision(
        source: &Path,
        commit: Option<&str>,
        recorded: Option<&Preprocessing>,
        device: &Device,
    ) -> Result<Self, Error> {
        let device = device.clone().without_autodiff();
        let mut source = ModelSource::resolve(source, commit, &SHORT_NAMES).ok_or_else(|| {
            let remedy = "there is no such directory, so pass dinov2-small, resnet18, resnet50, a \
                          Hugging Face name such as timm/resnet18.a1_in1k, or a directory with \
                          config.json and model.safetensors";
            Error::invalid_setting("backbone", source.display(), remedy)
        })?;

        let (config_bytes, config_path) = source.read_file("config.json")?;
        let config: ModelConfig = serde_json::from_slice(&config_bytes)
            .map_err(|cause| Error::invalid_file(&config_path, cause, FILE_REMEDY))?;
        let preprocessing = match recorded {
            Some(preprocessing) => Some(preprocessing.clone()),
            None => config.derive_preprocessing(&read_processor_config(&config, &mut source)?),
        };
        let preprocessing = preprocessing
            .filter(|preprocessing| config.supports(preprocessing))
            .ok_or_else(|| {
                let cause = "unsupported architecture or preprocessing";
                Error::invalid_file(&config_path, cause, FILE_REMEDY)
            })?;
        let image_size = preprocessing.crop_size as usize;

        let (weights_bytes, weights_path) = source.read_file("model.safetensors")?;
        let weights = Weights::new(&weights_bytes, &weights_path)?;
        let load_encoder = || -> Result<Encoder, Error> {
            Ok(match config {
                ModelConfig::Dinov2(config) => {
                    Encoder::Dinov2(Dinov2::load(config, image_size, &weights, &device)?)
                }
                ModelConfig::Timm { architecture, .. } => {
                    let architecture = architecture.parse()?;
                    Encoder::ResNet(ResNet::load(architecture, image_size, &weights, &device)?)
                }
            })
        };
        let (encoder, sha256) =
            rayon::join(load_encoder, || hex::encode(Sha256::digest(&weights_bytes)));

        let (source, commit) = source.into_parts();
        let identity = Identity { source, commit, sha256, preprocessing };
        Ok(Self { encoder: encoder?, identity, device })
    }

    /// Loads the backbone that a model recorded, from `source_override` or else from its recorded
    /// source, with its recorded preprocessing.
    ///
    /// # Errors
    ///
    /// As [`load`](Self::load), or [`Error::BackboneMismatch`].
    pub fn load_recorded(
        recorded: &Identity,
        source_override: Option<&Path>,
        device: &Device,
    ) -> Result<Self, Error> {
        let source = source_override.unwrap_or(recorded.source.as_ref());
        let commit = recorded.commit.as_deref().filter(|_| source_override.is_none());
        let backbone = Self::load_revision(source, commit, Some(&recorded.preprocessing), device)?;
        let found = &backbone.identity;
        if found.sha256 != recorded.sha256 {
            return Err(Error::BackboneMismatch {
                recorded: recorded.clone().into(),
                found: found.clone().into(),
            });
        }
        Ok(backbone)
    }

    /// Its source, the hash of its weights and its preprocessing.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The dimension of an embedding.
    pub fn channels(&self) -> usize {
        match &self.encoder {
            Encoder::Dinov2(encoder) => encoder.channels(),
            Encoder::ResNet(encoder) => encoder.backbone.channels(),
        }
    }

    /// A ResNet's last maps are so small that several images must share each read of the weights.
    pub(super) fn max_cpu_batch_size(&self) -> usize {
        match self.encoder {
            Encoder::Dinov2(_) => 1,
            Encoder::ResNet(_) => 4,
        }
    }

    /// Computes the embeddings of [preprocessed](crate::pretrained::Preprocessing::apply) images:
    /// DINOv2's class token, or the global average of a ResNet's feature maps. It is not
    /// differentiable.
    ///
    /// # Shapes
    ///
    /// - `images`: `[batch_size, 3, crop_size, crop_size]`
    /// - output: `[batch_size, channels]`
    ///
    /// # Panics
    ///
    /// If `images` has another shape, or is empty.
    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let shape = images.dims();
        let crop_size = self.identity.preprocessing.crop_size as usize;
        assert!(
            shape[0] > 0 && shape[1..] == [3, crop_size, crop_size],
            "image shape mismatch: expected [batch_size, 3, {crop_size}, {crop_size}] with \
             batch_size > 0, got {shape:?}"
        );
        let images = images.without_autodiff().to_device(&self.device).cast(DType::F32);
        match &self.encoder {
            Encoder::Dinov2(encoder) => encoder.forward(images),
            Encoder::ResNet(encoder) => encoder.forward(images),
        }
    }

    /// Converts a ResNet to a module that returns feature maps. Call `train()` on the result to
    /// fine-tune it.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] for DINOv2, which supports inference only.
    pub fn into_backbone(self) -> Result<Backbone, Error> {
        match self.encoder {
            Encoder::ResNet(encoder) => Ok(encoder.backbone),
            Encoder::Dinov2(_) => {
                let remedy = "only a ResNet can be fine-tuned; choose timm/resnet18.a1_in1k";
                Err(Error::invalid_setting("backbone", self.identity.source, remedy))
            }
        }
    }
}

fn read_processor_config(
    config: &ModelConfig,
    source: &mut ModelSource,
) -> Result<ProcessorConfig, Error> {
    // The default model's file has the default values, and an offline cache may lack it.
    let is_default = matches!(source, ModelSource::Hub { name, .. } if name == Pretrained::DEFAULT);
    if is_default || matches!(config, ModelConfig::Timm { .. }) {
        return Ok(ProcessorConfig::default());
    }
    Ok(source.read_optional_json("preprocessor_config.json")?.unwrap_or_default())
}
