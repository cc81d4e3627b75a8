//! 15 known classes of CIFAR-100 against 15 to 85 unknown classes.

use std::process::ExitCode;

use clap::Parser;
use cssr_benchmarks::benchmark::{self, FineTuning, Options};
use cssr_benchmarks::protocol::Protocol;

/// 15 known classes of CIFAR-100 against 15 to 85 unknown classes.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let args = Args::parse();
    benchmark::main(&Protocol::Openness, &args.options, &FineTuning::default())
}
