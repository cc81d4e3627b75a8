//! The model file: the tensors and settings of a recognizer.

mod container;
#[cfg(not(target_family = "wasm"))]
mod disk;

use std::collections::BTreeMap;

use burn::tensor::{Device, TensorData};
use cssr_core::{Error, FileErrorKind};
use cssr_scores::{Fusion, Scorer, ScorerSettings, Temperature, Threshold};
use serde::{Deserialize, Serialize};

use container::{Reader, SharedRows, Writer};

use crate::recognizer::Recognizer;

const BASELINES_PREFIX: &str = "baselines.";
const HELD_OUT_SCORES_KEY: &str = "held_out_scores";

#[derive(Serialize, Deserialize)]
struct Settings {
    #[serde(flatten)]
    scorer: ScorerSettings,
    class_names: Vec<String>,
    #[serde(default)]
    integer_labels: IntegerLabels,
    #[serde(default)]
    shared_rows: SharedRows,
    fusion: Fusion,
    accept_rate: f64,
    #[serde(rename = "held_out_samples")]
    held_out_count: usize,
    effective_count: Option<f64>,
    #[serde(default)]
    has_calibration_set: bool,
    cross_validated_quantile: Option<f64>,
    temperature: Option<Temperature>,
    baselines: Option<ScorerSettings>,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
}

/// What the labels of `Recognizer::evaluate` mean.
#[derive(Serialize, Deserialize, Default)]
#[serde(rename_all = "snake_case")]
enum IntegerLabels {
    ClassIndices,
    Values(Vec<i64>),
    /// Before format version 3, a frozen fit recorded its labels only as the class names.
    #[default]
    Unrecorded,
}

impl Recognizer {
    /// The content of a model file.
    ///
    /// # Errors
    ///
    /// [`Error::Bytes`] for a model that could not be loaded again, or if the device fails.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let held_out_scores = self.threshold().held_out_scores();
        let mut writer = Writer::default();
        writer.add(HELD_OUT_SCORES_KEY.into(), TensorData::from(held_out_scores));
        let mut write_scorer = |scorer: &Scorer, activation_range, prefix: &str| {
            scorer.write_record(activation_range, &mut |name, data| {
                writer.add(format!("{prefix}{name}"), data)
            })
        };
        let settings = Settings {
            scorer: write_scorer(self.scorer(), self.activation_range, "")?,
            class_names: self.class_names().to_vec(),
            fusion: self.fusion().clone(),
            accept_rate: self.threshold().accept_rate(),
            held_out_count: held_out_scores.len(),
            effective_count: Some(self.threshold().effective_count()),
            has_calibration_set: self.has_calibration_set,
            cross_validated_quantile: self.cross_validated_quantile,
            temperature: self.temperature,
            baselines: (self.baselines())
                .map(|probe| write_scorer(probe, probe.activation_range(), BASELINES_PREFIX))
                .transpose()?,
            metadata: self.metadata().clone(),
            integer_labels: self
                .integer_labels
                .clone()
                .map_or(IntegerLabels::ClassIndices, IntegerLabels::Values),
            shared_rows: writer.share_rows(),
        };
        let bytes = writer
            .finish(&settings)
            .map_err(|cause| Error::Bytes { kind: FileErrorKind::Write(cause) })?;
        // An overflow in fitting leaves infinities, which JSON cannot hold and loading rejects.
        Reader::open::<Settings>(&bytes).and_then(|(reader, _)| reader.check_finite()).map_err(
            |cause| Error::Bytes { kind: FileErrorKind::Unloadable { cause: Box::new(cause) } },
        )?;
        Ok(bytes)
    }

    /// Reads the content of a model file, onto any device.
    ///
    /// # Errors
    ///
    /// [`Error::Bytes`] if it is truncated, corrupted or of a newer version.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Self, Error> {
        parse_recognizer(bytes, &device.clone().without_autodiff())
            .map_err(|kind| Error::Bytes { kind })
    }
}

fn parse_recognizer(bytes: &[u8], device: &Device) -> Result<Recognizer, FileErrorKind> {
    let (mut reader, settings): (_, Settings) = Reader::open(bytes)?;
    reader.set_shared_rows(settings.shared_rows);
    let read_scorer = |settings, prefix: &str| {
        Scorer::read_record(
            settings,
            &|name, shape| reader.read_elements(&format!("{prefix}{name}"), shape),
            device,
        )
    };
    let scorer = read_scorer(settings.scorer, "")?;
    settings
        .fusion
        .fuse(&vec![[0.0]; scorer.config().scores().len()])
        .map_err(FileErrorKind::inconsistent)?;
    let baselines =
        settings.baselines.map(|probe| read_scorer(probe, BASELINES_PREFIX)).transpose()?;
    if let Some(probe) = &baselines
        && (probe.class_count(), probe.channels()) != (scorer.class_count(), scorer.channels())
    {
        return Err(FileErrorKind::inconsistent(
            "the baselines have a different class or channel count",
        ));
    }
    let held_out_scores: Vec<f64> =
        reader.read_elements(HELD_OUT_SCORES_KEY, &[settings.held_out_count])?;
    let threshold = Threshold::calibrate(held_out_scores, settings.accept_rate)
        .map_err(FileErrorKind::inconsistent)?;
    let threshold = threshold.with_effective_count(settings.effective_count.unwrap_or(f64::MAX));
    let activation_range = scorer.activation_range();
    let mut recognizer = Recognizer::new(scorer, settings.fusion, activation_range, threshold);
    recognizer.set_class_names(settings.class_names).map_err(FileErrorKind::inconsistent)?;
    recognizer.integer_labels = match settings.integer_labels {
        IntegerLabels::Values(labels) if labels.len() == recognizer.class_names().len() => {
            Some(labels)
        }
        IntegerLabels::Values(_) => {
            return Err(FileErrorKind::inconsistent("there is not one label per class"));
        }
        IntegerLabels::Unrecorded if recognizer.scorer().head().is_none() => {
            recognizer.parse_integer_labels()
        }
        _ => None,
    };
    recognizer.has_calibration_set = settings.has_calibration_set;
    recognizer.cross_validated_quantile = settings.cross_validated_quantile;
    recognizer.temperature = settings.temperature;
    recognizer.baselines = baselines;
    *recognizer.metadata_mut() = settings.metadata;
    Ok(recognizer)
}
