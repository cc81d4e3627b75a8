//! The command-line options of the benchmarks.

use std::path::PathBuf;

use cssr::DeviceChoice;

use crate::protocol::SplitFamily;
use crate::recipe::{HeadKind, Preset};

/// The options that every benchmark shares.
#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// The directory that contains the dataset [default: CIFAR and SVHN are downloaded]
    #[arg(long = "data", value_name = "DIR")]
    pub data_directory: Option<PathBuf>,
    /// The classifier head
    #[arg(long, value_enum, default_value = "cssr")]
    pub head: HeadKind,
    /// The training recipe [default: fast on a GPU, small on the CPU]
    #[arg(long = "recipe", value_name = "RECIPE", value_enum)]
    pub preset: Option<Preset>,
    /// The family of splits into known and unknown classes
    #[arg(long = "splits", value_name = "SPLITS", value_enum, default_value = "cssr")]
    pub split_family: SplitFamily,
    /// The zero-based index of the split [default: all on a GPU, one on the CPU]
    #[arg(long, value_name = "N|all", value_parser = SplitSelection::parse)]
    pub split: Option<SplitSelection>,
    /// The number of passes over the training images [default: the recipe's]
    #[arg(long)]
    pub epochs: Option<usize>,
    /// Overrides a setting of the recipe, such as gamma=0.3 or architecture=resnet18
    #[arg(long = "set", value_name = "NAME=VALUE")]
    pub overrides: Vec<String>,
    /// Seeds the initial weights, the shuffling and the augmentation
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// auto, cpu, wgpu or cuda
    #[arg(long, default_value_t)]
    pub device: DeviceChoice,
    /// Computes in 32-bit floats instead of on tensor cores
    #[arg(long = "f32")]
    pub uses_f32: bool,
    /// The number of CUDA GPUs that each batch is sharded over
    #[arg(long = "gpus", value_name = "GPUS", default_value_t = 1)]
    pub gpu_count: usize,
    /// The output directory, with a subdirectory for each run's checkpoints, model and report
    #[arg(long = "out", value_name = "DIR", default_value = "runs")]
    pub output_directory: PathBuf,
    /// The minimum interval between checkpoints, which are written at the end of an epoch
    #[arg(long = "checkpoint-every", value_name = "SECONDS", default_value_t = 30)]
    pub checkpoint_interval_seconds: u64,
    /// Evaluates on a tenth of the training set instead of the test set, for tuning
    #[arg(long)]
    pub validation: bool,
    /// Prints one JSON object instead of the table
    #[arg(long)]
    pub json: bool,
}

/// The splits of a family to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplitSelection {
    /// The split with this zero-based index.
    One(usize),
    /// Every split, in order.
    All,
}

impl SplitSelection {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text == "all" {
            Ok(Self::All)
        } else {
            text.parse().map(Self::One).or(Err("expected a split index or `all`"))
        }
    }
}

/// The options for starting from a trained backbone instead of random weights.
#[derive(Debug, Clone, Default, clap::Args)]
#[group(skip)]
#[command(about = None, long_about = None)]
pub struct FineTuning {
    /// The `model` directory of a completed run, whose backbone gets a projection and a new head
    #[arg(long = "backbone", value_name = "DIR")]
    pub model_directory: Option<PathBuf>,
    /// Trains only the projection and the head
    #[arg(long, requires = "model_directory")]
    pub frozen: bool,
}
