//! CIFAR-10, with six known and four unknown classes.

use std::process::ExitCode;

use clap::Parser;
use cssr_benchmarks::benchmark::{self, FineTuning, Options};
use cssr_benchmarks::protocol::Protocol;

/// CIFAR-10, with six known and four unknown classes.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let args = Args::parse();
    benchmark::main(&Protocol::Cifar10, &args.options, &FineTuning::default())
}
