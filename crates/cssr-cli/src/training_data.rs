//! Loads and validates the input of `cssr fit`.

use std::collections::HashSet;
use std::path::Path;

use burn::tensor::Device;
use cssr::scores::Threshold;
use cssr::{FrozenConfig, LabeledEmbeddings};
use cssr_cli::files::{ColumnOptions, FileError, FileErrorKind, GroupSource, is_unknown_label};
use cssr_vision::data::Split;

use crate::arguments::{DataOptions, FitArgs};
use crate::class_names::ClassIndex;
use crate::column_checks::check_feature_columns;
use crate::display::format_names;
use crate::encoder::{Encoder, EncoderIdentity, InputKind};
use crate::error::Error;
use crate::image_groups::assign_image_groups;
use crate::input::Input;
use crate::memory::check_memory;
use crate::samples::{Samples, create_embedding_tensor};
use crate::schema::Schema;
use crate::stderr::print_diagnostic;

pub struct TrainingData {
    pub dataset: LabeledEmbeddings,
    pub config: FrozenConfig,
    pub sample_count: usize,
    pub class_count: usize,
    pub schema: Schema,
    /// `None` for a file of embeddings.
    pub identity: Option<EncoderIdentity>,
}

/// Labelled samples whose labels are known. Images and texts are not embedded yet, which is slow.
enum Pending {
    Images(Input),
    Read(Samples),
}

impl Pending {
    fn open(input: Input, channels: usize) -> Result<Self, Error> {
        if input.kind() == InputKind::Images {
            return Ok(Self::Images(input));
        }
        let path = input.path().to_owned();
        let mut samples = Samples::read(input, None, channels, false)?;
        samples.drop_empty_texts(&path);
        Ok(Self::Read(samples))
    }

    fn labels_mut(&mut self) -> &mut [String] {
        match self {
            Self::Images(Input::Images(images)) => &mut images.labels,
            Self::Images(Input::File { .. }) => unreachable!("a file is read at once"),
            Self::Read(samples) => &mut samples.0.labels,
        }
    }

    fn embed(
        self,
        encoder: Option<&Encoder>,
        path: &Path,
        skip_unreadable: bool,
    ) -> Result<Samples, Error> {
        match self {
            Self::Images(input) => {
                let mut samples = Samples::read(
                    input,
                    encoder,
                    encoder.map_or(0, Encoder::channels),
                    skip_unreadable,
                )?;
                samples.shorten_paths(path);
                Ok(samples)
            }
            Self::Read(mut samples) => samples.embed_texts(encoder, path).map(|()| samples),
        }
    }
}

impl TrainingData {
    /// Validates all inputs before embedding any.
    pub fn load(args: &FitArgs, device: &Device) -> Result<Self, Error> {
        let path = &args.data.path;
        let group_source = match &args.groups {
            Some(column_or_file) => GroupSource::ColumnOrFile(column_or_file),
            None if args.same_subjects => GroupSource::Ignored,
            None => GroupSource::SameFile,
        };
        let data = &args.data.options;
        let columns = data.apply_to(ColumnOptions { group_source, ..ColumnOptions::default() });
        let mut input = Input::open_labeled(path, data, columns, Split::Train, |_| false)?;
        assign_image_groups(&mut input, args.groups.as_deref())?;
        let kind = input.kind();
        if args.backbone.is_some() && kind == InputKind::Embeddings {
            return Err(Error::InapplicableOption {
                option: "--backbone",
                expected_input: "a directory of images or a table of text",
                path: path.clone(),
            });
        }
        let config = create_config(args, kind);
        let mut schema = describe_input(&input);
        let is_table = matches!(&input, Input::File { file, .. } if file.is_table());
        let mut training = Pending::open(input, schema.channels)?;
        check_training_labels(training.labels_mut(), args, &config)?;
        if let (Pending::Read(samples), InputKind::Embeddings) = (&training, kind) {
            check_feature_columns(&samples.0.values, &schema, is_table, path)?;
        }
        let sample_count = training.labels_mut().len();
        let class_names = Vec::from_iter(
            training.labels_mut().iter().collect::<HashSet<_>>().into_iter().cloned(),
        );
        let calibration = args.calibration.as_deref().map(|path| {
            open_calibration(path, args, kind, &schema, &class_names, config.accept_rate)
        });
        let calibration = calibration.transpose()?;

        let encoder = Encoder::load(kind, args.backbone.as_deref(), args.cache, device)?;
        let encoder = encoder.as_ref();
        schema.channels = encoder.map_or(schema.channels, Encoder::channels);
        let channels = schema.channels;
        check_memory(
            FrozenConfig::estimate_memory(sample_count, channels, class_names.len()),
            path,
        )?;
        let training = training.embed(encoder, path, data.skip_unreadable)?;
        let sample_count = training.len();
        let mut dataset = training.into_dataset(channels)?;
        if let Some((calibration, path)) = calibration.zip(args.calibration.as_ref()) {
            let Samples(batch) = calibration.embed(encoder, path, data.skip_unreadable)?;
            dataset = dataset
                .with_calibration(create_embedding_tensor(batch.values, channels), &batch.labels)?;
        }
        if let Some(encoder) = encoder {
            dataset = dataset
                .with_negatives(create_embedding_tensor(encoder.embed_negatives()?, channels))?;
        }
        Ok(Self {
            dataset,
            config,
            sample_count,
            class_count: class_names.len(),
            schema,
            identity: encoder.map(Encoder::identity),
        })
    }
}

