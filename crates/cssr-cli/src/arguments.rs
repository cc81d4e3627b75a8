//! The command-line arguments and their help text.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use cssr::scores::Threshold;
use cssr::{DeviceChoice, Kernels};
use cssr_cli::files::ColumnOptions;

const BACKBONE_HELP: &str = "For images: dinov2-small (the default), resnet18 or resnet50. For text: all-MiniLM-L6-v2 \
    (the default), all-mpnet-base-v2 or paraphrase-multilingual-MiniLM-L12-v2. Or another Hugging Face \
    name, such as timm/resnet18.a1_in1k, or a directory with a model's files";
const AFTER_HELP: &str = "\
Examples:
  cssr fit photos -o birds.cssr
  cssr predict birds.cssr new-photos
  cssr eval birds.cssr test-photos --report report.html
  cssr fit intents.csv -o bot.cssr
  cssr discover bot.cssr queries.txt -o clusters.npz
  cssr update bot.cssr -o bot.cssr --add clusters.npz --name 0=refund

Exit codes:
  0  success
  1  error in a file, the data, the model or the device
  2  invalid arguments
  3  the command finished, but some images were unreadable";

/// A classifier that can answer "unknown", from images, text or embeddings.
#[derive(Parser)]
#[command(name = "cssr", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The compute device: auto, cpu, wgpu or cuda
    #[arg(long, global = true, default_value_t, display_order = 100)]
    pub device: DeviceChoice,
    /// The precision of the arithmetic
    #[arg(long, global = true, value_enum, default_value_t = Precision::Fast, display_order = 101)]
    pub precision: Precision,
}

#[derive(Subcommand)]
pub enum Command {
    /// Fit a model on the known classes, and calibrate its threshold for "unknown"
    Fit(FitArgs),
    /// Predict a class or "unknown" for each image, text or embedding
    Predict(PredictArgs),
    /// Evaluate a model on labelled data; classes that the model lacks count as unknown
    Eval(EvalArgs),
    /// Change a model's accept rate, or set its threshold on new known samples
    Calibrate(CalibrateArgs),
    /// Add samples or classes to a model, or remove classes, without its training data
    Update(UpdateArgs),
    /// Test a stream of samples for drift or unknowns
    Monitor(MonitorArgs),
    /// Cluster the rejected samples into candidate classes
    Discover(DiscoverArgs),
    /// Write the embeddings of images or text to an .npz file
    Embed(EmbedArgs),
    /// Compute open-set metrics from any model's scores
    Metrics(MetricsArgs),
    /// Show the properties of a model file
    Inspect(InspectArgs),
}

#[derive(Args)]
pub struct FitArgs {
    #[command(flatten)]
    pub data: DataArgs,
    /// The model file to write
    #[arg(short, long, value_name = "MODEL")]
    pub output: PathBuf,
    #[arg(long, value_name = "NAME|PATH", help = BACKBONE_HELP)]
    pub backbone: Option<PathBuf>,
    /// The fraction of known samples to accept; a lower rate rejects more unknowns [default: 0.95,
    /// or 0.9 for text]
    #[arg(long, value_parser = parse_accept_rate, value_name = "RATE")]
    pub accept: Option<f64>,
    /// The group of each sample, such as its subject or video; a group is validated as a whole. For
    /// embeddings: a CSV column, or a file like that of --labels. For images: a CSV file with the
    /// columns path and group [default: a `groups` array, or a `group` or `groups` column]
    #[arg(long, value_name = "FILE|COLUMN")]
    pub groups: Option<PathBuf>,
    /// New samples will show the same subjects, such as the same faces or products, so neither
    /// infer groups nor use those in DATA
    #[arg(long, conflicts_with_all = ["groups", "new_subjects"])]
    pub same_subjects: bool,
    /// New samples will show new subjects, so use inferred groups even where they are ambiguous
    #[arg(long)]
    pub new_subjects: bool,
    /// Calibrate the threshold on these known samples instead of by cross-validation; of the same
    /// kind as the training data
    #[arg(long, value_name = "DATA")]
    pub calibration: Option<PathBuf>,
    /// The equivalent of --labels for --calibration
    #[arg(long, value_name = "FILE", requires = "calibration")]
    pub calibration_labels: Option<PathBuf>,
    /// The random seed of the sampling and the training
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
    /// Also estimate the AUROC by cross-validation, with left-out classes as the unknowns
    #[arg(long)]
    pub estimate: bool,
    #[command(flatten)]
    pub cache: CacheArgs,
}

