//! The datasets, as tensors. Each seed has its own known classes.

use std::collections::HashMap;
use std::path::Path;

use burn::tensor::{Device, Distribution, Int, Tensor, TensorData};
use cssr::UNKNOWN;
use cssr_benchmarks::augment::Augmentation;
use cssr_benchmarks::data::Images;
use cssr_benchmarks::protocol::{Protocol, SplitFamily};
use cssr_vision::data::Listing;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::Result;
use crate::convolutional::ConvolutionalNetwork;

pub const SEQUENCE_LENGTH: usize = 20;
pub const VOCABULARY_SIZE: usize = 1200;
pub const PADDING_TOKEN: usize = 0;
const RARE_WORD_TOKEN: usize = 1;
pub const INFERENCE_BATCH_SIZE: usize = 128;
/// The number of test images of each kind of noise.
const NOISE_IMAGE_COUNT: usize = 100;

#[derive(Clone)]
pub struct Samples {
    pub inputs: Tensor<4>,
    pub labels: Tensor<1, Int>,
}

impl Samples {
    fn new(inputs: Tensor<4>, labels: &[i64]) -> Self {
        Self { labels: Tensor::from_data(labels, &inputs.device()), inputs }
    }

    pub fn len(&self) -> usize {
        self.labels.dims()[0]
    }

    pub fn select(&self, indices: &[usize]) -> Self {
        let indices: Vec<_> = indices.iter().map(|&index| index as i32).collect();
        let indices = Tensor::<1, Int>::from_data(&indices[..], &self.labels.device());
        Self {
            inputs: self.inputs.clone().select(0, indices.clone()),
            labels: self.labels.clone().select(0, indices),
        }
    }
}

pub struct Dataset {
    pub class_count: usize,
    pub train: Samples,
    /// A tenth of the known training samples, for the threshold.
    pub held_out: Samples,
    /// An unknown has the label [`UNKNOWN`].
    pub test: Samples,
    /// Uniform noise, Gaussian noise and flat colours to test on, then the negatives. Empty for text.
    pub blank_inputs: Vec<Tensor<4>>,
}

impl Dataset {
    /// Drops the unknowns of `train`, and holds some of the rest out.
    fn new(train: &Samples, test: Samples, blank_inputs: Vec<Tensor<4>>) -> Self {
        let labels: Vec<i64> = train.labels.to_data().iter().collect();
        let mut known: Vec<_> =
            (0..labels.len()).filter(|&index| labels[index] != UNKNOWN).collect();
        known.shuffle(&mut SmallRng::seed_from_u64(0));
        let (held_out, training) = known.split_at(known.len() / 10);
        let class_count = labels.iter().fold(0, |count, label| count.max(label + 1)) as usize;
        Self {
            class_count,
            train: train.select(training),
            held_out: train.select(held_out),
            test,
            blank_inputs,
        }
    }
}

fn upload_images(images: &Images, device: &Device) -> Result<Tensor<4>> {
    let indices: Vec<_> = (0..images.len()).collect();
    let shape = [images.len(), 3, images.image_size(), images.image_size()];
    Ok(Tensor::from_data(
        TensorData::new(Augmentation::None.create_batch(images, &indices, 0)?, shape),
        device,
    ))
}

fn create_blank_inputs(size: usize, device: &Device) -> Result<Vec<Tensor<4>>> {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut sample_images = |distribution, sampled_size| {
        let shape = [NOISE_IMAGE_COUNT, 3, sampled_size, sampled_size];
        let pixels = Tensor::<4>::from_data(
            TensorData::random::<f32, _, _>(shape, distribution, &mut rng),
            device,
        );
        (pixels.clamp(0.0, 1.0).expand([NOISE_IMAGE_COUNT, 3, size, size]) - 0.5) / 0.25
    };

    Ok(vec![
        sample_images(Distribution::Default, size),
        sample_images(Distribution::Normal(0.5, 0.25), size),
        sample_images(Distribution::Default, 1),
        upload_images(&Images::generate_blank(size)?, device)?,
    ])
}

/// 6,000 training images of a `cssr` split, and 3,000 test images.
pub fn load_cifar10(root: &Path, seed: u64, device: &Device) -> Result<Dataset> {
    let task = Protocol::Cifar10.load(Some(root), SplitFamily::Cssr, seed as usize)?;
    let [train, known, unknown] = [
        task.train.subsample_per_class(6000),
        task.known.subsample_per_class(1800),
        task.unknown.subsample_per_class(1200),
    ];
    let list_labels =
        |images: &Images| images.labels().map(|label| label as i64).collect::<Vec<_>>();
    let test_labels = [list_labels(&known), vec![UNKNOWN; unknown.len()]].concat();
    let test_inputs =
        Tensor::cat(vec![upload_images(&known, device)?, upload_images(&unknown, device)?], 0);
    Ok(Dataset::new(
        &Samples::new(upload_images(&train, device)?, &list_labels(&train)),
        Samples::new(test_inputs, &test_labels),
        create_blank_inputs(32, device)?,
    ))
}

