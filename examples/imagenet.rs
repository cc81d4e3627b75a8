//! ImageNet-30, ImageNet, or any class directories in train/ and val/ under --data.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use cssr_benchmarks::benchmark::{self, FineTuning, Options};
use cssr_benchmarks::protocol::Protocol;

/// ImageNet-30, ImageNet, or any class directories in train/ and val/ under --data.
#[derive(Parser)]
struct Args {
    /// The number of known classes, the first by name: 10 for ImageNet-30, 100 for ImageNet
    #[arg(long = "known", value_name = "KNOWN", default_value_t = 10)]
    known_class_count: usize,
    /// A directory of unknown images; every class is then known
    #[arg(long = "unknown", value_name = "DIR", conflicts_with = "known_class_count")]
    unknown_directory: Option<PathBuf>,
    /// The width and height that the images are resized to
    #[arg(long = "side", value_name = "SIDE", default_value_t = 224)]
    image_size: usize,
    #[command(flatten)]
    fine_tuning: FineTuning,
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let Args { known_class_count, unknown_directory, image_size, fine_tuning, options } =
        Args::parse();
    let protocol = Protocol::ImageNet { known_class_count, image_size, unknown_directory };
    benchmark::main(&protocol, &options, &fine_tuning)
}
