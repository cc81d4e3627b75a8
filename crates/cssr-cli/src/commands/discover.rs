//! `cssr discover`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use burn::tensor::Device;
use cssr::{Cluster, Rejection, cluster_embeddings};
use cssr_cli::files::{Batch, FileErrorKind, LabelSource, SampleFile, encode_npz};
use cssr_report::Gallery;
use serde_json::json;

use crate::arguments::{DiscoverArgs, OutputFormat};
use crate::display::{escape_control_chars, escape_csv_formula, truncate_text};
use crate::error::Error;
use crate::input::print_failures;
use crate::model::Model;
use crate::output_path::{check_extension, check_output_path, write_file};
use crate::samples::Samples;
use crate::thumbnails::{get_file_name, load_thumbnail};

/// Keeps a cluster apart from a class that is named by a number.
pub const CLUSTER_LABEL_PREFIX: &str = "cluster-";
const LISTED_MEMBER_COUNT: usize = 3;
const SHOWN_MEMBER_COUNT: usize = 12;

/// The samples that were rejected for a low score. Blank ones are no candidates for a class.
#[derive(Default)]
struct Rejected {
    samples: Samples,
    /// Each one's index among all samples, and its nearest class.
    indices: Vec<usize>,
    nearest_classes: Vec<usize>,
}

pub fn run(args: &DiscoverArgs, device: &Device, writer: &mut impl Write) -> Result<(), Error> {
    let mut model = Model::load(&args.model, device)?;
    args.accept.iter().try_for_each(|&rate| model.recognizer.set_accept_rate(rate))?;
    args.report
        .iter()
        .try_for_each(|path| check_extension(path, "an .html file", &["html", "htm"]))?;
    if let Some(path) = &args.output {
        check_extension(path, "an .npz file", &["npz"])?;
        check_output_path(path, "a file of clusters", || {
            is_cluster_file(path, &args.inputs.paths)
        })?;
    }

    let mut ids = Vec::new();
    let mut rejected = Rejected::default();
    let mut unreadable_count = 0;
    model.stream_inputs(&args.inputs, |embedded, progress_bar| {
        unreadable_count += print_failures(&embedded.failures, progress_bar);
        let mut batch = embedded.batch;
        let predictions = model.recognizer.predict(model.create_tensor(batch.values.clone()))?;
        let is_kept: Vec<_> = predictions
            .iter()
            .map(|prediction| prediction.rejection() == Some(Rejection::LowScore))
            .collect();
        for row in (0..is_kept.len()).filter(|&row| is_kept[row]) {
            rejected.indices.push(ids.len() + row);
            rejected.nearest_classes.push(predictions[row].nearest);
        }
        ids.extend_from_slice(&batch.ids);
        batch.texts.resize(is_kept.len(), String::new());
        let mut samples = Samples(batch);
        samples.retain(&is_kept);
        rejected.samples.append(samples.0, &model.path)
    })?;
    let clusters = cluster_embeddings(model.create_tensor(rejected.samples.0.values.clone()))?;

    if let Some(path) = &args.report {
        write_file(path, render_report(&model, &rejected, &clusters)?.as_bytes())?;
    }
    if let Some(path) = &args.output {
        let channels = model.schema.channels;
        let bytes =
            encode_npz(&collect_members(&rejected.samples.0, &clusters, channels), channels);
        write_file(path, &bytes.map_err(|cause| Error::Write { path: path.clone(), cause })?)?;
    }
    if args.format == OutputFormat::Table {
        write_summary(writer, &model, &rejected, &clusters, ids.len())?;
    } else {
        let mut assignments = vec![None; ids.len()];
        for (number, cluster) in clusters.iter().enumerate() {
            cluster
                .members
                .iter()
                .for_each(|&member| assignments[rejected.indices[member]] = Some(number));
        }
        write_rows(writer, args.format, &ids, &assignments)?;
    }
    Error::check_all_readable(unreadable_count)
}

