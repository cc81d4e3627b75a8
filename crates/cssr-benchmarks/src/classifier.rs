//! A trained backbone with its recognizer, and the directory that stores both.

use std::path::Path;

use burn::module::Module;
use burn::store::ModuleRecord;
use burn::tensor::{Bytes, Device, Int, Tensor};
use cssr::{Features, Prediction, Recognizer, Score};
use cssr_pretrained::write_atomically;
use cssr_vision::{Backbone, BackboneConfig};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use crate::augment::Augmentation;
use crate::batches::Batches;
use crate::data::Images;
use crate::error::Error;
use crate::network::Network;
use crate::recipe::Recipe;

/// The fraction of known images that the threshold accepts.
pub(crate) const ACCEPT_RATE: f64 = 0.95;
const INFERENCE_BATCH_PIXELS: usize = 1 << 18;
/// The default scores are fitted on this many training images, or as many per class if that is more.
const FIT_IMAGE_COUNT: usize = 8192;
const MIN_FIT_IMAGES_PER_CLASS: usize = 64;
const NORMALIZATION_IMAGE_COUNT: usize = 1024;
const FORMAT_VERSION: u64 = 1;
const MANIFEST_FILE: &str = "backbone.json";
const WEIGHTS_FILE: &str = "backbone.bpk";
const RECOGNIZER_FILE: &str = "recognizer.cssr";
const LOAD_REMEDY: &str = "pass the complete `model` directory of a run";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format_version: u64,
    config: BackboneConfig,
    /// One checksum over the config, the weights and the recognizer.
    md5: String,
}

impl Manifest {
    fn new(config: &BackboneConfig, weights: &[u8], recognizer: &[u8]) -> Self {
        let config_text =
            format!("{} {} {}", config.architecture, config.image_size, config.has_projection);
        let hasher =
            Md5::new().chain_update(config_text).chain_update(weights).chain_update(recognizer);
        Self {
            format_version: FORMAT_VERSION,
            config: config.clone(),
            md5: hex::encode(hasher.finalize()),
        }
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let manifest: serde_json::Value = serde_json::from_slice(&read_model_file(path)?)
            .map_err(Error::from_file(path, LOAD_REMEDY))?;
        if let Some(version) = manifest["format_version"].as_u64()
            && version > FORMAT_VERSION
        {
            return Err(Error::File {
                path: path.to_owned(),
                cause: format!(
                    "the format version is {version}, and this release reads up to {FORMAT_VERSION}"
                ),
                remedy: "update cssr",
            });
        }
        serde_json::from_value(manifest).map_err(Error::from_file(path, LOAD_REMEDY))
    }
}

fn read_model_file(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(Error::from_file(path, LOAD_REMEDY))
}

/// An open-set image classifier: it assigns each image a class or rejects it as unknown.
#[derive(Debug, Clone)]
pub struct Classifier {
    /// Maps images to feature maps.
    pub backbone: Backbone,
    /// Maps feature maps to predictions.
    pub recognizer: Recognizer,
}

impl Classifier {
    /// Runs the paper's three steps (fit, normalise, calibrate) for a trained `network`.
    /// `held_out` are images of known classes that it was not trained on.
    ///
    /// # Errors
    ///
    /// If an image cannot be read, the image size is not the backbone's, the features are not
    /// finite, or `held_out` has fewer than 19 images. [`Error::ChanceAccuracy`] if `network` does
    /// not classify `train` better than chance.
    pub fn fit(
        network: Network,
        recipe: &Recipe,
        train: &Images,
        held_out: &Images,
        seed: u64,
    ) -> Result<Self, Error> {
        let Network { backbone, head } = network.valid();
        let config = recipe.scoring_config(&head.config());
        let extract =
            |images: &Images, augmentation| extract_features(&backbone, images, augmentation, seed);
        let (fit_images, normalization_images) = if recipe.score_weights.is_some() {
            (train.clone(), train.clone())
        } else {
            let fit_count =
                FIT_IMAGE_COUNT.max(MIN_FIT_IMAGES_PER_CLASS * train.class_names().len());
            (
                train.subsample_per_class(fit_count),
                train.subsample_per_class(NORMALIZATION_IMAGE_COUNT),
            )
        };
        let labeled = extract(&fit_images, Augmentation::None)?;
        let blank_images = Images::generate_blank(train.image_size())?;
        let negatives =
            config.uses(Score::Guard).then(|| extract(&blank_images, Augmentation::None));
        let negatives = negatives.transpose()?.into_iter().flatten().map(drop_labels);
        let fitted =
            Recognizer::fit_with_negatives(config, head, labeled, negatives).map_err(|error| {
                match error {
                    cssr::Error::ChanceAccuracy { accuracy, chance } => {
                        Error::ChanceAccuracy { epochs: recipe.epochs, accuracy, chance }
                    }
                    error => error.into(),
                }
            })?;
        let augmented = extract(&normalization_images, recipe.augmentation)?;
        let normalized = fitted.normalize(augmented.map(drop_labels))?;
        let held_out = extract(held_out, Augmentation::None)?;
        let mut recognizer = normalized.calibrate(held_out.map(drop_labels), ACCEPT_RATE)?;
        recognizer.set_class_names(train.class_names())?;
        Ok(Self { backbone, recognizer })
    }

