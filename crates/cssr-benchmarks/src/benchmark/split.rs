//! Trains and evaluates one split, and writes its report.

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use burn::tensor::Device;
use cssr::Prediction;
use cssr::metrics::Evaluation;
use cssr::scores::{ScorerFitter, Threshold};
use cssr_pretrained::write_atomically;
use cssr_report::{Report, Thumbnail};
use cssr_vision::Backbone;

use super::plan::{Plan, format_option_value};
use super::results::{REPORT_FILE, SplitResults, create_samples};
use crate::augment::Augmentation;
use crate::batches::Batches;
use crate::classifier::{ACCEPT_RATE, Classifier};
use crate::data::Images;
use crate::error::Error;
use crate::network::Network;
use crate::protocol::Task;
use crate::train::Training;

/// The fraction of the training images that is held out to calibrate the threshold.
const MIN_HELD_OUT_FRACTION: f64 = 0.02;
/// A small dataset holds out at least this many images, and one per class.
const MIN_HELD_OUT_COUNT: usize = 100;
/// Takes precedence over [`MIN_HELD_OUT_COUNT`].
const MAX_HELD_OUT_FRACTION: f64 = 0.5;
/// The number of test images that the report's mean activations are estimated from.
const MAX_ACTIVATION_IMAGE_COUNT: usize = 1000;
/// The approximate number of pixels that the whitening layer is fitted on.
const WHITENING_PIXEL_COUNT: usize = 1 << 19;

pub fn run_split(plan: &Plan, split: usize) -> Result<SplitResults, Error> {
    let start_time = Instant::now();
    let task = plan.load_task(split)?;
    let settings = plan.collect_settings(split, &task)?;
    let run_directory = plan.get_run_directory(split, &settings);
    let model_directory = run_directory.join("model");
    eprintln!(
        "{}, split {split}: {} training images, in {}",
        plan.protocol.name(),
        task.train.len(),
        run_directory.display()
    );
    let was_trained = model_directory.exists();
    let classifier = if was_trained {
        eprintln!("Evaluating the existing model.");
        Classifier::load(&model_directory, &plan.devices[0])?
    } else {
        let checkpoint_directory = run_directory.join("checkpoints");
        let classifier = train_classifier(plan, &task, &checkpoint_directory)?;
        write_text_file(&run_directory.join("settings.json"), &format!("{settings:#}\n"))?;
        classifier.save(&model_directory)?;
        std::fs::remove_dir_all(&checkpoint_directory)
            .map_err(Error::from_write(&checkpoint_directory))?;
        classifier
    };

    let mut predictions = classifier.predict(&task.known)?;
    predictions.extend(classifier.predict(&task.unknown)?);
    let mut results = SplitResults::new(
        plan.protocol,
        split,
        &task,
        &classifier.recognizer,
        &predictions,
        run_directory,
    )?;
    let html = render_report(plan, &task, &classifier, &predictions, &results)?;
    write_text_file(&results.run_directory.join(REPORT_FILE), &html)?;
    results.elapsed_seconds = (!was_trained).then(|| start_time.elapsed().as_secs_f64());
    Ok(results)
}

fn train_classifier(
    plan: &Plan,
    task: &Task,
    checkpoint_directory: &Path,
) -> Result<Classifier, Error> {
    let recipe = &plan.recipe;
    let seed = plan.options.seed;
    let class_count = task.train.class_names().len();
    let held_out_fraction = (MIN_HELD_OUT_COUNT.max(class_count) as f64 / task.train.len() as f64)
        .clamp(MIN_HELD_OUT_FRACTION, MAX_HELD_OUT_FRACTION);
    // A fixed seed, so that a backbone from another run was not trained on these images either.
    let (train, held_out) = task.train.hold_out(held_out_fraction, 0);
    let mut backbone = plan.create_backbone(task)?;
    let head = recipe.head_config(backbone.channels(), class_count, seed).init(&plan.devices[0])?;
    // Fails before the training on what `Classifier::fit` would reject after it.
    Threshold::calibrate(vec![0.0; held_out.len()], ACCEPT_RATE)?;
    ScorerFitter::new(head.clone(), recipe.scoring_config(&head.config()))?;

    if plan.trained_backbone.is_none() {
        backbone = fit_whitening(backbone, &train)?;
    }
    let training = Training {
        recipe: recipe.clone(),
        seed,
        devices: plan.devices.clone(),
        checkpoint_directory: checkpoint_directory.to_owned(),
        checkpoint_interval: Duration::from_secs(plan.options.checkpoint_interval_seconds),
        show_dashboard: cfg!(feature = "tui")
            && !plan.options.json
            && std::io::stdout().is_terminal(),
    };
    let network = training.run(Network { backbone, head }, &train)?;
    eprintln!("Fitting the recognizer.");
    Classifier::fit(network, recipe, &train, &held_out, seed)
}

/// Fits the whitening layer on a single batch of evenly spaced `images`.
fn fit_whitening(mut backbone: Backbone, images: &Images) -> Result<Backbone, Error> {
    let stride = (images.len() * images.image_size().pow(2)).div_ceil(WHITENING_PIXEL_COUNT);
    let indices = (0..images.len()).step_by(stride).collect();
    for batch in Batches::new(images, indices, images.len(), Augmentation::None, 0, &Device::flex())
    {
        backbone = backbone.fit_whitening(batch?.images);
    }
    Ok(backbone)
}

fn render_report(
    plan: &Plan,
    task: &Task,
    classifier: &Classifier,
    predictions: &[Prediction],
    results: &SplitResults,
) -> Result<String, Error> {
    let samples = create_samples(task, predictions, |prediction| prediction.score);
    let evaluation = Evaluation::from_samples(samples)?;
    let activations = classifier
        .compute_mean_activations(&task.known.subsample_per_class(MAX_ACTIVATION_IMAGE_COUNT))?;
    let family = format_option_value(&plan.options.split_family);
    let title = format!("{}, {family} split {}", plan.protocol.name(), results.split);
    let load_thumbnail = |sample_index: usize| {
        let (images, index) = match sample_index.checked_sub(task.known.len()) {
            Some(unknown_index) => (&task.unknown, unknown_index),
            None => (&task.known, sample_index),
        };
        let caption =
            format!("{}, {}", images.class_names()[images.label(index)], images.name(index));
        Some(Thumbnail { image: images.image(index).ok()?, caption })
    };
    let threshold = classifier.recognizer.threshold().value();
    let mut report = Report::new(&title, task.train.class_names(), &evaluation, threshold)
        .with_property("Images", if plan.options.validation { "validation" } else { "test" })
        .with_property("Head", format_option_value(&plan.recipe.head))
        .with_property("Recipe", format_option_value(&plan.preset))
        .with_property("Backbone", &plan.recipe.architecture)
        .with_property("Epochs", plan.recipe.epochs)
        .with_property("Seed", plan.options.seed)
        .with_activations(&activations)
        .with_thumbnails(load_thumbnail);
    for (score, metrics) in &results.metrics_by_score {
        report = report.with_comparison(format!("{score} score alone"), *metrics);
    }
    Ok(report.render()?)
}

fn write_text_file(path: &Path, text: &str) -> Result<(), Error> {
    write_atomically(path, text.as_bytes()).map_err(Error::from_write(path))
}