/// The images at 96 px, or features of them.
pub struct TrashNet {
    /// The photos, then the blank inputs of a [`Dataset`].
    inputs: Vec<Tensor<4>>,
    classes: Vec<usize>,
}

impl TrashNet {
    pub fn load(directory: &Path, device: &Device) -> Result<Self> {
        let images = Images::from_listing(Listing::from_class_directories(directory)?, 96)?;
        let inputs =
            [vec![upload_images(&images, device)?], create_blank_inputs(96, device)?].concat();
        Ok(Self { inputs, classes: images.labels().collect() })
    }

    pub fn map(&self, network: &ConvolutionalNetwork) -> Self {
        let forward = |inputs: &Tensor<4>| {
            let batches = inputs.clone().split(INFERENCE_BATCH_SIZE, 0).into_iter();
            Tensor::cat(batches.map(|batch| network.forward(batch)).collect(), 0)
        };
        Self { inputs: self.inputs.iter().map(forward).collect(), classes: self.classes.clone() }
    }

    pub fn pool(self) -> Self {
        Self {
            inputs: self.inputs.into_iter().map(|maps| maps.mean_dims(&[2, 3])).collect(),
            ..self
        }
    }

    /// Two consecutive classes are unknown, and every third image is a test image.
    pub fn split(&self, seed: u64) -> Dataset {
        let get_label = |&class: &usize| match (class + 2 * seed as usize) % 6 {
            label @ 0..4 => label as i64,
            _ => UNKNOWN,
        };
        let labels: Vec<_> = self.classes.iter().map(get_label).collect();
        let samples = Samples::new(self.inputs[0].clone(), &labels);
        let (test, train): (Vec<_>, Vec<_>) = (0..labels.len()).partition(|index| index % 3 == 0);
        Dataset::new(&samples.select(&train), samples.select(&test), self.inputs[1..].to_vec())
    }
}

/// Words as tokens. A random quarter of the intents is known.
pub fn load_banking77(directory: &Path, seed: u64, device: &Device) -> Result<Dataset> {
    let read_rows = |name: &str| -> Result<Vec<(Vec<String>, String)>> {
        let mut rows = Vec::new();
        for row in csv::Reader::from_path(directory.join(name))?.deserialize() {
            let (text, label): (String, String) = row?;
            let words = text.split(|character: char| !character.is_alphanumeric());
            rows.push((
                words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect(),
                label,
            ));
        }
        Ok(rows)
    };
    let train = read_rows("train.csv")?;
    let mut intents: Vec<_> = train.iter().map(|(_, label)| label).collect();
    intents.sort();
    intents.dedup();
    intents.shuffle(&mut SmallRng::seed_from_u64(seed));
    intents.truncate(intents.len() / 4);

    // A word gets a token at its second use in the known intents.
    let mut use_counts = HashMap::new();
    let mut tokens = HashMap::new();
    for word in
        train.iter().filter(|(_, label)| intents.contains(&label)).flat_map(|(words, _)| words)
    {
        let use_count = use_counts.entry(word).and_modify(|count| *count += 1).or_insert(1);
        if *use_count == 2 && tokens.len() + 2 < VOCABULARY_SIZE {
            tokens.insert(word, tokens.len() + 2);
        }
    }
    let encode_rows = |rows: &[(Vec<String>, String)]| {
        let mut values = vec![PADDING_TOKEN as f32; rows.len() * SEQUENCE_LENGTH];
        for (sequence, (words, _)) in values.chunks_mut(SEQUENCE_LENGTH).zip(rows) {
            for (value, word) in sequence.iter_mut().zip(words) {
                *value = *tokens.get(word).unwrap_or(&RARE_WORD_TOKEN) as f32;
            }
        }
        let find_label = |label| intents.iter().position(|&intent| intent == label);
        let labels: Vec<_> = rows
            .iter()
            .map(|(_, label)| find_label(label).map_or(UNKNOWN, |class| class as i64))
            .collect();
        let inputs = TensorData::new(values, [rows.len(), SEQUENCE_LENGTH, 1, 1]);
        Samples::new(Tensor::from_data(inputs, device), &labels)
    };
    Ok(Dataset::new(&encode_rows(&train), encode_rows(&read_rows("test.csv")?), Vec::new()))
}