    /// The width and height of its input images, in pixels.
    pub fn image_size(&self) -> usize {
        self.backbone.config().image_size
    }

    /// Returns one prediction per image.
    ///
    /// # Errors
    ///
    /// If an image cannot be read, or the image size is not [`image_size`](Self::image_size).
    pub fn predict(&self, images: &Images) -> Result<Vec<Prediction>, Error> {
        let mut predictions = Vec::with_capacity(images.len());
        for batch in extract_features(&self.backbone, images, Augmentation::None, 0)? {
            let (features, _) = batch?;
            predictions.extend(self.recognizer.predict(features)?);
        }
        Ok(predictions)
    }

    /// Computes the mean absolute activation over `images`, as `[class_count][channels]`.
    pub(crate) fn compute_mean_activations(&self, images: &Images) -> Result<Vec<Vec<f32>>, Error> {
        let channels = self.backbone.channels();
        let mut image_counts = vec![0.0_f32; images.class_names().len()];
        for label in images.labels() {
            image_counts[label] += 1.0;
        }
        let mut means = vec![vec![0.0_f32; channels]; image_counts.len()];
        let mut labels = images.labels();
        for batch in extract_features(&self.backbone, images, Augmentation::None, 0)? {
            let (features, _) = batch?;
            let pooled = Features::from(features.abs())
                .pooled()
                .try_into_vec_as::<f32>()
                .map_err(|cause| Error::TensorRead { cause: cause.to_string() })?;
            for (row, label) in pooled.chunks(channels).zip(&mut labels) {
                for (mean, value) in means[label].iter_mut().zip(row) {
                    *mean += value / image_counts[label];
                }
            }
        }
        Ok(means)
    }

    /// Creates `directory` atomically, with the backbone and the recognizer in it.
    ///
    /// # Errors
    ///
    /// If `directory` exists and is not empty, or cannot be written.
    pub fn save(&self, directory: impl AsRef<Path>) -> Result<(), Error> {
        let directory = directory.as_ref();
        let directory = std::path::absolute(directory).map_err(Error::from_write(directory))?;
        let parent = directory.parent().unwrap_or(&directory);
        let staging = tempfile::tempdir_in(parent).map_err(Error::from_write(parent))?;

        let record = self.backbone.clone().into_record();
        let weights = record.into_bytes().map_err(Error::from_write(&directory))?;
        let recognizer_path = staging.path().join(RECOGNIZER_FILE);
        self.recognizer.save(&recognizer_path)?;
        let manifest =
            Manifest::new(self.backbone.config(), &weights, &read_model_file(&recognizer_path)?);
        let manifest_json = format!("{:#}\n", serde_json::json!(manifest));
        write_atomically(&staging.path().join(WEIGHTS_FILE), &weights)
            .map_err(Error::from_write(&directory))?;
        write_atomically(&staging.path().join(MANIFEST_FILE), manifest_json.as_bytes())
            .map_err(Error::from_write(&directory))?;
        std::fs::rename(&staging, &directory)
            .map_err(Error::from_file(&directory, "save to a directory that does not exist yet"))
    }

    /// Reads the checksum that identifies the model saved in `directory`.
    pub(crate) fn read_checksum(directory: &Path) -> Result<String, Error> {
        Ok(Manifest::read(&directory.join(MANIFEST_FILE))?.md5)
    }

