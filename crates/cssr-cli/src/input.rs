//! Opens images or a file of samples, and streams their embeddings.

use std::path::{Path, PathBuf};

use cssr_cli::files::{
    Batch, ColumnOptions, LabelSource, STDIN_PATH, SampleFile, is_sample_file, is_text_file,
    normalize_name,
};
use cssr_vision::data::{DataError, Listing, Split, find_class_root, list_images};
use indicatif::ProgressBar;

use crate::arguments::DataOptions;
use crate::encoder::{Encoder, InputKind};
use crate::error::Error;
use crate::stderr::{create_progress_bar, print_diagnostic};

/// The number of embeddings or texts that are read and scored at a time.
const FILE_BATCH_SIZE: usize = 2048;
/// The number of images that are embedded before their results are passed on.
const IMAGE_BATCH_SIZE: usize = 128;

/// An input that has no embedding.
pub struct Failure {
    /// The number of samples in its batch that precede it.
    pub position: usize,
    pub id: String,
    pub error: DataError,
}

/// Consecutive samples with their embeddings. The id of an image is its path.
#[derive(Default)]
pub struct Embedded {
    pub batch: Batch,
    pub failures: Vec<Failure>,
}

#[derive(Default)]
pub struct Images {
    /// The directory that contains the class directories, if there are labels.
    pub root: PathBuf,
    pub paths: Vec<PathBuf>,
    /// Empty, or one per path; so are `groups`.
    pub labels: Vec<String>,
    pub groups: Vec<String>,
    /// Directories that could not be listed.
    listing_errors: Vec<(PathBuf, DataError)>,
}

pub enum Input {
    Images(Images),
    File {
        path: PathBuf,
        file: Box<SampleFile>,
        /// Whether each id is written as `path:id`.
        has_prefixed_ids: bool,
    },
}

impl Input {
    /// Lists the images of a directory by class, or reads the header of a file. `is_class_name`
    /// tells a class from a directory that only wraps the classes.
    pub fn open_labeled(
        path: &Path,
        data: &DataOptions,
        columns: ColumnOptions<'_>,
        split: Split,
        is_class_name: impl Fn(&str) -> bool,
    ) -> Result<Self, Error> {
        if !path.is_dir() {
            if !is_sample_file(path) {
                let reason =
                    if path.exists() { "has an unsupported extension" } else { "does not exist" };
                return Err(Error::InvalidDataPath { path: path.into(), reason });
            }
            let label_source =
                data.labels.as_deref().map_or(LabelSource::SameFile, LabelSource::SeparateFile);
            let input = Self::open_file(path, label_source, columns, false)?;
            let is_table = matches!(&input, Self::File { file, .. } if file.is_table());
            check_no_options(data, path, !is_table, false)?;
            return Ok(input);
        }
        check_no_options(data, path, true, true)?;
        let root = find_class_root(path, split, is_class_name)?;
        if root != path {
            print_diagnostic(
                "note",
                &format!("the classes are the subdirectories of {}", root.display()),
            );
        }
        let images = Images::from_listing(Listing::from_class_directories(&root)?);
        Ok(Self::Images(Images { root, ..images }))
    }

    /// Opens `paths`, of which consecutive images form one input, so that they are embedded in batches.
    pub fn open_unlabeled(
        paths: &[PathBuf],
        accepts_text: bool,
        label_source: LabelSource<'_>,
        columns: ColumnOptions<'_>,
    ) -> impl Iterator<Item = Result<Self, Error>> {
        let is_image = move |path: &PathBuf| {
            path.is_dir() || !is_sample_file(path) || (is_text_file(path) && !accepts_text)
        };
        paths.chunk_by(move |a, b| is_image(a) && is_image(b)).map(move |run| {
            if !is_image(&run[0]) {
                return Self::open_file(&run[0], label_source, columns, paths.len() > 1);
            }
            if let ([directory], LabelSource::Optional) = (run, label_source)
                && let Ok(root) = find_class_root(directory, Split::Train, |_| false)
                && root == *directory
                && let Ok(listing) = Listing::from_class_directories(directory)
            {
                return Ok(Self::Images(Images::from_listing(listing)));
            }
            let mut images = Images::default();
            for path in run {
                match if path.is_dir() { list_images(path) } else { Ok(vec![path.clone()]) } {
                    Ok(paths) => images.paths.extend(paths),
                    Err(error) => images.listing_errors.push((path.clone(), error)),
                }
            }
            Ok(Self::Images(Images { root: run[0].clone(), ..images }))
        })
    }

    fn open_file(
        path: &Path,
        label_source: LabelSource<'_>,
        columns: ColumnOptions<'_>,
        has_prefixed_ids: bool,
    ) -> Result<Self, Error> {
        let file = SampleFile::open_with_options(path, label_source, columns)?.into();
        Ok(Self::File { path: path.into(), file, has_prefixed_ids })
    }

    pub fn kind(&self) -> InputKind {
        match self {
            Self::Images(_) => InputKind::Images,
            Self::File { file, .. } if file.channels().is_none() => InputKind::Text,
            Self::File { .. } => InputKind::Embeddings,
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Images(images) => &images.root,
            Self::File { path, .. } => path,
        }
    }

    /// The dimension of a file of embeddings.
    pub fn channels(&self) -> Option<usize> {
        if let Self::File { file, .. } = self { file.channels() } else { None }
    }

