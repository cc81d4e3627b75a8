use crate::sample::MAX_CLASSES;

/// An invalid input to an evaluation or to [`openness`](crate::openness).
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message names its fields")]
pub enum Error {
    /// The slices differ in length.
    #[error(
        "length mismatch: got {label_count} labels, {prediction_count} predictions and \
         {score_count} scores; pass one of each per sample"
    )]
    LengthMismatch { label_count: usize, prediction_count: usize, score_count: usize },
    /// A score is NaN or infinite.
    #[error("the score of sample {index} is {score}; scores must be finite")]
    NonFiniteScore { index: usize, score: f64 },
    /// A label or prediction is not below [`MAX_CLASSES`].
    #[error(
        "class index {class} of sample {index} is out of range; use indices in 0..{MAX_CLASSES}, \
         and the label `None` for unknown samples"
    )]
    ClassTooLarge { index: usize, class: usize },
    /// No sample has a known class.
    #[error("none of the {sample_count} samples is of a known class; add samples of known classes")]
    NoKnownSamples { sample_count: usize },
    /// No sample is unknown.
    #[error(
        "none of the {sample_count} samples is unknown; add samples of classes outside the model"
    )]
    NoUnknownSamples { sample_count: usize },
    /// The class counts do not describe an open-set protocol.
    #[error(
        "openness requires 1 ≤ train and 2·train ≤ test + target; \
         got train = {train}, test = {test} and target = {target}"
    )]
    Openness { train: usize, test: usize, target: usize },
}