fn create_config(args: &FitArgs, kind: InputKind) -> FrozenConfig {
    let defaults =
        if kind == InputKind::Text { FrozenConfig::for_text() } else { FrozenConfig::new() };
    let accept_rate = args.accept.unwrap_or(defaults.accept_rate);
    defaults
        .with_accept_rate(accept_rate)
        .with_seed(args.seed)
        .with_same_subjects(args.same_subjects)
        .with_new_subjects(args.new_subjects)
}

/// Also prints the columns that are skipped.
fn describe_input(input: &Input) -> Schema {
    let Input::File { file, .. } = input else { return Schema::default() };
    let names = file.describe_columns();
    if !names.metadata.is_empty() {
        let message = format!(
            "these columns are not named like the features, and are skipped: {}; to use one, number it as they are",
            format_names(&names.metadata)
        );
        print_diagnostic("note", &message);
    }
    Schema {
        channels: file.channels().unwrap_or(0),
        columns: names.features,
        group_column: names.group,
        label_column: names.label,
        text_column: names.text,
    }
}

/// An error about `--labels` names `--calibration-labels` instead.
fn open_calibration(
    path: &Path,
    args: &FitArgs,
    kind: InputKind,
    schema: &Schema,
    class_names: &[String],
    rate: f64,
) -> Result<Pending, Error> {
    let data = DataOptions { labels: args.calibration_labels.clone(), ..DataOptions::default() };
    let classes = ClassIndex::new(class_names);
    let is_class_name = |name: &str| classes.find_class(name).is_some();
    let input =
        Input::open_labeled(path, &data, schema.column_options(), Split::Test, is_class_name)
            .map_err(|error| match error {
                Error::File(FileError { path, kind: FileErrorKind::LabelFileRequired, .. }) => {
                    Error::CalibrationLabelsRequired { path }
                }
                Error::InapplicableOption { expected_input, path, .. } => {
                    Error::InapplicableOption {
                        option: "--calibration-labels",
                        expected_input,
                        path,
                    }
                }
                error => error,
            })?;
    if input.kind() != kind {
        return Err(Error::CalibrationInputMismatch {
            path: path.into(),
            expected_input: kind.name(),
        });
    }
    if let Some(channels) = input.channels() {
        schema.check_dimension(path, channels)?;
    }
    let mut calibration = Pending::open(input, schema.channels)?;
    let labels = calibration.labels_mut();
    for label in labels.iter_mut() {
        *label = class_names[classes.require_class(label, path)?].clone();
    }
    let sample_count = labels.len();
    let required = Threshold::min_sample_count(rate)?;
    if sample_count < required {
        return Err(cssr::Error::TooFewCalibrationSamples { rate, sample_count, required }.into());
    }
    Ok(calibration)
}

pub fn check_no_reserved_label(labels: &[String]) -> Result<(), Error> {
    match labels.iter().find(|name| is_unknown_label(name)) {
        Some(name) => Err(Error::ReservedClassName { name: name.clone() }),
        None => Ok(()),
    }
}

fn check_training_labels(
    labels: &[String],
    args: &FitArgs,
    config: &FrozenConfig,
) -> Result<(), Error> {
    check_no_reserved_label(labels)?;
    if args.estimate {
        return Ok(config.check_labels_for_estimate(labels)?);
    }
    match config.check_labels(labels) {
        // The minimum count is that of the samples that set the threshold.
        Err(cssr::Error::TooFewSamples { .. }) if args.calibration.is_some() => Ok(()),
        result => result.map_err(Error::from),
    }
}
