//! `cssr predict`.

use std::io::Write;

use burn::tensor::Device;
use cssr::{ClassProbability, Prediction};
use cssr_cli::files::{is_sample_file, is_text_file};

use crate::arguments::PredictArgs;
use crate::encoder::InputKind;
use crate::error::Error;
use crate::explanations::ExplanationWriter;
use crate::input::{Embedded, Input, print_failures};
use crate::model::Model;
use crate::prediction_writer::{Layout, PredictionWriter, Record};

pub fn run(args: &PredictArgs, device: &Device, writer: &mut impl Write) -> Result<(), Error> {
    let mut model = Model::load(&args.model, device)?;
    args.accept.iter().try_for_each(|&rate| model.recognizer.set_accept_rate(rate))?;
    let class_names = model.recognizer.class_names();
    let layout = Layout {
        format: args.format,
        top_k: args.top_k.map_or(0, |count| count.get().min(class_names.len())),
        has_text: model.kind() == InputKind::Text,
        // Only images produce error rows.
        has_errors: model.kind() == InputKind::Images
            && args
                .inputs
                .paths
                .iter()
                .any(|path| path.is_dir() || !is_sample_file(path) || is_text_file(path)),
    };
    let mut writer = PredictionWriter::new(writer, layout, class_names);
    let mut explanations = args
        .explain
        .as_deref()
        .map(|directory| ExplanationWriter::create(&model, directory))
        .transpose()?;
    let mut unreadable_count = 0;
    for input in model.open_inputs(&args.inputs)? {
        let input = input?;
        let encoder = model.prepare_input(&input)?;
        if let Input::Images(images) = &input {
            writer.widen_id_column(images.paths.iter().map(|path| path.to_string_lossy()));
        }
        input.stream(encoder, |Embedded { mut batch, failures }, progress_bar| {
            let values = if explanations.is_some() {
                batch.values.clone()
            } else {
                std::mem::take(&mut batch.values)
            };
            let results = predict_batch(&model, values, layout.top_k)?;
            if let Some(explanations) = &mut explanations {
                explanations.add_batch(&batch, results.iter().map(|(prediction, _)| prediction))?;
            }
            let mut records: Vec<_> = (results.iter().enumerate())
                .map(|(row, (prediction, top_classes))| {
                    Record::new(
                        &batch.ids[row],
                        batch.texts.get(row),
                        prediction,
                        top_classes,
                        class_names,
                    )
                })
                .collect();
            for failure in failures.iter().rev() {
                records.insert(
                    failure.position,
                    Record::from_error(&failure.id, failure.error.to_string()),
                );
            }
            unreadable_count += print_failures(&failures, progress_bar);
            Ok(progress_bar.suspend(|| writer.write_records(&records))?)
        })?;
    }
    explanations.map_or(Ok(()), ExplanationWriter::finish)?;
    Error::check_all_readable(unreadable_count)
}

fn predict_batch(
    model: &Model,
    values: Vec<f32>,
    top_k: usize,
) -> Result<Vec<(Prediction, Vec<ClassProbability>)>, Error> {
    let embeddings = model.create_tensor(values);
    if top_k == 0 {
        return Ok(model
            .recognizer
            .predict(embeddings)?
            .into_iter()
            .map(|prediction| (prediction, Vec::new()))
            .collect());
    }
    let results = model.recognizer.predict_top_k(embeddings, top_k)?;
    Ok(results.into_iter().map(|result| (result.prediction, result.top_classes)).collect())
}
