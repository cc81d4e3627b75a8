//! SVHN, with six known and four unknown digits.

use std::process::ExitCode;

use clap::Parser;
use cssr_benchmarks::benchmark::{self, FineTuning, Options};
use cssr_benchmarks::protocol::Protocol;

/// SVHN, with six known and four unknown digits.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let args = Args::parse();
    benchmark::main(&Protocol::Svhn, &args.options, &FineTuning::default())
}
