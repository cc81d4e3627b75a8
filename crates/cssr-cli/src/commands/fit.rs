//! `cssr fit`.

use std::io::{self, Write};

use burn::tensor::Device;
use cssr::{Estimate, Recognizer};

use crate::arguments::FitArgs;
use crate::display::{
    COMPARED_ACCEPT_RATES, escape_control_chars, format_names, format_path, format_percent,
};
use crate::error::Error;
use crate::fit_summary::write_fit_summary;
use crate::model::Model;
use crate::output_path::check_model_path;
use crate::stderr::create_progress_bar;
use crate::table::write_table;
use crate::training_data::TrainingData;

/// Beyond either limit the baselines would take most of the time and of the file. `eval` then fits them.
const MAX_BASELINE_CHANNELS: usize = 1024;
const MAX_BASELINE_CLASS_COUNT: usize = 256;

pub fn run(args: &FitArgs, device: &Device, writer: &mut impl Write) -> Result<(), Error> {
    check_model_path(&args.output)?;
    let data = TrainingData::load(args, device)?;
    let has_baselines = data.schema.channels <= MAX_BASELINE_CHANNELS
        && data.class_count <= MAX_BASELINE_CLASS_COUNT;

    let progress_bar = create_progress_bar("Fitting", Some(100));
    let report_progress = |fraction: f64| progress_bar.set_position((100.0 * fraction) as u64);
    let mut recognizer = data.config.clone().with_baselines(has_baselines).fit_dataset(
        &data.dataset,
        device,
        report_progress,
    )?;
    Model::attach_metadata(&mut recognizer, data.identity.as_ref(), &data.schema);
    recognizer.save(&args.output)?;
    let estimate = args.estimate.then(|| {
        progress_bar.reset();
        progress_bar.set_message("Estimating the AUROC");
        data.config.estimate_dataset(&data.dataset, device, report_progress)
    });
    drop(progress_bar);

    // The model is saved, so its summary is printed even if the estimate failed.
    writeln!(writer, "Wrote {}", format_path(&args.output))?;
    write_summary(writer, &recognizer, &data)?;
    if let Some(estimate) = estimate {
        write_estimate(writer, &estimate?)?;
    }
    Ok(())
}

fn write_summary(
    writer: &mut impl Write,
    recognizer: &Recognizer,
    data: &TrainingData,
) -> io::Result<()> {
    writeln!(
        writer,
        "{} samples of dimension {}, in the classes {}",
        data.sample_count,
        data.schema.channels,
        escape_control_chars(&format_names(recognizer.class_names()))
    )?;
    if let Some(column_names) = &data.schema.columns {
        let names = format_names(column_names);
        writeln!(writer, "The features are the columns {}", escape_control_chars(&names))?;
    }
    write_fit_summary(writer, recognizer)
}

fn write_estimate(writer: &mut impl Write, estimate: &Estimate) -> io::Result<()> {
    let mut rows = vec![["left out", "AUROC", "rejected %"].map(String::from).to_vec()];
    rows.extend(estimate.folds.iter().map(|fold| {
        vec![
            format_names(&fold.left_out),
            format_percent(fold.auroc),
            format_percent(fold.unknown_rejected),
        ]
    }));
    writeln!(writer)?;
    write_table(writer, 1, &rows)?;
    writeln!(
        writer,
        "\nEstimated AUROC: {}, for unknowns that differ from the known classes as much as those \
         differ from each other.",
        format_percent(estimate.auroc())
    )?;
    let mut rows = vec![["--accept", "rejected %"].map(String::from).to_vec()];
    rows.extend(
        COMPARED_ACCEPT_RATES.map(|rate| {
            vec![rate.to_string(), format_percent(estimate.compute_rejected_rate(rate))]
        }),
    );
    writeln!(writer)?;
    write_table(writer, 1, &rows)
}
