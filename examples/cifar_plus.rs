//! CIFAR+10 and CIFAR+50: four classes of CIFAR-10 against classes of CIFAR-100.

use std::process::ExitCode;

use clap::Parser;
use cssr_benchmarks::benchmark::{self, FineTuning, Options};
use cssr_benchmarks::protocol::Protocol;

/// CIFAR+10 and CIFAR+50: four classes of CIFAR-10 against classes of CIFAR-100.
#[derive(Parser)]
struct Args {
    /// The number of unknown classes: 10 or 50
    #[arg(long = "unknown", value_name = "UNKNOWN", default_value_t = 10)]
    unknown_class_count: usize,
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let Args { unknown_class_count, options } = Args::parse();
    benchmark::main(&Protocol::CifarPlus { unknown_class_count }, &options, &FineTuning::default())
}