#[derive(Args)]
pub struct PredictArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub inputs: InputArgs,
    /// The output format of id, class, nearest, score and p_value
    #[arg(long, value_enum, default_value_t = OutputFormat::Table)]
    pub format: OutputFormat,
    /// Also print the N most probable classes, with calibrated probabilities
    #[arg(long, value_name = "N")]
    pub top_k: Option<NonZeroUsize>,
    /// Use this accept rate instead of the model's
    #[arg(long, value_parser = parse_accept_rate, value_name = "RATE")]
    pub accept: Option<f64>,
    /// Write each sample's nearest training samples to neighbors.jsonl and neighbors.html there
    #[arg(long, value_name = "DIRECTORY")]
    pub explain: Option<PathBuf>,
}

#[derive(Args)]
pub struct EvalArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub data: DataArgs,
    /// Print one JSON object, with the metrics as fractions
    #[arg(long)]
    pub json: bool,
    /// Also write a self-contained HTML report
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Use this accept rate instead of the model's
    #[arg(long, value_parser = parse_accept_rate, value_name = "RATE")]
    pub accept: Option<f64>,
    /// Skip the baselines, which are slow with thousands of classes or dimensions
    #[arg(long)]
    pub no_baselines: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true).args(["data", "accept"])))]
pub struct CalibrateArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// Labelled known samples that the model was not fitted on, as for `cssr fit`
    #[arg(value_name = "DATA")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub options: DataOptions,
    /// The model file to write, which may be MODEL
    #[arg(short, long, value_name = "MODEL")]
    pub output: PathBuf,
    /// The fraction of known samples to accept [default: the model's]
    #[arg(long, value_parser = parse_accept_rate, value_name = "RATE")]
    pub accept: Option<f64>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true).args(["add", "remove_class"])))]
pub struct UpdateArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The model file to write, which may be MODEL
    #[arg(short, long, value_name = "MODEL")]
    pub output: PathBuf,
    /// Labelled samples of new or existing classes, as for `cssr fit`. One that the model has
    /// already gets the new label
    #[arg(long, value_name = "DATA")]
    pub add: Option<PathBuf>,
    /// Add only the samples with LABEL, such as a cluster's number, as the class NAME; may be repeated
    #[arg(long, value_name = "LABEL=NAME", value_parser = parse_renaming, requires = "add")]
    pub name: Vec<(String, String)>,
    /// Remove a class; may be repeated
    #[arg(long, value_name = "NAME")]
    pub remove_class: Vec<String>,
    /// The groups of the added samples, as for `cssr fit`
    #[arg(long, value_name = "FILE|COLUMN", requires = "add")]
    pub groups: Option<PathBuf>,
    #[command(flatten)]
    pub options: DataOptions,
}

#[derive(Args)]
pub struct MonitorArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub inputs: InputArgs,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Continue the stream that this file records, and update the file
    #[arg(long, value_name = "FILE")]
    pub state: Option<PathBuf>,
    /// The probability of ever raising an alarm on a stream without drift [default: 0.005]
    #[arg(long, value_name = "PROBABILITY", value_parser = parse_probability)]
    pub false_alarm: Option<f64>,
}

#[derive(Args)]
pub struct DiscoverArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub inputs: InputArgs,
    /// A table summarises the clusters; the other formats give each sample's id and cluster
    #[arg(long, value_enum, default_value_t = OutputFormat::Table)]
    pub format: OutputFormat,
    /// Also write the members' embeddings, labelled by cluster, for `cssr update --add --name`
    #[arg(short, long, value_name = "FILE.npz")]
    pub output: Option<PathBuf>,
    /// Also write an HTML page of each cluster's most typical members
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Use this accept rate instead of the model's
    #[arg(long, value_parser = parse_accept_rate, value_name = "RATE")]
    pub accept: Option<f64>,
}

