use burn::tensor::Tensor;
use burn::tensor::module::avg_pool2d;
use burn::tensor::ops::AvgPoolOptions;
use cssr_core::{Error, Features, FileErrorKind, Head, PreparedHead, Variant};

use cssr_kernels::ops::rows;
use cssr_kernels::ops::summary::summarize;

use super::layout::FeatureLayout;
use super::pooled::PooledModels;
use super::statistics::ClassStatistics;
use super::templates::GramTemplates;
use crate::baselines::BaselineStatistics;
use crate::config::{Score, ScoringConfig};
use crate::range::ActivationRange;
use crate::record::{RecordReader, RecordWriter};
use crate::scores::{ColumnSource, DeviceScores};

/// In s1, a pixel's `‖z‖₁` counts as at least this fraction of the training mean.
const NORM_FLOOR_FRACTION: f64 = 0.02;
/// The class is the argmax of the head's logits plus the kernel ridge outputs times this. They
/// correct a head whose last steps of training left it inconsistent with the features.
const REGRESSION_LOGIT_WEIGHT: f32 = 10.0;
const CLASS_MEANS_KEY: &str = "class_means";

/// A trained head with the statistics of its training set.
#[derive(Debug, Clone)]
pub struct TrainedModel {
    pub head: PreparedHead,
    pub statistics: ClassStatistics,
    pub baselines: BaselineStatistics,
    pub pooled: PooledModels,
    pub activation_range: ActivationRange,
    /// The layout that the features must have; `None` for any.
    pub layout: Option<FeatureLayout>,
}

impl TrainedModel {
    /// The scores, and with `needs_logits` the class logits.
    pub fn launch(
        &self,
        mut features: Features,
        config: &ScoringConfig,
        needs_logits: bool,
    ) -> Result<(DeviceScores, Option<Tensor<2>>), Error> {
        FeatureLayout::unify(self.layout, FeatureLayout::detect(&features))?;
        let ClassStatistics { class_means, templates, mean_activation } = &self.statistics;
        let head_config = self.head.head().config();
        let norm_floor = (head_config.variant() == Some(Variant::Cssr))
            .then(|| (NORM_FLOOR_FRACTION * mean_activation).max(f32::MIN_POSITIVE.into()));
        if config.needs_pooled_models() {
            features = features.with_cached_mean();
        }
        let full_output = self.head.forward(features.clone());
        let class_count = config.count_known_classes(&head_config);
        let output = full_output.clone().truncate_classes(class_count);
        let neighbors = self.pooled.neighbors.as_ref().map(|model| model.score(features.pooled()));
        let mut logits = output.pixel_logits();
        if let Some(neighbors) = &neighbors {
            let offsets =
                neighbors.class_outputs.clone() * (REGRESSION_LOGIT_WEIGHT / logits.scale);
            logits.unscaled.values = logits.unscaled.values + offsets.unsqueeze_dim(2);
        }
        let class_logits = needs_logits.then(|| logits.log_probs());
        let (classes, table) = summarize(
            features.pixels(),
            logits,
            output.unscaled_logits(),
            class_means.clone(),
            norm_floor.map(|floor| floor as f32),
        );

        // The columns follow the order of `Score`.
        let mut columns = Vec::new();
        if config.uses(Score::Reconstruction) {
            columns.push(match norm_floor {
                Some(norm_floor) => ColumnSource::RelativeError { norm_floor },
                None => ColumnSource::Error,
            });
        }
        if class_means.is_some() {
            columns.push(ColumnSource::FirstOrder);
        }
        if let Some(templates) = templates {
            columns.push(ColumnSource::Tensor(templates.score(features.clone(), classes)?));
        }
        let baselines =
            self.baselines.score(config, &output, || rows::l2_normalize(features.pooled()));
        columns.extend(baselines.into_iter().map(ColumnSource::Tensor));
        if let Some(neighbors) = neighbors.clone() {
            if config.uses(Score::KernelRidge) {
                columns.push(ColumnSource::Tensor(
                    rows::squared_norms(neighbors.class_outputs).sqrt(),
                ));
            }
            if config.uses(Score::LocalDistance) {
                columns.push(ColumnSource::Tensor(neighbors.local_distance));
            }
        }
        if config.uses(Score::LogitMargin) {
            let logits = full_output.mean_logits();
            let margins = logits.clone().narrow(1, 0, class_count).max_dim(1) - logits.mean_dim(1);
            columns.push(ColumnSource::Tensor(margins.squeeze_dim(1)));
        }
        if let Some(neighbors) = neighbors.filter(|_| config.uses(Score::Radius)) {
            columns.push(ColumnSource::Tensor(
                -neighbors.squared_radius.clamp_min(f32::MIN_POSITIVE).log(),
            ));
        }
        if let Some(guard) = &self.pooled.guard {
            columns.push(ColumnSource::Penalties(guard.launch(&features)));
        }
        Ok((DeviceScores::Summary { table, columns }, class_logits))
    }

    /// `[batch, pixels]`: see [`Scorer::explain_pixels`](crate::Scorer::explain_pixels).
    pub fn explain_pixels(
        &self,
        features: Features,
        config: &ScoringConfig,
    ) -> Result<Tensor<2>, Error> {
        let head_config = self.head.head().config();
        let variant = head_config.variant().ok_or(Error::NoPixelScores)?;
        FeatureLayout::unify(self.layout, FeatureLayout::detect(&features))?;
        let map_size = features.map_size();
        let mut errors = self.head.forward(features).unscaled_logits();
        if let Some([height, width]) = map_size {
            let [batch_size, class_count, _] = errors.dims();
            let options = AvgPoolOptions::new([3, 3])
                .with_stride([1, 1])
                .with_padding([1, 1])
                .with_count_include_pad(false);
            errors = avg_pool2d(errors.reshape([batch_size, class_count, height, width]), options)
                .flatten(2, 3);
        }
        let mean_errors = errors.clone().mean_dim(1);
        let known_errors = errors.narrow(1, 0, config.count_known_classes(&head_config));
        let deficits = match variant {
            Variant::Cssr => known_errors.min_dim(1) - mean_errors.clone(),
            Variant::Rcssr => mean_errors.clone() - known_errors.max_dim(1),
        };
        Ok((deficits / mean_errors.clamp_min(f32::MIN_POSITIVE).sqrt()).squeeze_dim(1))
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.write_head(self.head.head())?;
        self.pooled.write(writer)?;
        if let Some(class_means) = &self.statistics.class_means {
            writer.write_tensor(CLASS_MEANS_KEY, class_means.clone())?;
        }
        if let Some(templates) = &self.statistics.templates {
            templates.write(writer)?;
        }
        self.baselines.write(writer)
    }

    pub fn read(
        head: Head,
        config: &ScoringConfig,
        mean_activation: f64,
        activation_range: ActivationRange,
        layout: Option<FeatureLayout>,
        reader: &mut RecordReader,
    ) -> Result<Self, FileErrorKind> {
        let class_means = config
            .uses(Score::FirstOrder)
            .then(|| reader.read_tensor(CLASS_MEANS_KEY, [reader.class_count, reader.channels]))
            .transpose()?;
        let templates = config
            .uses(Score::Gram)
            .then(|| GramTemplates::read(config.power, reader))
            .transpose()?;
        Ok(Self {
            head: PreparedHead::new(&head),
            pooled: PooledModels::read(config, reader)?,
            statistics: ClassStatistics { class_means, templates, mean_activation },
            baselines: BaselineStatistics::read(config, reader)?,
            activation_range,
            layout,
        })
    }
}
