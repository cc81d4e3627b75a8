//! `cssr update`.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use burn::tensor::Device;
use cssr::{FrozenConfig, LabeledEmbeddings, Update};
use cssr_cli::files::{GroupSource, normalize_name};
use cssr_vision::data::Split;

use super::discover::CLUSTER_LABEL_PREFIX;
use crate::arguments::UpdateArgs;
use crate::class_names::ClassIndex;
use crate::display::{escape_control_chars, format_names, format_path};
use crate::encoder::InputKind;
use crate::error::Error;
use crate::fit_summary::write_fit_summary;
use crate::image_groups::assign_image_groups;
use crate::memory::check_memory;
use crate::model::Model;
use crate::output_path::check_model_path;
use crate::samples::Samples;
use crate::stderr::create_progress_bar;
use crate::training_data::check_no_reserved_label;

pub fn run(args: &UpdateArgs, device: &Device, writer: &mut impl Write) -> Result<(), Error> {
    let mut model = Model::load(&args.model, device)?;
    check_model_path(&args.output)?;
    if model.recognizer.scorer().count_stored_samples() == 0 {
        return Err(Error::NoStoredSamples { path: model.path });
    }
    let old_names = model.recognizer.class_names().to_vec();
    let classes = ClassIndex::new(&old_names);
    let find_removed = |name: &String| match classes.find_class(name) {
        Some(class) => Ok(old_names[class].as_str()),
        None => Err(Error::NoSuchClass { name: name.clone(), expected: format_names(&old_names) }),
    };
    let removed_classes =
        args.remove_class.iter().map(find_removed).collect::<Result<Vec<_>, _>>()?;
    let added = args
        .add
        .as_deref()
        .map(|path| load_added_samples(&model, path, args, &classes))
        .transpose()?;

    let progress_bar = create_progress_bar("Updating", None);
    model
        .recognizer
        .update(Update { added_samples: added.as_ref(), removed_classes: &removed_classes })?;
    drop(progress_bar);
    let recognizer = &model.recognizer;
    recognizer.save(&args.output)?;
    writeln!(
        writer,
        "Wrote {}\n{} stored samples, in the classes {}",
        format_path(&args.output),
        recognizer.scorer().count_stored_samples(),
        escape_control_chars(&format_names(recognizer.class_names()))
    )?;
    Ok(write_fit_summary(writer, recognizer)?)
}

fn load_added_samples(
    model: &Model,
    path: &Path,
    args: &UpdateArgs,
    classes: &ClassIndex,
) -> Result<LabeledEmbeddings, Error> {
    let group_source =
        args.groups.as_deref().map_or(GroupSource::SameFile, GroupSource::ColumnOrFile);
    let mut input = model.open_labeled(path, &args.options, Split::Train, group_source)?;
    assign_image_groups(&mut input, args.groups.as_deref())?;
    let has_images = input.kind() == InputKind::Images;
    let encoder = model.prepare_input(&input)?;
    let channels = model.schema.channels;
    let mut samples = Samples::read(input, encoder, channels, args.options.skip_unreadable)?;
    samples.drop_empty_texts(path);
    if has_images {
        samples.shorten_paths(path);
    }
    if !args.name.is_empty() {
        rename_labels(&mut samples, &args.name, path)?;
    }
    check_no_reserved_label(&samples.0.labels)?;
    let class_names = model.recognizer.class_names();
    for label in &mut samples.0.labels {
        if let Some(class) = classes.find_class(label) {
            label.clone_from(&class_names[class]);
        }
    }
    let sample_count = samples.len() + model.recognizer.scorer().count_stored_samples();
    check_memory(FrozenConfig::estimate_memory(sample_count, channels, class_names.len()), path)?;
    samples.into_dataset(channels)
}

/// Keeps only the samples whose labels are renamed.
fn rename_labels(
    samples: &mut Samples,
    names: &[(String, String)],
    path: &Path,
) -> Result<(), Error> {
    let mut new_names = HashMap::new();
    for (label, name) in names {
        let spellings = [normalize_name(label), format!("{CLUSTER_LABEL_PREFIX}{label}")];
        let found = spellings.into_iter().find(|spelling| samples.0.labels.contains(spelling));
        let found =
            found.ok_or_else(|| Error::NoSuchLabel { path: path.into(), label: label.clone() })?;
        if new_names.insert(found, normalize_name(name)).is_some() {
            return Err(Error::RepeatedName { label: label.clone() });
        }
    }
    let is_kept: Vec<_> =
        samples.0.labels.iter().map(|label| new_names.contains_key(label)).collect();
    samples.retain(&is_kept);
    samples.0.labels.iter_mut().for_each(|label| *label = new_names[label].clone());
    Ok(())
}
