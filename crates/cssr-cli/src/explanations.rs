//! Writes the nearest training samples of each prediction to a directory.

use std::fs;
use std::io::{BufWriter, IntoInnerError, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use cssr::Prediction;
use cssr_cli::files::Batch;
use cssr_report::Gallery;
use serde_json::json;

use crate::error::Error;
use crate::model::Model;
use crate::output_path::write_file;
use crate::thumbnails::{get_file_name, load_thumbnail};

const NEIGHBOR_COUNT: usize = 5;
const MAX_SHOWN_SAMPLE_COUNT: usize = 100;

pub struct ExplanationWriter<'a> {
    model: &'a Model,
    rows_path: PathBuf,
    /// Replaces the file at `rows_path` once it is complete.
    rows: BufWriter<AtomicWriteFile>,
    gallery: Gallery,
    sample_count: usize,
}

impl<'a> ExplanationWriter<'a> {
    pub fn create(model: &'a Model, directory: &Path) -> Result<Self, Error> {
        if model.recognizer.scorer().count_stored_samples() == 0 {
            return Err(Error::NoStoredSamples { path: model.path.clone() });
        }
        let rows_path = directory.join("neighbors.jsonl");
        let file = fs::create_dir_all(directory).and_then(|()| AtomicWriteFile::open(&rows_path));
        let rows =
            BufWriter::new(file.map_err(|cause| Error::Write { path: rows_path.clone(), cause })?);
        let gallery = Gallery::new(&format!(
            "The nearest training samples of {}",
            get_file_name(&model.path)
        ));
        Ok(Self { model, rows_path, rows, gallery, sample_count: 0 })
    }

    pub fn add_batch<'p>(
        &mut self,
        batch: &Batch,
        predictions: impl Iterator<Item = &'p Prediction>,
    ) -> Result<(), Error> {
        let Self { model, .. } = *self;
        let class_names = model.recognizer.class_names();
        let neighbor_lists = model
            .recognizer
            .find_neighbors(model.create_tensor(batch.values.clone()), NEIGHBOR_COUNT)?;
        for (row, (neighbors, prediction)) in neighbor_lists.iter().zip(predictions).enumerate() {
            let id = &batch.ids[row];
            let class = prediction.class.map(|class| class_names[class].as_str());
            let entries = neighbors.iter().map(|neighbor| json!({"id": neighbor.id, "class": class_names[neighbor.class], "similarity": neighbor.similarity}));
            writeln!(
                self.rows,
                "{}",
                json!({"id": id, "class": class, "neighbors": entries.collect::<Vec<_>>()})
            )
            .map_err(|cause| Error::Write { path: self.rows_path.clone(), cause })?;
            if self.sample_count < MAX_SHOWN_SAMPLE_COUNT {
                let sample = load_thumbnail(
                    model.kind(),
                    id,
                    batch.texts.get(row).map_or("", String::as_str),
                );
                let thumbnails = neighbors.iter().map(|neighbor| {
                    let mut thumbnail = load_thumbnail(model.kind(), &neighbor.id, "");
                    thumbnail.caption = format!(
                        "{}, similarity {:.2}, id {}",
                        class_names[neighbor.class], neighbor.similarity, thumbnail.caption
                    );
                    thumbnail
                });
                let heading =
                    format!("Sample {}: {}", self.sample_count, class.unwrap_or("unknown"));
                let description = format!(
                    "The sample, with a p-value of {:.3}, and then its neighbours.",
                    prediction.p_value
                );
                self.gallery.add_samples(
                    &heading,
                    &description,
                    [sample].into_iter().chain(thumbnails),
                )?;
            }
            self.sample_count += 1;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), Error> {
        self.rows
            .into_inner()
            .map_err(IntoInnerError::into_error)
            .and_then(AtomicWriteFile::commit)
            .map_err(|cause| Error::Write { path: self.rows_path.clone(), cause })?;
        write_file(&self.rows_path.with_extension("html"), self.gallery.render().as_bytes())
    }
}
