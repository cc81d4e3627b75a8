//! The error type of this crate.

use std::fmt;

/// A failure to load or run a sentence encoder, or of the recognizer on top of it.
///
/// `Debug` prints the message too, so that `?` from `main` shows the cause and the remedy.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message names its fields")]
pub enum Error {
    /// A file of the encoder cannot be downloaded or loaded.
    #[error(transparent)]
    Pretrained(#[from] cssr_pretrained::Error),
    /// The recognizer or the device failed.
    #[error(transparent)]
    Recognizer(#[from] cssr::Error),
    /// An encoder is neither a directory nor a Hugging Face name.
    #[error(
        "the encoder {name} is not a directory; pass a Hugging Face name such as \
         sentence-transformers/all-MiniLM-L6-v2, or a directory with such a model's files"
    )]
    InvalidSource { name: String },
    /// The files describe an encoder that this crate cannot run.
    #[error(
        "unsupported sentence encoder: {cause}; use a BERT, DistilBERT, RoBERTa or MPNet model \
         with one pooling mode and no further layers"
    )]
    UnsupportedModel { cause: String },
    /// An encoder differs from the one that a model was fitted on.
    #[error(
        "encoder mismatch: expected {expected}, got {actual}, which has other weights or another \
         tokenizer; pass the encoder that the model was fitted on, or fit it again"
    )]
    EncoderMismatch { expected: String, actual: String },
    /// The tokenizer failed, or returned no token or one outside the vocabulary.
    #[error("cannot tokenize text {index}: {cause}; use the tokenizer.json of the model's weights")]
    Tokenization { index: usize, cause: String },
    /// An embedding contains NaN or infinity.
    #[error("the embedding of text {index} is not finite; check the encoder's weights")]
    NonFiniteEmbedding { index: usize },
    /// A training text is empty or only whitespace.
    #[error("training text {index} is empty; remove it")]
    EmptyText { index: usize },
    /// A model file records no valid sentence encoder.
    #[error(
        "the model was not fitted on text; load it with `Recognizer::load`, and pass it embeddings"
    )]
    NotATextModel,
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl Error {
    pub(crate) fn unsupported(cause: impl fmt::Display) -> Self {
        Self::UnsupportedModel { cause: cause.to_string() }
    }
}