#[derive(Args)]
pub struct EmbedArgs {
    /// Images and directories of images, or else files of text (.csv, .tsv, .jsonl, .parquet, .txt, or - for stdin)
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// The file to write, with the arrays features, ids, and labels where there are any
    #[arg(short, long, value_name = "FILE.npz")]
    pub output: PathBuf,
    #[arg(long, value_name = "NAME|PATH", help = BACKBONE_HELP)]
    pub backbone: Option<PathBuf>,
    /// The column of the labels
    #[arg(long, value_name = "NAME")]
    pub label_column: Option<String>,
    /// The column of the texts
    #[arg(long, value_name = "NAME")]
    pub text_column: Option<String>,
    /// Skip unreadable images instead of failing
    #[arg(long)]
    pub skip_unreadable: bool,
    #[command(flatten)]
    pub cache: CacheArgs,
}

#[derive(Args)]
pub struct MetricsArgs {
    /// A CSV file with the columns label, predicted and score. An unknown sample has the label -1
    /// or "unknown", and a higher score means more like a known class
    #[arg(value_name = "SCORES.csv")]
    pub scores: PathBuf,
    /// Print one JSON object, with the metrics as fractions
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct InspectArgs {
    /// A file written by `cssr fit`
    pub model: PathBuf,
}

#[derive(Args)]
pub struct DataArgs {
    /// A directory with one subdirectory per class, a table (CSV, JSON Lines or Parquet) with a
    /// `label` column and text or embeddings, .npz or .safetensors with `features` and `labels`, or
    /// .npy with --labels
    #[arg(id = "data", value_name = "DATA")]
    pub path: PathBuf,
    #[command(flatten)]
    pub options: DataOptions,
}

#[derive(Args, Default)]
pub struct DataOptions {
    /// The column of the labels [default: label, or else the only one of labels, class, target, y,
    /// category and intent]
    #[arg(long, value_name = "NAME", conflicts_with = "labels")]
    pub label_column: Option<String>,
    /// The column of the texts [default: text, sentence, utterance or query]
    #[arg(long, value_name = "NAME")]
    pub text_column: Option<String>,
    /// The labels, if they are not in the file: .npy, or text with one label per line
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Skip unreadable images instead of failing
    #[arg(long)]
    pub skip_unreadable: bool,
}

impl DataOptions {
    pub fn apply_to<'a>(&'a self, columns: ColumnOptions<'a>) -> ColumnOptions<'a> {
        ColumnOptions {
            label_column: self.label_column.as_deref(),
            text_column: self.text_column.as_deref(),
            ..columns
        }
    }
}

#[derive(Args)]
pub struct InputArgs {
    /// Images and directories of images; text (.csv, .tsv, .jsonl, .parquet, or one per line in .txt
    /// or stdin); or embeddings (.npy, .npz, .safetensors or a table)
    #[arg(id = "inputs", value_name = "INPUT")]
    pub paths: Vec<PathBuf>,
    /// The column of the texts [default: that of the training data]
    #[arg(long, value_name = "NAME")]
    pub text_column: Option<String>,
}

#[derive(Args, Default)]
pub struct ModelArgs {
    /// A file written by `cssr fit`
    #[arg(id = "model", value_name = "MODEL")]
    pub path: PathBuf,
    /// The location of the model's backbone, if it has moved; its weights must be the same
    #[arg(long, value_name = "NAME|PATH")]
    pub backbone: Option<PathBuf>,
    #[command(flatten)]
    pub cache: CacheArgs,
}

#[derive(Args, Clone, Copy, Default)]
pub struct CacheArgs {
    /// Neither read nor write the embedding cache (in $CSSR_CACHE, or the user's cache directory)
    #[arg(long)]
    pub no_cache: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Table,
    Csv,
    Jsonl,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Precision {
    /// 16-bit integers in an encoder on x86-64, and tensor cores on a GPU
    Fast,
    /// 32-bit floats
    F32,
}

impl From<Precision> for Kernels {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::Fast => Self::Fastest,
            Precision::F32 => Self::Float32,
        }
    }
}

fn parse_probability(text: &str) -> Result<f64, &'static str> {
    let probability = text.parse().ok().filter(|&value| value > 0.0 && value < 1.0);
    probability.ok_or("expected a fraction between 0 and 1, such as 0.005")
}

fn parse_renaming(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(_, name)| !name.trim().is_empty());
    parts
        .map(|(label, name)| (label.into(), name.into()))
        .ok_or("expected LABEL=NAME, such as 0=refund")
}

fn parse_accept_rate(text: &str) -> Result<f64, String> {
    let rate = text.parse().map_err(|_| "expected a fraction between 0 and 1, such as 0.95")?;
    Threshold::min_sample_count(rate).map(|_| rate).map_err(|error| error.to_string())
}
