//! `cssr monitor`.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use burn::tensor::Device;
use cssr::DriftMonitor;
use cssr::scores::Threshold;
use serde_json::json;

use crate::arguments::MonitorArgs;
use crate::display::format_percent;
use crate::error::Error;
use crate::input::print_failures;
use crate::model::Model;
use crate::output_path::{check_output_path, write_file};
use crate::stderr::print_diagnostic;

pub fn run(args: &MonitorArgs, device: &Device, writer: &mut impl Write) -> Result<(), Error> {
    let model = Model::load(&args.model, device)?;
    let threshold = model.recognizer.threshold();
    let saved_monitor =
        args.state.as_deref().map(|path| load_state(path, threshold)).transpose()?.flatten();
    let mut monitor = match (saved_monitor, args.false_alarm) {
        (Some(monitor), Some(probability)) if probability != monitor.false_alarm_probability() => {
            return Err(Error::FalseAlarmMismatch {
                saved: monitor.false_alarm_probability(),
                actual: probability,
            });
        }
        (Some(monitor), _) => monitor,
        (None, probability) => DriftMonitor::new(
            threshold,
            probability.unwrap_or(DriftMonitor::DEFAULT_FALSE_ALARM_PROBABILITY),
        )?,
    };

    let mut unreadable_count = 0;
    model.stream_inputs(&args.inputs, |embedded, progress_bar| {
        unreadable_count += print_failures(&embedded.failures, progress_bar);
        let predictions = model.recognizer.predict(model.create_tensor(embedded.batch.values))?;
        for (prediction, id) in predictions.iter().zip(&embedded.batch.ids) {
            let had_alarm = monitor.first_alarm_index().is_some();
            // The stream may never end, so the alarm is printed at once.
            if monitor.observe(prediction.p_value) && !had_alarm {
                progress_bar.suspend(|| {
                    print_diagnostic("alarm", &format!("drift detected at the sample {id}"))
                });
            }
        }
        Ok(())
    })?;
    if let Some(path) = &args.state {
        write_file(path, json!(monitor).to_string().as_bytes())?;
    }
    write_result(writer, &monitor, threshold, args.json)?;
    Error::check_all_readable(unreadable_count)
}

/// Returns `None` if there is no state yet.
fn load_state(path: &Path, threshold: &Threshold) -> Result<Option<DriftMonitor>, Error> {
    let bytes = match std::fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        result => result.map_err(|cause| Error::Write { path: path.into(), cause })?,
    };
    let monitor = serde_json::from_slice::<DriftMonitor>(&bytes).ok();
    check_output_path(path, "the state of a monitor", || monitor.is_some())?;
    monitor.iter().try_for_each(|monitor| monitor.check_threshold(threshold))?;
    Ok(monitor)
}

fn write_result(
    writer: &mut impl Write,
    monitor: &DriftMonitor,
    threshold: &Threshold,
    is_json: bool,
) -> io::Result<()> {
    let expected_rate = 1.0 - threshold.accept_rate();
    if is_json {
        let object = json!({
            "drift_detected": monitor.first_alarm_index().is_some(),
            "first_alarm_index": monitor.first_alarm_index(),
            "rejected_rate": monitor.rejected_rate(),
            "samples": monitor.sample_count(),
            "false_alarm_probability": monitor.false_alarm_probability(),
        });
        return writeln!(writer, "{object}");
    }
    match monitor.first_alarm_index() {
        Some(index) => writeln!(writer, "Drift detected at sample {index}, counting from 0.")?,
        None => writeln!(writer, "No drift detected.")?,
    }
    writeln!(
        writer,
        "{}% of {} samples were rejected; without drift, {}% would be. The false-alarm probability is {}.",
        format_percent(monitor.rejected_rate()),
        monitor.sample_count(),
        format_percent(expected_rate),
        monitor.false_alarm_probability()
    )
}
