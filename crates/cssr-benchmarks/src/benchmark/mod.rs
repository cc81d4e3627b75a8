//! The runner that every benchmark example shares.

mod options;
mod plan;
mod published;
mod results;
mod split;
mod table;

use std::io::Write;
use std::process::ExitCode;

pub use options::{FineTuning, Options, SplitSelection};
use plan::Plan;
pub use results::{BenchmarkResults, SplitResults};
use split::run_split;

use crate::error::Error;
use crate::protocol::Protocol;

/// Trains and evaluates each selected split. A run with the same settings and training images in
/// the output directory is resumed, or only evaluated if it is complete.
///
/// # Errors
///
/// If an option or the data is invalid, or the training fails.
pub fn run(
    protocol: &Protocol,
    options: &Options,
    fine_tuning: &FineTuning,
) -> Result<BenchmarkResults, Error> {
    let plan = Plan::new(protocol, options, fine_tuning)?;
    let splits =
        plan.splits.iter().map(|&split| run_split(&plan, split)).collect::<Result<_, _>>()?;
    Ok(BenchmarkResults::new(&plan, splits))
}

/// The `main` function of a benchmark. It prints the table or the JSON to stdout, and progress and
/// errors to stderr.
pub fn main(protocol: &Protocol, options: &Options, fine_tuning: &FineTuning) -> ExitCode {
    let output = match run(protocol, options, fine_tuning) {
        Ok(results) if options.json => results.to_json().to_string(),
        Ok(results) => results.to_string(),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    };
    writeln!(std::io::stdout(), "{output}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
