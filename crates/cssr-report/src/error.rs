/// A failure to render a report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message names its fields")]
pub enum Error {
    /// A label or prediction has no class name.
    #[error(
        "too few class names: expected at least {class_count}, got {name_count}; \
         pass one name per known class"
    )]
    TooFewClassNames { name_count: usize, class_count: usize },
    /// The evaluation has no unknown sample.
    #[error(transparent)]
    Metrics(#[from] cssr_metrics::Error),
    /// The threshold is NaN.
    #[error("the threshold is NaN; pass the minimum score that the model accepts")]
    NanThreshold,
    /// The activations do not have one row per class name.
    #[error(
        "activation row count mismatch: expected {class_count}, got {row_count}; \
         pass one row per class"
    )]
    ActivationRowCount { row_count: usize, class_count: usize },
    /// The activation rows differ in length.
    #[error(
        "activation channel count mismatch in class {class}: expected {expected} as in class 0, \
         got {channel_count}; pass the same channels for every class"
    )]
    RaggedActivations { class: usize, channel_count: usize, expected: usize },
    /// The activation rows are empty.
    #[error("the activations have 0 channels; pass at least one, or omit the activations")]
    NoChannels,
    /// An activation is NaN or infinite.
    #[error(
        "the activation of class {class} in channel {channel} is {value}; \
         activations must be finite"
    )]
    NonFiniteActivation { class: usize, channel: usize, value: f32 },
    /// A map does not have one value per cell.
    #[error(
        "got {value_count} values for a map of {size:?}; pass one value per cell, and at least one"
    )]
    MapSizeMismatch { value_count: usize, size: [usize; 2] },
    /// The image encoder failed.
    #[error("cannot encode an image: {0}; render without thumbnails and activations")]
    Encoding(#[from] image::ImageError),
}
