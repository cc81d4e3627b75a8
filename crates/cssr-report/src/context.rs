use cssr_metrics::{ConfusionMatrix, Evaluation};

use crate::error::Error;
use crate::html::Escaped;

/// The maximum class count for which one row per class fits on a screen.
pub(crate) const MAX_VISIBLE_CLASSES: usize = 30;

/// The validated input that the sections share.
pub(crate) struct Context<'a> {
    pub evaluation: &'a Evaluation,
    pub threshold: f64,
    pub confusion: ConfusionMatrix,
    class_names: &'a [String],
}

impl<'a> Context<'a> {
    pub fn new(
        class_names: &'a [String],
        evaluation: &'a Evaluation,
        threshold: f64,
    ) -> Result<Self, Error> {
        evaluation.check_has_unknowns()?;
        if threshold.is_nan() {
            return Err(Error::NanThreshold);
        }
        let confusion = evaluation.confusion(threshold);
        let name_count = class_names.len();
        let class_count = confusion.class_count();
        if name_count < class_count {
            return Err(Error::TooFewClassNames { name_count, class_count });
        }
        Ok(Self { evaluation, threshold, confusion, class_names })
    }

    /// The number of known classes, including those that occur in no sample.
    pub fn class_count(&self) -> usize {
        self.class_names.len()
    }

    /// The name of `class` as markup. Italics distinguish `None` from a class named "unknown".
    pub fn render_class_name(&self, class: Option<usize>) -> String {
        match class {
            Some(class) => Escaped(&self.class_names[class]).to_string(),
            None => "<em>unknown</em>".to_owned(),
        }
    }

    pub fn count_samples_with_label(&self, label: Option<usize>) -> usize {
        let row = self.confusion.cells().filter(|&(cell_label, _, _)| cell_label == label);
        row.map(|(_, _, count)| count).sum()
    }
}
