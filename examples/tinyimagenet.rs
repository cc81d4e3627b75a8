//! TinyImageNet, with 20 known and 180 unknown classes. It requires --data.

use std::process::ExitCode;

use clap::Parser;
use cssr_benchmarks::benchmark::{self, FineTuning, Options};
use cssr_benchmarks::protocol::Protocol;

/// TinyImageNet, with 20 known and 180 unknown classes. It requires --data.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let args = Args::parse();
    benchmark::main(&Protocol::TinyImageNet, &args.options, &FineTuning::default())
}
