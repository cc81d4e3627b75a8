//! The one error type of the heads, the scores and the recognizer.

use std::path::PathBuf;
use std::{fmt, io};

use cssr_kernels::ExecutionError;

/// Any failure of a head, a score or a recognizer.
///
/// `Debug` prints the message too, so that `?` from `main` shows the cause and the remedy.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message names its fields")]
pub enum Error {
    /// A size in a config is zero.
    #[error("`{setting}` is 0; set it to 1 or more")]
    ZeroSize { setting: &'static str },
    /// A setting is not positive and finite.
    #[error("`{setting}` is {value}; set it to a finite value above 0")]
    NotPositive { setting: &'static str, value: f64 },
    /// A weight tensor of a head would be too large.
    #[error(
        "a weight of shape {shape:?} exceeds the limit of {limit} elements; use fewer channels, classes or latent units"
    )]
    TooManyParameters { shape: Vec<usize>, limit: usize },
    /// A weight tensor does not match the config.
    #[error(
        "shape mismatch in `{name}`: expected {expected:?}, got {actual:?}; pass the weights of a head with this config"
    )]
    WeightShapeMismatch { name: &'static str, expected: Vec<usize>, actual: Vec<usize> },
    /// The channel count of the features is not the model's.
    #[error(
        "channel count mismatch in the features: expected {expected}, got {actual}; pass \
         [batch, {expected}, height, width], [batch, tokens, {expected}] or [batch, {expected}]"
    )]
    ChannelMismatch { expected: usize, actual: usize },
    /// A slice of features does not have its stated shape.
    #[error(
        "{value_count} values do not form features of shape {shape:?}; pass [batch, channels], \
         [batch, tokens, channels] or [batch, channels, height, width], with all of their values"
    )]
    InvalidShape { shape: Vec<usize>, value_count: usize },
    /// A feature map or sequence is empty.
    #[error("the features have no pixels or tokens; give each sample at least one")]
    NoPixels,
    /// A padding mask does not match its tokens.
    #[error(
        "shape mismatch in the padding mask: expected {expected:?}, got {actual:?}; pass [batch, tokens]"
    )]
    MaskShapeMismatch { expected: [usize; 2], actual: [usize; 2] },
    /// A sample's features contain NaN or infinity.
    #[error(
        "sample {index} of the batch has NaN or infinite features; \
         check the input, and that the backbone's training did not diverge"
    )]
    NonFiniteFeatures { index: usize },
    /// The label count is not the sample count.
    #[error("got {label_count} labels for {sample_count} samples; pass one label per sample")]
    LabelCountMismatch { label_count: usize, sample_count: usize },
    /// A label is not a class index of the model.
    #[error(
        "sample {index} has label {label}, but the model has {class_count} classes; \
         use class indices from 0 to {}", class_count - 1
    )]
    LabelOutOfRange { index: usize, label: i64, class_count: usize },

    /// A device name is not recognised.
    #[error("unknown device \"{name}\"; choose auto, cpu, wgpu or cuda")]
    UnknownDevice { name: String },
    /// A device's Cargo feature is disabled.
    #[error(
        "this program was built without {device}; build it with `--features {device}`, or choose the device cpu"
    )]
    DeviceNotCompiled { device: &'static str },
    /// A device is compiled in but cannot be used.
    #[error("no working {device} device: {cause}; install {requirement}, or choose the device cpu")]
    DeviceUnavailable { device: &'static str, cause: String, requirement: &'static str },
    /// The device failed while computing.
    #[error(transparent)]
    Execution(#[from] ExecutionError),

    /// A score weight is negative or not finite, or all are zero.
    #[error("the score weights are {weights:?}; make them finite, non-negative and not all 0")]
    InvalidScoreWeights { weights: Vec<f64> },
    /// A deserialised config lists its scores out of order, or one twice.
    #[error(
        "the {score} score is listed twice or out of order; list each once, in the order of `Score`"
    )]
    InvalidScoreOrder { score: String },
    /// The head does not define a score that has a weight.
    #[error("this head or scorer has no {score} score; set its weight to 0")]
    UnsupportedScore { score: String },
    /// Every class of a head is auxiliary.
    #[error(
        "`auxiliary_classes` is {auxiliary_count}, but the head has {class_count} classes; leave at least one known class"
    )]
    NoKnownClasses { auxiliary_count: usize, class_count: usize },
    /// Negatives were given, but the score that uses them has no weight.
    #[error(
        "negatives need the guard score; use `ScoringConfig::recommended()`, or give `Score::Guard` a weight"
    )]
    NegativesWithoutGuard,
    /// A score exists only for frozen embeddings.
    #[error(
        "the {score} score is fitted by `Recognizer::from_embeddings`; call that, or set its weight to 0"
    )]
    FrozenOnlyScore { score: String },
    /// The Gram templates would exceed `ScoringConfig::template_limit`.
    #[error(
        "Gram templates for {class_count} classes of {channels} channels take {byte_count} bytes, above \
         the limit of {limit}; give the Gram score a weight of 0, or raise `template_limit`"
    )]
    TemplatesTooLarge { class_count: usize, channels: usize, byte_count: u128, limit: u64 },
    /// A head does not classify its own training samples.
    #[error(
        "the head's accuracy on its training samples is {:.1}%, and chance is {:.1}%; train it first, \
         load its weights into a head of the same variant and config, and check the labels",
        100.0 * accuracy, 100.0 * chance
    )]
    ChanceAccuracy { accuracy: f64, chance: f64 },
    /// The features come from a model in training mode.
    #[error(
        "the features are on an autodiff device, where batch normalisation and dropout run in \
         training mode; compute them with `model.valid()`, from input without autodiff"
    )]
    TrainingModeFeatures,
    /// The features are pooled and those in fitting were not, or the reverse.
    #[error(
        "feature layout mismatch: the model was fitted on {expected}, got {actual}; pass features from the same layer as in fitting"
    )]
    FeatureLayoutMismatch { expected: &'static str, actual: &'static str },
    /// A stream of batches yielded an error.
    #[error("cannot load a batch: {cause}; fix the data source and run this step again")]
    BatchLoad { cause: String },
    /// No score varies, so none could reject anything.
    #[error(
        "every score is constant over the {sample_count} normalisation samples; pass varied training samples"
    )]
    ConstantScores { sample_count: u64 },
    /// The head's weights contain NaN or infinity.
    #[error(
        "the head's weights contain NaN or infinity, so its training diverged; lower the learning rate"
    )]
    NonFiniteWeights,
    /// A class's sums contain NaN or infinity.
    #[error(
        "the features added to class {class} contain NaN or infinity; check them and fit again"
    )]
    NonFiniteStatistics { class: usize },
    /// A score is NaN or infinite.
    #[error(
        "sample {index} has the score {score}; scores must be finite, so check that the head's \
         weights are finite and that the features are scaled as in training"
    )]
    NonFiniteScore { index: usize, score: f64 },
    /// Samples were added with a class index that does not exist.
    #[error(
        "{sample_count} samples had a class outside 0..{class_count}; index the classes from 0"
    )]
    ClassOutOfRange { sample_count: u64, class_count: usize },
    /// A class has more samples than its `f32` counter can hold.
    #[error("class {class} has {limit} samples or more; fit on a subset")]
    TooManySamples { class: usize, limit: u64 },
    /// A stream had no samples.
    #[error("there were no samples for {step}; pass at least one non-empty batch")]
    EmptyStream { step: &'static str },
    /// Score columns do not match the weights or each other.
    #[error("got score columns of lengths {lengths:?}; pass {expected} columns of equal length")]
    ColumnMismatch { expected: usize, lengths: Vec<usize> },
    /// Two fitters to be merged were configured differently.
    #[error("cannot merge shards that differ in their {property}; create all from the same one")]
    ShardMismatch { property: &'static str },
    /// The accept rate is not strictly between 0 and 1.
    #[error("the accept rate is {rate}; pass a fraction between 0 and 1, such as 0.95")]
    InvalidAcceptRate { rate: f64 },
    /// With so few calibration samples, nothing could be rejected.
    #[error(
        "an accept rate of {rate} requires at least {required} held-out samples, got {sample_count}; \
         hold out more, or lower the rate"
    )]
    TooFewCalibrationSamples { rate: f64, sample_count: usize, required: usize },

    /// The embedding dimension is out of range.
    #[error(
        "the embedding dimension is {dimension}, expected 2 to {limit}; project the embeddings into that range"
    )]
    UnsupportedDimension { dimension: usize, limit: usize },
    /// A training sample has the label of an unknown.
    #[error(
        "sample {index} has label -1, which marks an unknown; remove such samples, or relabel the class"
    )]
    ReservedLabel { index: usize },
    /// An embedding has no direction.
    #[error("sample {index} is all zeros; embed it again, or remove it")]
    ZeroEmbedding { index: usize },
    /// The embeddings are equal after normalisation.
    #[error(
        "the L2-normalised embeddings have zero variance; subtract their mean, or check the encoder"
    )]
    ZeroVariance,
    /// The group id count is not the sample count.
    #[error("got {group_count} group ids for {sample_count} samples; pass one id per sample")]
    GroupCountMismatch { group_count: usize, sample_count: usize },
    /// The id count is not the sample count.
    #[error("got {id_count} ids for {sample_count} samples; pass one id per sample")]
    IdCountMismatch { id_count: usize, sample_count: usize },
    /// A calibration sample is not of a training class.
    #[error(
        "the calibration set has the class \"{name}\", which the training set lacks; calibrate on known classes only"
    )]
    UnseenClass { name: String },
    /// Inferred groups of one class differ as much as classes do.
    #[error(
        "the samples form {group_count} tight groups, and groups of one class differ as much as classes do, \
         so new subjects cannot be told from unknowns; set `same_subjects` if new samples will show these \
         subjects, or else set `new_subjects` or state the groups"
    )]
    AmbiguousSubjects { group_count: usize },
    /// There are too few samples to both fit and calibrate.
    #[error(
        "there are {sample_count} distinct samples to fit on, and an accept rate of {accept_rate} \
         requires at least {required}; add samples, or lower the rate"
    )]
    TooFewSamples { sample_count: usize, required: usize, accept_rate: f64 },
    /// Too few independent groups can be held out for the threshold.
    #[error(
        "only {group_count} independent samples or groups share their class with another, and an accept \
         rate of {accept_rate} requires {required}; add other subjects, pass a calibration set, or set the \
         same-subjects option if new samples will show these subjects"
    )]
    TooFewSubjects { group_count: usize, required: usize, accept_rate: f64 },
    /// There are more classes than the limit.
    #[error(
        "there are {class_count} classes, above the limit of {limit}; merge some, or fit several models"
    )]
    TooManyClasses { class_count: usize, limit: usize },
    /// There are too few classes to leave one out.
    #[error(
        "an estimate requires at least 3 classes, got {class_count}; evaluate on real unknowns instead"
    )]
    TooFewClasses { class_count: usize },
    /// The remaining classes of one fold of an estimate cannot be fitted.
    #[error("for the estimate, with \"{}\" left out, {cause}", left_out.join("\", \""))]
    EstimateFold { left_out: Vec<String>, cause: Box<Error> },

    /// An operation needs the training samples that a frozen model stores.
    #[error(
        "{operation} requires a model of frozen embeddings that stores its samples, which those of \
         format version 4 and earlier do not; fit it again, or for a trained head, change its \
         classes with `CssrHead::remove_class` or `learn_new_class` and then fit a recognizer"
    )]
    NoStoredSamples { operation: &'static str },
    /// An explanation by pixels needs reconstruction errors.
    #[error(
        "this model has no autoencoders or points that score each pixel; for frozen embeddings, use \
         `Recognizer::find_neighbors`"
    )]
    NoPixelScores,
    /// A class to remove does not exist.
    #[error("the model has no class \"{name}\"; name one of its classes")]
    NoSuchClass { name: String },
    /// A change would remove every class.
    #[error("no class would remain; keep or add at least one")]
    NoClassesLeft,
    /// Most calibration samples are training samples, which score far higher than new ones.
    #[error(
        "{training_count} of the {sample_count} calibration samples are training samples, so \
         the threshold would reject new ones; pass samples that the model was not fitted on"
    )]
    CalibrationOnTrainingData { training_count: usize, sample_count: usize },
    /// Two heads cannot be joined.
    #[error(
        "the heads differ in more than their class count and seed; create both from one config"
    )]
    HeadMismatch,
    /// A new class cannot be learned without samples of it and of the others.
    #[error(
        "got {new_count} samples with the new label {label}, and {old_count} of the other classes; pass some of both"
    )]
    MissingClassSamples { label: usize, new_count: usize, old_count: usize },
    /// The model has no temperature.
    #[error(
        "the model's probabilities are not calibrated, since its threshold was set without labels or \
         by an earlier release; recalibrate it on labelled known samples"
    )]
    UncalibratedProbabilities,
    /// A false-alarm probability is out of range.
    #[error(
        "the false-alarm probability is {value}; pass a fraction between 0 and 1, such as 0.005"
    )]
    InvalidProbability { value: f64 },
    /// A drift monitor was created for another threshold.
    #[error("the monitor's state belongs to another model or calibration; start a new one")]
    MonitorMismatch,
    /// There are too many samples to cluster.
    #[error(
        "got {sample_count} samples to cluster, above the limit of {limit}; pass a random subset"
    )]
    TooManyToCluster { sample_count: usize, limit: usize },

    /// An evaluation has no known sample.
    #[error("none of the {sample_count} samples is of a known class; add some to compute metrics")]
    NoKnownSamples { sample_count: usize },
    /// A test label is not one of the integer labels of the fit.
    #[error(
        "sample {index} has label {label}, which the model was not fitted on; use the labels of the fit, and `UNKNOWN` for an unknown"
    )]
    UnseenLabel { index: usize, label: i64 },
    /// The name count is not the class count.
    #[error("got {name_count} class names for {class_count} classes; pass one name per class")]
    ClassNameCountMismatch { name_count: usize, class_count: usize },
    /// Two classes have the same name.
    #[error("two classes are named \"{name}\"; make the names unique")]
    DuplicateClassName { name: String },
    /// A model file could not be read or written.
    #[error("{}: {kind}", path.display())]
    File { path: PathBuf, kind: FileErrorKind },
    /// A model could not be converted from or to bytes.
    #[error("the model's bytes: {kind}")]
    Bytes { kind: FileErrorKind },
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Why a model file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message names its fields")]
pub enum FileErrorKind {
    /// The file could not be read.
    #[error("cannot read the file: {0}; check the path and its permissions")]
    Read(io::Error),
    /// The file could not be written. An existing file is unchanged.
    #[error("cannot write the file: {0}; check the directory, its permissions and its free space")]
    Write(io::Error),
    /// The model was not written, since loading it would fail. An existing file is unchanged.
    #[error(
        "not written, since it could not be loaded again [{cause}]; fit on features of a smaller scale, and keep the metadata under 100 MB"
    )]
    Unloadable { cause: Box<FileErrorKind> },
    /// The file is not a complete safetensors file.
    #[error("the file is truncated or is not a model file ({cause}); copy or save it again")]
    Truncated { cause: String },
    /// The file is a safetensors file without a recognizer.
    #[error(
        "the file contains tensors but no recognizer; pass a file written by `cssr fit` or `Recognizer::save`"
    )]
    NotARecognizer,
    /// A later release wrote the file.
    #[error(
        "the format version is {version}, and this release reads up to {max_version}; update cssr"
    )]
    UnsupportedVersion { version: u64, max_version: u64 },
    /// The content does not match the checksum.
    #[error("checksum mismatch: expected {expected}, got {actual}; copy or save the file again")]
    ChecksumMismatch { expected: String, actual: String },
    /// The settings and tensors do not match each other.
    #[error("the file is inconsistent: {cause}; save the model again")]
    Inconsistent { cause: String },
}

impl FileErrorKind {
    /// An [`Inconsistent`](Self::Inconsistent) error with the message of `cause`.
    pub fn inconsistent(cause: impl fmt::Display) -> Self {
        Self::Inconsistent { cause: cause.to_string() }
    }
}
