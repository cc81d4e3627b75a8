//! Out-of-distribution detection: all of CIFAR-10 against another dataset.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use cssr_benchmarks::benchmark::{self, FineTuning, Options};
use cssr_benchmarks::protocol::{Outliers, Protocol};

/// Out-of-distribution detection: all of CIFAR-10 against another dataset.
#[derive(Parser)]
struct Args {
    /// The unknown images: cifar100, svhn, or a directory
    #[arg(long, default_value = "cifar100")]
    against: PathBuf,
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let outliers = match args.against.to_str() {
        Some("cifar100") => Outliers::Cifar100,
        Some("svhn") => Outliers::Svhn,
        _ => Outliers::Directory(args.against),
    };
    benchmark::main(&Protocol::Ood { outliers }, &args.options, &FineTuning::default())
}
