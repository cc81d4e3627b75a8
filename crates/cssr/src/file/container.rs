//! Safetensors with a format version, settings and a checksum in the metadata.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io;

use burn::tensor::{DType, Element, TensorData};
use cssr_core::FileErrorKind;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u64 = 5;
const VERSION_KEY: &str = "cssr_format_version";
const SETTINGS_KEY: &str = "settings";
const CHECKSUM_KEY: &str = "crc32";

/// For each tensor that is not stored, the name of the stored tensor whose first rows equal it.
pub type SharedRows = BTreeMap<String, String>;

#[derive(Default)]
pub struct Writer(Vec<(String, TensorData)>);

impl Writer {
    /// `data` is `f32` or `f64`.
    pub fn add(&mut self, name: String, data: TensorData) {
        self.0.push((name, data));
    }

    /// Removes each matrix that equals the first rows of another, as a bank of embeddings does.
    pub fn share_rows(&mut self) -> SharedRows {
        let mut shared_rows = SharedRows::new();
        // A matrix is compared with longer ones only, so no source is removed afterwards.
        self.0.sort_by_key(|(_, data)| Reverse(data.as_bytes().len()));
        for (name, data) in std::mem::take(&mut self.0) {
            let is_source = |(_, other): &&(String, TensorData)| {
                matches!((&data.shape()[..], &other.shape()[..]), ([(2..), a], [_, b]) if a == b)
                    && other.as_bytes().starts_with(data.as_bytes())
            };
            match self.0.iter().find(is_source) {
                Some((source, _)) => _ = shared_rows.insert(name, source.clone()),
                None => self.0.push((name, data)),
            }
        }
        shared_rows
    }

    pub fn finish(self, settings: &impl Serialize) -> io::Result<Vec<u8>> {
        let settings = serde_json::to_string(settings)?;
        let mut views = BTreeMap::new();
        for (name, data) in &self.0 {
            let view = TensorView::new(
                to_stored_dtype(data.dtype()),
                data.shape().to_vec(),
                data.as_bytes(),
            );
            views.insert(name.clone(), view.map_err(io::Error::other)?);
        }
        let metadata = HashMap::from([
            (VERSION_KEY.to_owned(), FORMAT_VERSION.to_string()),
            (CHECKSUM_KEY.to_owned(), compute_checksum(FORMAT_VERSION, &settings, &views)),
            (SETTINGS_KEY.to_owned(), settings),
        ]);
        let mut bytes = safetensors::serialize(views, Some(metadata)).map_err(io::Error::other)?;
        // The metadata is serialised in random order, and equal models should be equal files.
        let mut header =
            serde_json::Value::deserialize(&mut serde_json::Deserializer::from_slice(&bytes[8..]))?;
        header.sort_all_objects();
        serde_json::to_writer(&mut bytes[8..], &header)?;
        Ok(bytes)
    }
}

pub struct Reader<'a> {
    views: BTreeMap<String, TensorView<'a>>,
    shared_rows: SharedRows,
}

impl<'a> Reader<'a> {
    /// Checks the version and the checksum, and parses the settings.
    pub fn open<S: DeserializeOwned>(bytes: &'a [u8]) -> Result<(Self, S), FileErrorKind> {
        let to_truncated = |cause: safetensors::SafeTensorError| FileErrorKind::Truncated {
            cause: cause.to_string(),
        };
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(to_truncated)?;
        let get_entry = |key| {
            header
                .metadata()
                .as_ref()
                .and_then(|metadata| metadata.get(key))
                .ok_or(FileErrorKind::NotARecognizer)
        };
        let version = match get_entry(VERSION_KEY)?.parse() {
            // Later versions only add tensors, and settings that have defaults.
            Ok(version @ 1..=FORMAT_VERSION) => version,
            Ok(version @ 1..) => {
                return Err(FileErrorKind::UnsupportedVersion {
                    version,
                    max_version: FORMAT_VERSION,
                });
            }
            _ => return Err(FileErrorKind::NotARecognizer),
        };
        let views =
            SafeTensors::deserialize(bytes).map_err(to_truncated)?.tensors().into_iter().collect();
        let settings = get_entry(SETTINGS_KEY)?;
        let expected = get_entry(CHECKSUM_KEY)?.clone();
        let actual = compute_checksum(version, settings, &views);
        if actual != expected {
            return Err(FileErrorKind::ChecksumMismatch { expected, actual });
        }
        Ok((
            Self { views, shared_rows: SharedRows::new() },
            serde_json::from_str(settings).map_err(FileErrorKind::inconsistent)?,
        ))
    }

    /// Makes the tensors that [`Writer::share_rows`] removed readable through `read_elements`.
    pub fn set_shared_rows(&mut self, shared_rows: SharedRows) {
        self.shared_rows = shared_rows;
    }

    /// Checks that every tensor is finite.
    pub fn check_finite(&self) -> Result<(), FileErrorKind> {
        self.views.iter().try_for_each(|(name, view)| match view.dtype() {
            Dtype::F64 => self.read_elements::<f64>(name, view.shape()).map(drop),
            _ => self.read_elements::<f32>(name, view.shape()).map(drop),
        })
    }

    /// The elements of a tensor that must have `shape` and be finite.
    pub fn read_elements<E: Element + bytemuck::Pod + Into<f64>>(
        &self,
        name: &str,
        shape: &[usize],
    ) -> Result<Vec<E>, FileErrorKind> {
        let dtype = to_stored_dtype(E::dtype());
        let source = self.shared_rows.get(name);
        let has_shape = |stored: &[usize]| match (source, stored, shape) {
            (Some(_), [stored_rows, stored_columns], [rows, columns]) => {
                stored_rows >= rows && stored_columns == columns
            }
            _ => stored == shape,
        };
        let view = self
            .views
            .get(source.map_or(name, String::as_str))
            .filter(|view| has_shape(view.shape()) && view.dtype() == dtype);
        let view = view.ok_or_else(|| {
            FileErrorKind::inconsistent(format!(
                "the tensor `{name}` is missing or is not {dtype} {shape:?}"
            ))
        })?;
        let elements: Vec<E> = bytemuck::pod_collect_to_vec(
            &view.data()[..shape.iter().product::<usize>() * size_of::<E>()],
        );
        if !elements.iter().fold(true, |is_finite, &element| is_finite & element.into().is_finite())
        {
            return Err(FileErrorKind::inconsistent(format!("`{name}` contains NaN or infinity")));
        }
        Ok(elements)
    }
}

fn to_stored_dtype(dtype: DType) -> Dtype {
    if dtype == DType::F64 { Dtype::F64 } else { Dtype::F32 }
}

/// Covers the version from 5 on, the settings, then each tensor's name and bytes. The settings
/// determine the types and shapes.
fn compute_checksum(version: u64, settings: &str, views: &BTreeMap<String, TensorView>) -> String {
    let mut hasher = crc32fast::Hasher::new();
    if version >= 5 {
        hasher.update(version.to_string().as_bytes());
    }
    hasher.update(settings.as_bytes());
    for (name, view) in views {
        hasher.update(name.as_bytes());
        hasher.update(view.data());
    }
    format!("{:08x}", hasher.finalize())
}