/// Whether `path` is an earlier output, and not one of `inputs`.
fn is_cluster_file(path: &Path, inputs: &[PathBuf]) -> bool {
    let batch =
        SampleFile::open(path, LabelSource::SameFile).and_then(|mut file| file.read_batch(1));
    let has_cluster_labels = match batch {
        Ok(batch) => batch.is_none_or(|batch| batch.labels[0].starts_with(CLUSTER_LABEL_PREFIX)),
        Err(error) => matches!(error.kind, FileErrorKind::NoRows),
    };
    has_cluster_labels
        && inputs.iter().all(|input| input.canonicalize().ok() != path.canonicalize().ok())
}

/// The members of the clusters, labelled with the numbers of those.
fn collect_members(rejected: &Batch, clusters: &[Cluster], channels: usize) -> Batch {
    let mut batch = Batch::default();
    for (number, cluster) in clusters.iter().enumerate() {
        for &member in &cluster.members {
            batch.values.extend(&rejected.values[member * channels..][..channels]);
            batch.ids.push(rejected.ids[member].clone());
            batch.labels.push(format!("{CLUSTER_LABEL_PREFIX}{number}"));
        }
    }
    batch
}

fn describe_cluster(model: &Model, rejected: &Rejected, cluster: &Cluster) -> String {
    let mut counts = BTreeMap::new();
    cluster
        .members
        .iter()
        .for_each(|&member| *counts.entry(rejected.nearest_classes[member]).or_insert(0) += 1);
    let (class, count) =
        counts.into_iter().max_by_key(|&(_, count)| count).expect("a cluster has members");
    format!(
        "{} samples, of which {count} are nearest to {}",
        cluster.members.len(),
        model.recognizer.class_names()[class]
    )
}

fn write_summary(
    writer: &mut impl Write,
    model: &Model,
    rejected: &Rejected,
    clusters: &[Cluster],
    sample_count: usize,
) -> io::Result<()> {
    let Batch { ids, texts, .. } = &rejected.samples.0;
    let member_count: usize = clusters.iter().map(|cluster| cluster.members.len()).sum();
    writeln!(
        writer,
        "{} of {sample_count} samples have a low score, and {member_count} of those form {} clusters.",
        ids.len(),
        clusters.len()
    )?;
    for (number, cluster) in clusters.iter().enumerate() {
        writeln!(
            writer,
            "\nCluster {number}: {}",
            escape_control_chars(&describe_cluster(model, rejected, cluster))
        )?;
        for &member in cluster.members.iter().take(LISTED_MEMBER_COUNT) {
            let line = format!("{}  {}", ids[member], truncate_text(&texts[member]));
            writeln!(writer, "  {}", escape_control_chars(line.trim_end()))?;
        }
    }
    Ok(())
}

fn write_rows(
    writer: &mut impl Write,
    format: OutputFormat,
    ids: &[String],
    assignments: &[Option<usize>],
) -> io::Result<()> {
    let mut rows = ids.iter().zip(assignments);
    if format == OutputFormat::Jsonl {
        return rows.try_for_each(|(id, cluster)| {
            writeln!(writer, "{{\"id\":{},\"cluster\":{}}}", json!(id), json!(cluster))
        });
    }
    let mut csv_writer = csv::Writer::from_writer(Vec::new());
    csv_writer.write_record(["id", "cluster"])?;
    rows.try_for_each(|(id, cluster)| csv_writer.serialize((escape_csv_formula(id), cluster)))?;
    writer.write_all(&csv_writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

fn render_report(
    model: &Model,
    rejected: &Rejected,
    clusters: &[Cluster],
) -> Result<String, Error> {
    let Batch { ids, texts, .. } = &rejected.samples.0;
    let mut gallery = Gallery::new(&format!(
        "{} candidate classes for {}",
        clusters.len(),
        get_file_name(&model.path)
    ));
    for (number, cluster) in clusters.iter().enumerate() {
        let members = cluster.members.iter().take(SHOWN_MEMBER_COUNT);
        let description =
            format!("{}. The most typical come first.", describe_cluster(model, rejected, cluster));
        gallery.add_samples(
            &format!("Cluster {number}"),
            &description,
            members.map(|&member| load_thumbnail(model.kind(), &ids[member], &texts[member])),
        )?;
    }
    Ok(gallery.render())
}
