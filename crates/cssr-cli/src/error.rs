//! The error type of the command, and its exit codes.

use std::io;
use std::path::PathBuf;

use cssr_cli::files::FileError;
use cssr_vision::data::DataError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Data(#[from] DataError),
    #[error(transparent)]
    Vision(#[from] cssr_vision::Error),
    #[error(transparent)]
    Text(#[from] cssr_text::Error),
    #[error(transparent)]
    Recognizer(cssr::Error),
    #[error(transparent)]
    Metrics(#[from] cssr::metrics::Error),
    #[error(transparent)]
    Report(#[from] cssr_report::Error),

    #[error("cannot write to stdout: {0}; check where it is redirected")]
    Stdout(#[from] io::Error),
    #[error(
        "cannot write {}: {cause}; check the directory, its permissions and its free space",
        path.display()
    )]
    Write { path: PathBuf, cause: io::Error },
    #[error(
        "refusing to overwrite {}, which is not {expected_type}; choose another path, or delete \
         the file",
        path.display()
    )]
    WouldOverwrite { path: PathBuf, expected_type: &'static str },
    #[error(
        "{} was not written, because a report requires unknown samples; add a class that the model \
         lacks",
        path.display()
    )]
    ReportRequiresUnknowns { path: PathBuf },

    #[error(
        "{option} applies only to {expected_input}, which {} is not; remove the option",
        path.display()
    )]
    InapplicableOption { option: &'static str, expected_input: &'static str, path: PathBuf },
    #[error(
        "{} {reason}; pass a directory with one subdirectory per class, or an .npz, .npy, \
         .safetensors, .csv, .jsonl or .parquet file",
        path.display()
    )]
    InvalidDataPath { path: PathBuf, reason: &'static str },
    #[error(
        "column {column} of {} is a row index and would be used as a feature; delete it, or rename \
         it to `index`",
        path.display()
    )]
    RowIndexColumn { path: PathBuf, column: String },
    #[error(
        "column {column} of {} has only integers, unlike the other features, so it is probably \
         metadata; delete it, or append `_id` to its name",
        path.display()
    )]
    IntegerColumn { path: PathBuf, column: String },
    #[error(
        "embedding dimension mismatch in {}: expected {expected}, got {actual}; use the encoder \
         that produced the training embeddings",
        path.display()
    )]
    DimensionMismatch { path: PathBuf, expected: usize, actual: usize },
    #[error(
        "not enough memory for {}: {} MB more are required; use a subset, or free some memory",
        path.display(), byte_count.div_ceil(1_000_000)
    )]
    OutOfMemory { path: PathBuf, byte_count: u64 },
    #[error(
        "the embeddings of {} exceed the limit of {limit} elements; use a subset",
        path.display()
    )]
    TooManyElements { path: PathBuf, limit: usize },
    #[error(
        "the class name \"{name}\" is reserved for unknown samples, and a model is fitted on known \
         classes only; remove those samples or rename the class"
    )]
    ReservedClassName { name: String },
    #[error(
        "none of the data's classes ({actual}) is one of the model's ({expected}); classes are \
         matched by name, so use the same names"
    )]
    NoKnownClass { expected: String, actual: String },
    #[error(
        "{} has the class \"{name}\", which the training data lacks; calibrate on known classes \
         only, with the same names",
        path.display()
    )]
    UnseenCalibrationClass { path: PathBuf, name: String },
    #[error(
        "input kind mismatch: expected {expected_input} in {}, as in the training data; pass the \
         same kind of input to --calibration",
        path.display()
    )]
    CalibrationInputMismatch { path: PathBuf, expected_input: &'static str },
    #[error(
        "{} contains no labels; pass them with \
         --calibration-labels",
        path.display()
    )]
    CalibrationLabelsRequired { path: PathBuf },
    #[error(
        "{} has no row for {images}; add a row for each image, with its path relative to {}",
        path.display(),
        root.display()
    )]
    UngroupedImages { path: PathBuf, root: PathBuf, images: String },
    #[error(
        "{} assigns {image} to the groups \"{first}\" and \"{second}\"; give each image one group",
        path.display()
    )]
    ConflictingGroups { path: PathBuf, image: String, first: String, second: String },
    #[error(
        "the samples form groups that differ from their own class as much as other classes do, so \
         a new subject cannot be distinguished from an unknown; pass --same-subjects if new \
         samples will show these subjects, --new-subjects if they will show others (which rejects \
         few unknowns), or state the groups with --groups"
    )]
    AmbiguousSubjects,
    #[error("for the estimate, with {left_out} left out, {cause}")]
    EstimateFold { left_out: String, cause: Box<Error> },
    #[error(
        "{count} of the images could not be read, as listed above; replace or remove them, or pass \
         --skip-unreadable"
    )]
    UnreadableImages { count: usize },
    #[error("{count} of the inputs could not be read, as listed above")]
    PartialFailure { count: usize },

    #[error(
        "{} was fitted on {expected}, so it cannot read {}; pass {expected} in one of the formats \
         that --help lists, which the extension must name",
        model.display(),
        input.display()
    )]
    InputKindMismatch { model: PathBuf, expected: &'static str, input: PathBuf },
    #[error("no input; pass <INPUT>, or for a model of text, pipe one text per line to stdin")]
    NoInput,
    #[error("{} is {kind}; pass either images or text", path.display())]
    NotEmbeddable { path: PathBuf, kind: &'static str },
    #[error(
        "{} stores no training samples, since it has a trained head or is from an earlier release; \
         create it with `cssr fit` again",
        path.display()
    )]
    NoStoredSamples { path: PathBuf },
    #[error("the model has no class \"{name}\"; its classes are {expected}")]
    NoSuchClass { name: String, expected: String },
    #[error("no sample of {} has the label \"{label}\"; pass one of its labels to --name", path.display())]
    NoSuchLabel { path: PathBuf, label: String },
    #[error("the label \"{label}\" has several names; pass it to --name once")]
    RepeatedName { label: String },
    #[error(
        "the model has no calibrated probabilities; run `cssr calibrate` on labelled known samples first"
    )]
    UncalibratedProbabilities,
    #[error(
        "the saved monitor has a false-alarm probability of {saved}, not {actual}; omit --false-alarm, or start a new state"
    )]
    FalseAlarmMismatch { saved: f64, actual: f64 },
    #[error(
        "the model's backbone directory {} does not exist; pass its new path or its name with \
         --backbone",
        directory.display()
    )]
    BackboneNotFound { directory: PathBuf },
    #[error("invalid `{key}` metadata in {}: {cause}; fit the model again", path.display())]
    InvalidMetadata { path: PathBuf, key: &'static str, cause: serde_json::Error },
}

/// Replaces the library's remedies with the command's options.
impl From<cssr::Error> for Error {
    fn from(error: cssr::Error) -> Self {
        match error {
            cssr::Error::AmbiguousSubjects { .. } => Self::AmbiguousSubjects,
            cssr::Error::UncalibratedProbabilities => Self::UncalibratedProbabilities,
            cssr::Error::EstimateFold { left_out, cause } => Self::EstimateFold {
                left_out: format!("\"{}\"", left_out.join("\", \"")),
                cause: Box::new(Self::from(*cause)),
            },
            error => Self::Recognizer(error),
        }
    }
}

impl Error {
    /// The result of a command that went on past `unreadable_count` inputs.
    pub fn check_all_readable(unreadable_count: usize) -> Result<(), Self> {
        if unreadable_count == 0 {
            Ok(())
        } else {
            Err(Self::PartialFailure { count: unreadable_count })
        }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::InapplicableOption { .. } | Self::WouldOverwrite { .. } | Self::NoInput => 2,
            Self::PartialFailure { .. } => 3,
            _ => 1,
        }
    }
}
