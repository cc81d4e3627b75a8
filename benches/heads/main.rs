//! The default head against a linear head, on models of stock Burn layers with stock optimizers.
//!
//! ```sh
//! cargo bench --bench heads -- --data DIR [--model plain,residual] [--seeds 3]
//! ```
//!
//! `DIR` contains `cifar-10-batches-bin`, `trashnet` with one directory per class, and
//! `banking77` with `train.csv` and `test.csv`, whose columns are `text` and `label`.

mod convolutional;
mod data;
mod evaluation;
mod models;
mod resnet;
mod table;
mod training;

use std::error::Error;
use std::path::PathBuf;

use burn::tensor::Device;
use clap::{Parser, ValueEnum};
use cssr::{CssrHeadConfig, DeviceChoice, HeadConfig, LinearHeadConfig};

use convolutional::{create_plain_network, create_residual_network};
use data::{Dataset, TrashNet, load_banking77, load_cifar10};
use evaluation::{Measurement, measure_cssr, measure_linear};
use models::{Backbone, Perceptron, Transformer};
use resnet::ResNet18;
use training::{Optimizer, Schedule, train_network};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
struct Args {
    /// The directory that contains the three datasets
    #[arg(long = "data", value_name = "DIR")]
    data_directory: PathBuf,
    /// The models to run [default: all]
    #[arg(long = "model", value_enum, value_delimiter = ',')]
    models: Vec<Model>,
    /// The number of seeds, each with its own split into known and unknown classes
    #[arg(long = "seeds", default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=3))]
    seed_count: u64,
    /// auto, cpu, wgpu or cuda
    #[arg(long, default_value = "cpu")]
    device: DeviceChoice,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Model {
    Plain,
    Residual,
    Transformer,
    Mlp,
    Resnet18,
}

impl Model {
    /// A short schedule and a longer one, with different optimizers.
    fn list_schedules(self) -> [Schedule; 2] {
        use Optimizer::{Adam, Sgd};
        let schedules = match self {
            Self::Plain => [(Adam, 1e-3, 3, false), (Sgd, 0.05, 8, true)],
            Self::Residual => [(Sgd, 0.03, 2, true), (Adam, 2e-3, 6, true)],
            Self::Transformer => [(Adam, 1e-3, 8, false), (Sgd, 0.1, 20, true)],
            Self::Mlp => [(Sgd, 0.03, 8, false), (Adam, 1e-3, 30, true)],
            Self::Resnet18 => [(Adam, 3e-4, 1, true), (Sgd, 0.02, 3, true)],
        };
        schedules.map(|(optimizer, learning_rate, epochs, has_decay)| Schedule {
            optimizer,
            learning_rate,
            epochs,
            has_decay,
        })
    }
}

/// Trains both heads with each schedule, from the same initial backbone and on the same batches.
fn compare_heads<B: Backbone>(
    model: Model,
    dataset: &Dataset,
    create_backbone: impl Fn(&Device) -> B,
    seed: u64,
    device: &Device,
) -> Result<Vec<Measurement>> {
    let compare = |schedule: Schedule| -> Result<Measurement> {
        let train = |create_head: &dyn Fn(usize) -> HeadConfig| -> Result<_> {
            device.seed(seed);
            let device = device.clone().autodiff();
            let backbone = create_backbone(&device);
            let head = create_head(backbone.channels()).init(&device)?;
            // Burn samples a layer's weights on first use, after the head has advanced the generator.
            device.seed(seed);
            Ok(train_network(backbone, head, &dataset.train, schedule, seed))
        };
        let class_count = dataset.class_count;
        let linear =
            train(&|channels| HeadConfig::Linear(LinearHeadConfig::new(channels, class_count)))?;
        let cssr = train(&|channels| HeadConfig::Cssr(CssrHeadConfig::new(channels, class_count)))?;
        let measurement = Measurement {
            row_name: format!("{model:?}, {:?}, {} epochs", schedule.optimizer, schedule.epochs),
            linear: measure_linear(&linear, dataset)?,
            cssr: measure_cssr(&cssr, dataset)?,
        };
        eprintln!("seed {seed}: {measurement:.1?}");
        Ok(measurement)
    };
    model.list_schedules().into_iter().map(compare).collect()
}

fn run(args: &Args) -> Result<()> {
    let device = &args.device.open()?;
    let root = &args.data_directory;
    let models = if args.models.is_empty() { Model::value_variants() } else { &args.models };
    let mut pretrained = None;
    if models.contains(&Model::Mlp) || models.contains(&Model::Resnet18) {
        let resnet = ResNet18::load(device)?;
        pretrained =
            Some((TrashNet::load(&root.join("trashnet"), device)?.map(&resnet.stem), resnet));
    }
    let mut measurements = Vec::new();
    for &model in models {
        let mut pooled = None;
        for seed in 0..args.seed_count {
            measurements.extend(match (model, &pretrained) {
                (Model::Plain, _) => {
                    let dataset = load_cifar10(root, seed, device)?;
                    compare_heads(model, &dataset, create_plain_network, seed, device)?
                }
                (Model::Residual, _) => {
                    let dataset = load_cifar10(root, seed, device)?;
                    compare_heads(model, &dataset, create_residual_network, seed, device)?
                }
                (Model::Transformer, _) => {
                    let dataset = load_banking77(&root.join("banking77"), seed, device)?;
                    compare_heads(model, &dataset, Transformer::new, seed, device)?
                }
                (Model::Mlp, Some((images, resnet))) => {
                    let pooled =
                        pooled.get_or_insert_with(|| images.map(&resnet.last_stage).pool());
                    compare_heads(model, &pooled.split(seed), Perceptron::new, seed, device)?
                }
                (Model::Resnet18, Some((images, resnet))) => {
                    let create_backbone = |device: &Device| resnet.fork_last_stage(device);
                    compare_heads(model, &images.split(seed), create_backbone, seed, device)?
                }
                (Model::Mlp | Model::Resnet18, None) => unreachable!("the ResNet was loaded above"),
            });
        }
    }
    table::print_tables(&measurements);
    Ok(())
}

fn main() {
    if let Err(error) = run(&Args::parse()) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
