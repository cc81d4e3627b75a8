/// The exclusive upper bound on the class index of a label or a prediction.
pub const MAX_CLASSES: usize = 1 << 24;

/// The label of one test sample, and the model's output for it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    /// The true class index, or `None` for an unknown sample.
    pub label: Option<usize>,
    /// The predicted class index, before rejection.
    pub predicted: usize,
    /// Higher means more like a known class.
    pub score: f64,
}

impl Sample {
    /// The predicted class if `score >= threshold`, or `None` if the sample is rejected.
    pub fn class_at(&self, threshold: f64) -> Option<usize> {
        (self.score >= threshold).then_some(self.predicted)
    }
}
