//! `cssr eval`.

use std::io::Write;
use std::path::Path;

use burn::tensor::Device;
use cssr::metrics::{Evaluation, Metrics};
use cssr_cli::files::GroupSource;
use cssr_report::{Report, Thumbnail};
use cssr_vision::data::Split;

use crate::arguments::EvalArgs;
use crate::encoder::InputKind;
use crate::error::Error;
use crate::eval_output::{build_json, write_mistakes, write_tables};
use crate::evaluator::Evaluator;
use crate::input::Input;
use crate::model::Model;
use crate::output_path::{check_extension, write_file};
use crate::properties::list_properties;
use crate::stderr::print_diagnostic;
use crate::thumbnails::{get_file_name, load_thumbnail};

pub fn run(args: &EvalArgs, device: &Device, writer: &mut impl Write) -> Result<(), Error> {
    let data = &args.data;
    let mut model = Model::load(&args.model, device)?;
    args.accept.iter().try_for_each(|&rate| model.recognizer.set_accept_rate(rate))?;
    args.report
        .iter()
        .try_for_each(|path| check_extension(path, "an .html file", &["html", "htm"]))?;

    let input = model.open_labeled(&data.path, &data.options, Split::Test, GroupSource::Ignored)?;
    let kind = input.kind();
    let mut evaluator = Evaluator::new(&model);
    if let Input::Images(images) = &input {
        evaluator
            .check_class_names(images.labels.chunk_by(PartialEq::eq).map(|group| &group[0]))?;
    }
    let encoder = model.prepare_input(&input)?;
    if !args.no_baselines {
        evaluator.enable_baselines()?;
    }
    // Each sample's text, or the path of its image.
    let mut contents = Vec::new();
    input.stream_readable(encoder, data.options.skip_unreadable, |batch| {
        contents.extend(if kind == InputKind::Images { batch.ids } else { batch.texts });
        evaluator.add_batch(batch.values, &batch.labels)
    })?;
    if kind != InputKind::Images {
        evaluator.check_class_names(evaluator.class_counts.keys())?;
    }

    let evaluation = evaluator.evaluate_model()?;
    let has_unknowns = evaluation.check_has_unknowns().is_ok();
    if !has_unknowns {
        let message = "the data has no unknown samples, so the AUROC is undefined; add a class \
                       that the model lacks, or run `cssr fit --estimate`";
        print_diagnostic("note", &message);
    }
    let baselines = if has_unknowns { evaluator.evaluate_baselines()? } else { Vec::new() };
    if let Some(report_path) = &args.report
        && has_unknowns
    {
        let load_sample = |index: usize| {
            contents.get(index).map(|content| load_thumbnail(kind, content, content))
        };
        let html = render_report(&model, &data.path, &evaluation, &baselines, load_sample)?;
        write_file(report_path, html.as_bytes())?;
    }
    if args.json {
        writeln!(writer, "{}", build_json(&evaluator, &evaluation, &baselines))?;
    } else {
        write_tables(writer, &evaluator, &evaluation, &baselines)?;
        if kind == InputKind::Text {
            write_mistakes(writer, &evaluator, &evaluation, &contents)?;
        }
    }
    if let Some(report_path) = &args.report
        && !has_unknowns
    {
        return Err(Error::ReportRequiresUnknowns { path: report_path.clone() });
    }
    Ok(())
}

/// A report may be shared, so it omits the directories above the data, the model and the backbone.
fn render_report(
    model: &Model,
    data_path: &Path,
    evaluation: &Evaluation,
    baselines: &[(String, Metrics)],
    load_sample: impl FnMut(usize) -> Option<Thumbnail>,
) -> Result<String, cssr_report::Error> {
    let recognizer = &model.recognizer;
    let title = format!("{} on {}", get_file_name(&model.path), get_file_name(data_path));
    let mut report =
        Report::new(&title, recognizer.class_names(), evaluation, recognizer.threshold().value());
    for (name, value) in list_properties(model) {
        let value = match name {
            "backbone" if Path::new(&value).is_absolute() => get_file_name(Path::new(&value)),
            "backbone" | "input" | "head" | "scores" => value,
            _ => continue,
        };
        report = report.with_property(name, value);
    }
    for (name, metrics) in baselines {
        report = report.with_comparison(name, *metrics);
    }
    report.with_thumbnails(load_sample).render()
}