    /// The sample count, if it is known before reading.
    pub fn count_samples(&self) -> Option<usize> {
        match self {
            Self::Images(images) => Some(images.paths.len()),
            Self::File { file, .. } => file.row_count(),
        }
    }

    /// Calls `on_batch` with each batch, and the progress bar that it must suspend to print. Texts
    /// are embedded only if there is an `encoder`; images require one.
    pub fn stream(
        self,
        encoder: Option<&Encoder>,
        mut on_batch: impl FnMut(Embedded, &ProgressBar) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let message = match self.kind() {
            InputKind::Images => "Embedding images",
            InputKind::Text => "Reading texts",
            InputKind::Embeddings => "Reading embeddings",
        };
        let is_interactive = self.path() == Path::new(STDIN_PATH);
        let progress_bar = if is_interactive {
            ProgressBar::hidden()
        } else {
            create_progress_bar(message, self.count_samples())
        };
        match self {
            Self::Images(images) => {
                let Some(Encoder::Images(embedder)) = encoder else {
                    unreachable!("the encoder is loaded for the input's kind")
                };
                for (batch_index, paths) in images.paths.chunks(IMAGE_BATCH_SIZE).enumerate() {
                    let mut embedded = Embedded::default();
                    for (index, result) in
                        (batch_index * IMAGE_BATCH_SIZE..).zip(embedder.embed(paths))
                    {
                        images.add_result(index, result, &mut embedded)?;
                        progress_bar.inc(1);
                    }
                    on_batch(embedded, &progress_bar)?;
                }
                let create_failure = |(path, error): (PathBuf, _)| Failure {
                    position: 0,
                    id: path.to_string_lossy().into_owned(),
                    error,
                };
                let failures: Vec<_> =
                    images.listing_errors.into_iter().map(create_failure).collect();
                if !failures.is_empty() {
                    on_batch(Embedded { failures, ..Embedded::default() }, &progress_bar)?;
                }
            }
            Self::File { path, mut file, has_prefixed_ids } => {
                while let Some(mut batch) = file.read_batch(FILE_BATCH_SIZE)? {
                    if let (Some(Encoder::Text(encoder)), None) = (encoder, file.channels()) {
                        batch.values = encoder.embed(&batch.texts)?.into_data().iter().collect();
                    }
                    if has_prefixed_ids {
                        batch
                            .ids
                            .iter_mut()
                            .for_each(|id| *id = format!("{}:{id}", path.display()));
                    }
                    progress_bar.inc(batch.ids.len() as u64);
                    on_batch(Embedded { batch, failures: Vec::new() }, &progress_bar)?;
                }
            }
        }
        Ok(())
    }

    /// Like [`stream`](Self::stream), but prints every unreadable image, and then fails unless
    /// `skip_unreadable` is set.
    pub fn stream_readable(
        self,
        encoder: Option<&Encoder>,
        skip_unreadable: bool,
        mut on_batch: impl FnMut(Batch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let level = if skip_unreadable { "skipped" } else { "error" };
        let mut unreadable_count = 0;
        self.stream(encoder, |Embedded { batch, failures }, progress_bar| {
            unreadable_count += failures.len();
            failures.iter().for_each(|failure| {
                progress_bar.suspend(|| print_diagnostic(level, &failure.error))
            });
            on_batch(batch)
        })?;
        if unreadable_count > 0 && !skip_unreadable {
            return Err(Error::UnreadableImages { count: unreadable_count });
        }
        Ok(())
    }
}

impl Images {
    fn from_listing(Listing { class_names, files }: Listing) -> Self {
        let (paths, labels) = files
            .into_iter()
            .map(|(path, class)| (path, normalize_name(&class_names[class])))
            .unzip();
        Self { paths, labels, ..Self::default() }
    }

    fn add_result(
        &self,
        index: usize,
        result: Result<Vec<f32>, cssr_vision::Error>,
        embedded: &mut Embedded,
    ) -> Result<(), Error> {
        let id = self.paths[index].to_string_lossy().into_owned();
        let batch = &mut embedded.batch;
        match result {
            Ok(embedding) => {
                batch.values.extend(embedding);
                batch.ids.push(id);
                batch.labels.extend(self.labels.get(index).cloned());
                batch.groups.extend(self.groups.get(index).cloned());
            }
            Err(cssr_vision::Error::Data(error)) => {
                embedded.failures.push(Failure { position: batch.ids.len(), id, error })
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

fn check_no_options(
    data: &DataOptions,
    path: &Path,
    lacks_columns: bool,
    is_directory: bool,
) -> Result<(), Error> {
    let inapplicable_options = [
        (is_directory && data.labels.is_some(), "--labels", "a file of embeddings"),
        (lacks_columns && data.label_column.is_some(), "--label-column", "a table"),
        (lacks_columns && data.text_column.is_some(), "--text-column", "a table"),
    ];
    match inapplicable_options.into_iter().find(|(is_set, ..)| *is_set) {
        Some((_, option, expected_input)) => {
            Err(Error::InapplicableOption { option, expected_input, path: path.into() })
        }
        None => Ok(()),
    }
}

/// Prints each of `failures` as an error, and returns their count.
pub fn print_failures(failures: &[Failure], progress_bar: &ProgressBar) -> usize {
    failures
        .iter()
        .for_each(|failure| progress_bar.suspend(|| print_diagnostic("error", &failure.error)));
    failures.len()
}