    /// Loads a `directory` written by [`save`](Self::save) onto any `device`.
    ///
    /// # Errors
    ///
    /// If a file is missing, truncated or modified, or has a newer format version.
    pub fn load(directory: impl AsRef<Path>, device: &Device) -> Result<Self, Error> {
        let directory = directory.as_ref();
        let weights_path = directory.join(WEIGHTS_FILE);
        let recognizer_path = directory.join(RECOGNIZER_FILE);
        let manifest = Manifest::read(&directory.join(MANIFEST_FILE))?;
        let weights = read_model_file(&weights_path)?;
        let actual_md5 =
            Manifest::new(&manifest.config, &weights, &read_model_file(&recognizer_path)?).md5;
        if actual_md5 != manifest.md5 {
            return Err(Error::File {
                path: directory.to_owned(),
                cause: format!("checksum mismatch: expected {}, got {actual_md5}", manifest.md5),
                remedy: "a file is truncated or modified, so copy the directory again",
            });
        }
        let untrained = manifest.config.init(0, &device.clone().without_autodiff());
        let backbone = ModuleRecord::from_bytes(Bytes::from_bytes_vec(weights))
            .and_then(|record| untrained.try_load_record(record))
            .map_err(Error::from_file(&weights_path, LOAD_REMEDY))?;
        Ok(Self { backbone, recognizer: Recognizer::load(recognizer_path, device)? })
    }
}

/// Feature maps and their labels.
type FeatureBatch = (Tensor<4>, Tensor<1, Int>);

fn extract_features<'a>(
    backbone: &'a Backbone,
    images: &Images,
    augmentation: Augmentation,
    seed: u64,
) -> Result<impl Iterator<Item = Result<FeatureBatch, Error>> + use<'a>, Error> {
    let image_size = backbone.config().image_size;
    if images.image_size() != image_size {
        return Err(Error::ImageSizeMismatch { expected: image_size, actual: images.image_size() });
    }
    let batch_size = (INFERENCE_BATCH_PIXELS / (image_size * image_size)).clamp(8, 256);
    let indices = (0..images.len()).collect();
    let batches =
        Batches::new(images, indices, batch_size, augmentation, seed, &backbone.devices()[0]);
    Ok(batches.map(move |batch| -> Result<FeatureBatch, Error> {
        let batch = batch?;
        Ok((backbone.forward(batch.images), batch.labels))
    }))
}

fn drop_labels(batch: Result<FeatureBatch, Error>) -> Result<Tensor<4>, Error> {
    batch.map(|(features, _)| features)
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::data::DatasetError;
    use crate::protocol::Protocol;
    use crate::recipe::{HeadKind, Preset};

    /// At this size a batch has 256 images, so a panic on the last image follows a valid batch.
    const IMAGE_SIZE: usize = 16;
    const IMAGE_COUNT: usize = 260;

    /// With a single class, an untrained head passes the accuracy check.
    fn fit_classifier(train: &Images, held_out: &Images) -> Result<Classifier, Error> {
        let device = Device::flex();
        let recipe = Preset::Small.create_recipe(&Protocol::Cifar10, HeadKind::Linear);
        let architecture = "speedrun-8-8-16".parse().unwrap();
        let backbone =
            BackboneConfig { architecture, image_size: IMAGE_SIZE, has_projection: false }
                .init(0, &device);
        let head = recipe.head_config(backbone.channels(), 1, 0).init(&device)?;
        Classifier::fit(Network { backbone, head }, &recipe, train, held_out, 0)
    }

    #[test]
    fn loader_panic_fails_fitting_and_prediction() {
        let byte_count = IMAGE_COUNT * 3 * IMAGE_SIZE * IMAGE_SIZE;
        let pixels = (0..byte_count).map(|index| (index / 13) as u8).collect();
        let valid =
            Images::from_pixels(IMAGE_SIZE, pixels, vec![0; IMAGE_COUNT], vec!["ramp".into()])
                .unwrap();
        let dangling = valid.with_dangling_last_image();
        for (train, held_out) in [(&dangling, &valid), (&valid, &dangling)] {
            let message = fit_classifier(train, held_out).unwrap_err().to_string();
            assert!(message.contains("the image loader panicked"), "{message}");
        }

        let classifier = fit_classifier(&valid, &valid).unwrap();
        assert_eq!(classifier.predict(&valid).unwrap().len(), IMAGE_COUNT);
        assert_matches!(
            classifier.predict(&dangling),
            Err(Error::Dataset(DatasetError::LoaderPanic { message }))
                if message.contains("out of range")
        );
    }
}
