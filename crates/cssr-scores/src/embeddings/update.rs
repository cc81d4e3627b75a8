//! Refits a frozen model on the samples that it stores, with some added and some classes removed.

use std::collections::{BTreeSet, HashMap, HashSet};

use burn::tensor::{Int, Tensor};
use cssr_core::Error;

use super::dataset::{LabeledEmbeddings, PriorGroups};
use super::fit::{CalibratedScorer, FitOptions, fit_calibrated};
use crate::frozen::StoredSamples;
use crate::sample_table::Grouping;
use crate::scorer::Scorer;

/// The changes to a frozen model.
#[derive(Debug, Clone, Copy, Default)]
pub struct Update<'a> {
    /// Samples of new or existing classes, with their groups and ids. One that equals a stored
    /// sample replaces it, which corrects its label. An id that the model has already gets a `+`.
    /// Their negatives and calibration set are not used.
    pub added_samples: Option<&'a LabeledEmbeddings>,
    /// The names of the classes whose stored samples are removed.
    pub removed_classes: &'a [&'a str],
}

/// The rows of the updated training set.
#[derive(Default)]
struct Rows {
    embeddings: Vec<Tensor<2>>,
    labels: Vec<String>,
    ids: Vec<String>,
    /// Equal for the rows of one group.
    group_keys: Vec<String>,
    group_ids: Vec<String>,
    needs_inference: Vec<bool>,
}

/// Fits a successor of `scorer`, whose classes are called `class_names`. Only the classes that gain
/// samples get new inferred groups.
///
/// # Errors
///
/// As [`fit_calibrated`], [`Error::NoStoredSamples`], [`Error::NoSuchClass`] or [`Error::ChannelMismatch`].
pub fn update_calibrated(
    scorer: &Scorer,
    class_names: &[String],
    update: Update,
    accept_rate: f64,
) -> Result<CalibratedScorer, Error> {
    let (model, stored) = scorer.get_stored_samples("an update")?;
    if let Some(name) =
        update.removed_classes.iter().find(|name| !class_names.iter().any(|class| class == *name))
    {
        return Err(Error::NoSuchClass { name: (*name).into() });
    }
    let mut rows = Rows::default();
    let mut is_kept: Vec<_> = stored
        .table
        .classes
        .iter()
        .map(|&class| !update.removed_classes.contains(&class_names[class].as_str()))
        .collect();
    let added = update.added_samples.filter(|added| !added.classes.is_empty());
    if let Some(added) = added {
        if added.normalized.channels != scorer.channels() {
            return Err(Error::ChannelMismatch {
                expected: scorer.channels(),
                actual: added.normalized.channels,
            });
        }
        if !added.is_discrete {
            let duplicates = stored.find_duplicates(added.normalized.to_tensor())?;
            duplicates.into_iter().flatten().for_each(|row| is_kept[row] = false);
        }
    }
    let changed_classes: HashSet<_> =
        added.iter().flat_map(|added| &added.classes).map(|class| &class.name).collect();
    rows.add_stored(stored, class_names, &is_kept, &changed_classes);
    if let Some(added) = added {
        rows.add_new(added);
    }
    if rows.labels.is_empty() {
        return Err(Error::NoClassesLeft);
    }

    let names = order_classes(class_names, &rows.labels);
    let indices: HashMap<_, _> = names.iter().zip(0_usize..).collect();
    let labels: Vec<_> = rows.labels.iter().map(|label| indices[label]).collect();
    let mut dataset = LabeledEmbeddings::new(Tensor::cat(rows.embeddings, 0), &labels)?
        .with_groups(&rows.group_keys)?
        .with_ids(&rows.ids)?;
    dataset.classes.iter_mut().zip(names).for_each(|(class, name)| class.name = name);
    if rows.group_ids.iter().all(String::is_empty) {
        rows.group_ids.clear();
    }
    dataset.group_ids = rows.group_ids;
    dataset.negatives = model.get_negatives();
    let grouping = stored.table.grouping;
    dataset.prior = Some(PriorGroups {
        needs_inference: rows.needs_inference,
        grouping,
        buffer_size: stored.table.buffer_size,
    });
    let options = FitOptions {
        accept_rate,
        seed: 0,
        baselines: false,
        same_subjects: grouping == Grouping::SameSubjects,
        new_subjects: true,
        scoring: model.kernel_ridge.scoring,
        device: &model.device(),
    };
    fit_calibrated(&dataset, options, &|_| {})
}

/// The distinct `labels`: by value if all are integers, and otherwise the old classes first.
fn order_classes(old_names: &[String], labels: &[String]) -> Vec<String> {
    let mut new_names: BTreeSet<_> = labels.iter().collect();
    let mut names: Vec<_> =
        old_names.iter().filter(|name| new_names.remove(name)).cloned().collect();
    names.extend(new_names.into_iter().cloned());
    if names.iter().all(|name| name.parse::<i64>().is_ok()) {
        names.sort_by_key(|name| name.parse::<i64>().ok());
    }
    names
}

impl Rows {
    /// Rows with a stated `id` share a group, whether they are stored or added.
    fn add_group(&mut self, id: Option<&String>, unstated_key: String) {
        let id = id.cloned().unwrap_or_default();
        self.group_keys.push(if id.is_empty() { unstated_key } else { format!("stated {id}") });
        self.group_ids.push(id);
    }

    fn add_stored(
        &mut self,
        stored: &StoredSamples,
        class_names: &[String],
        is_kept: &[bool],
        changed_classes: &HashSet<&String>,
    ) {
        let table = &stored.table;
        let rows: Vec<_> = (0..is_kept.len()).filter(|&row| is_kept[row]).collect();
        for &row in &rows {
            let label = &class_names[table.classes[row]];
            self.labels.push(label.clone());
            self.ids.push(table.ids[row].clone());
            self.add_group(table.group_ids.get(row), format!("stored {}", table.groups[row]));
            self.needs_inference.push(
                table.grouping == Grouping::Inferred
                    && changed_classes.contains(label)
                    && table.group_ids.get(row).is_none_or(String::is_empty),
            );
        }
        self.add_embeddings(stored.embeddings.clone(), &rows);
    }

    fn add_new(&mut self, added: &LabeledEmbeddings) {
        let stored_ids: HashSet<_> = self.ids.iter().cloned().collect();
        let mut rows = Vec::new();
        for class in &added.classes {
            for &row in &class.rows {
                rows.push(row);
                self.labels.push(class.name.clone());
                let mut id = added.get_id(row);
                while stored_ids.contains(&id) {
                    id.push('+');
                }
                self.ids.push(id);
                self.add_group(added.group_ids.get(row), format!("added {row}"));
                self.needs_inference.push(added.groups.is_none());
            }
        }
        self.add_embeddings(added.normalized.to_tensor(), &rows);
    }

    fn add_embeddings(&mut self, embeddings: Tensor<2>, rows: &[usize]) {
        if !rows.is_empty() {
            let indices: Vec<_> = rows.iter().map(|&row| row as i32).collect();
            let indices = Tensor::<1, Int>::from_data(&indices[..], &embeddings.device());
            self.embeddings.push(embeddings.select(0, indices));
        }
    }
}
