//! The unit in which embeddings are read.

/// Consecutive samples of a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    /// The embeddings, in row-major order. All values are finite. Empty for text.
    pub values: Vec<f32>,
    /// Each sample's text, trimmed. Empty for embeddings.
    pub texts: Vec<String>,
    /// Each sample's class name. Empty if labels are ignored.
    pub labels: Vec<String>,
    /// Each sample's group id. Empty if there are no groups, or they are ignored.
    pub groups: Vec<String>,
    /// Each sample's entry in the id column, the unnamed index or the `ids` array, or else its zero-based row index.
    pub ids: Vec<String>,
}
