//! The `cssr` command.

mod arguments;
mod class_names;
mod column_checks;
mod commands;
mod display;
mod encoder;
mod error;
mod eval_output;
mod evaluator;
mod explanations;
mod fit_summary;
mod image_groups;
mod input;
mod memory;
mod model;
mod output_path;
mod prediction_writer;
mod properties;
mod samples;
mod schema;
mod stderr;
mod table;
mod thumbnails;
mod training_data;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use burn::tensor::Device;
use clap::Parser;
use cssr::Kernels;

use arguments::{Cli, Command};
use error::Error;

fn main() -> ExitCode {
    let stdout = &mut BufWriter::new(io::stdout().lock());
    let result = run_command(Cli::parse(), stdout);
    let flush_result = stdout.flush().map_err(Error::Stdout);
    match result.and(flush_result) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader closed the pipe early, as `head` does.
        Err(Error::Stdout(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            stderr::print_diagnostic("error", &error);
            error.exit_code().into()
        }
    }
}

fn run_command(
    Cli { command, device, precision }: Cli,
    stdout: &mut impl Write,
) -> Result<(), Error> {
    Kernels::from(precision).set_default();
    let open_device = || -> Result<Device, Error> {
        let (device, skipped_devices) = device.open_with_diagnostics()?;
        skipped_devices.iter().for_each(|error| stderr::print_diagnostic("note", error));
        Ok(device)
    };
    match command {
        Command::Fit(args) => commands::fit::run(&args, &open_device()?, stdout),
        Command::Predict(args) => commands::predict::run(&args, &open_device()?, stdout),
        Command::Eval(args) => commands::eval::run(&args, &open_device()?, stdout),
        Command::Calibrate(args) => commands::calibrate::run(&args, &open_device()?, stdout),
        Command::Update(args) => commands::update::run(&args, &open_device()?, stdout),
        Command::Monitor(args) => commands::monitor::run(&args, &open_device()?, stdout),
        Command::Discover(args) => commands::discover::run(&args, &open_device()?, stdout),
        Command::Embed(args) => commands::embed::run(&args, &open_device()?, stdout),
        Command::Metrics(args) => commands::metrics::run(&args, stdout),
        Command::Inspect(args) => commands::inspect::run(&args, stdout),
    }
}
