use std::fmt::{self, Display};

use cssr_metrics::{Evaluation, Metrics};

use crate::context::Context;
use crate::error::Error;
use crate::html::{Escaped, render_page};
use crate::sections;
use crate::thumbnail::{Thumbnail, ThumbnailLoader};

/// The report of one evaluation. See the [crate's example](crate).
///
/// All text arguments are HTML-escaped.
#[must_use = "a report does nothing until it is rendered"]
pub struct Report<'a> {
    title: String,
    class_names: &'a [String],
    evaluation: &'a Evaluation,
    threshold: f64,
    properties: Vec<(String, String)>,
    comparisons: Vec<(String, Metrics)>,
    activations: Option<&'a [Vec<f32>]>,
    load_thumbnail: Box<ThumbnailLoader<'a>>,
}

impl<'a> Report<'a> {
    /// Creates a report. Class `i` is named `class_names[i]`, and `threshold` is the minimum score
    /// that the model accepts, which may be infinite.
    pub fn new(
        title: &str,
        class_names: &'a [String],
        evaluation: &'a Evaluation,
        threshold: f64,
    ) -> Self {
        Self {
            title: title.to_owned(),
            class_names,
            evaluation,
            threshold,
            properties: Vec::new(),
            comparisons: Vec::new(),
            activations: None,
            load_thumbnail: Box::new(|_: usize| None),
        }
    }

    /// Adds a key-value pair under the title, such as the recipe or the seed of the run.
    pub fn with_property(mut self, key: impl Display, value: impl Display) -> Self {
        self.properties.push((key.to_string(), value.to_string()));
        self
    }

    /// Adds the metrics of another score or a baseline to the comparison table.
    pub fn with_comparison(mut self, name: impl Display, metrics: Metrics) -> Self {
        self.comparisons.push((name.to_string(), metrics));
        self
    }

    /// Adds a heat map of mean channel activations. `activations` has one row per class name.
    pub fn with_activations(mut self, activations: &'a [Vec<f32>]) -> Self {
        self.activations = Some(activations);
        self
    }

    /// Adds thumbnails to the most confident mispredictions.
    ///
    /// `load_thumbnail` receives a sample's index in the evaluation. It is called once per
    /// displayed sample, at most 36 times. If it returns `None`, the sample has no image.
    pub fn with_thumbnails(
        mut self,
        load_thumbnail: impl FnMut(usize) -> Option<Thumbnail> + 'a,
    ) -> Self {
        self.load_thumbnail = Box::new(load_thumbnail);
        self
    }

    /// Renders the HTML page.
    ///
    /// # Errors
    ///
    /// If the evaluation has no unknown sample, the threshold is NaN, a class of the evaluation has
    /// no name, the activations are not a finite, non-empty matrix with one row per class, or an
    /// image cannot be encoded.
    pub fn render(mut self) -> Result<String, Error> {
        let context = Context::new(self.class_names, self.evaluation, self.threshold)?;
        let activations = match self.activations {
            Some(rows) => sections::render_activations(&context, rows)?,
            None => String::new(),
        };
        let metrics = self.evaluation.metrics();
        let body = [
            sections::render_properties(&context, &self.properties),
            sections::render_metrics(&metrics),
            sections::render_operating_point(&context),
            sections::render_comparison(&metrics, &self.comparisons),
            sections::render_score_histograms(&context),
            sections::render_curves(&context, &metrics),
            sections::render_confusion(&context),
            sections::render_acceptance(&context),
            activations,
            sections::render_mispredictions(&context, &mut *self.load_thumbnail)?,
        ];
        Ok(render_page(Escaped(&self.title), &body.concat()))
    }
}

impl fmt::Debug for Report<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Report")
            .field("title", &self.title)
            .field("threshold", &self.threshold)
            .finish_non_exhaustive()
    }
}
